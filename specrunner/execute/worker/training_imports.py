"""What a fork server imports before its first training job, so that no rank pays for it again."""

import contextlib
import importlib

import torch._dynamo

from specrunner.checks import checkpoint, loss_decreases, ranks_agree, same_as_single  # noqa: F401
from specrunner.core.modes import TRAINING_MODES
from specrunner.execute.worker import rank, rank_referee  # noqa: F401
from specrunner.training import evaluation  # noqa: F401
from specrunner.training.modes import mode_named

for name in TRAINING_MODES:
    mode_named(name)

# Two things that some versions of torch do in each rank, which copy a sixth of the pages that it touches.
with contextlib.suppress(ImportError):
    importlib.import_module("torch.profiler._cupti_monitor")
with contextlib.suppress(AttributeError):
    torch._dynamo.trace_rules.clear_lru_cache()
