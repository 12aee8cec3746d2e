"""What a fork server imports before its first training job, so that no rank pays for it again."""

import torch._dynamo  # noqa: F401
