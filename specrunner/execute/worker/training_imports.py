"""What a fork server imports before its first training job, so that no rank pays for it again."""

import torch._dynamo  # noqa: F401

from specrunner.checks import checkpoint, loss_decreases, ranks_agree, same_as_single  # noqa: F401
from specrunner.execute.worker import rank, rank_referee  # noqa: F401
from specrunner.parallel import one_process  # noqa: F401
from specrunner.parallel.modes import MODES, mode_named

for name in MODES:
    mode_named(name)
