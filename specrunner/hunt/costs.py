"""Keeps a variation within limits on memory and on work, in the worker that runs it."""

from __future__ import annotations

import contextlib
import math
import resource
import sys
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import psutil
from torch import Tensor

from specrunner.core.hunts import MOST_ENTRIES
from specrunner.runtime.errors import BuildError, OpRaised
from specrunner.runtime.subject import Subject
from specrunner.runtime.torch_internals import Interceptor
from specrunner.runtime.trial import Trial

MEMORY_ALLOWANCE = 2**31
"""How many bytes a variation on a CPU may allocate, beyond the most that its worker had used before."""
_MOST_OPERATORS = 6000


def loops_over_long_axis(trial: Trial) -> bool:
    """Operators are counted, and not seconds, so that every run tries the same variations."""
    limit = LimitCost(_MOST_OPERATORS)
    with contextlib.suppress(BuildError, OpRaised):
        subject = Subject(trial.setup, trial.device, trial.draw)
        with limit:
            subject.forward()
    return limit.operators_left < 0


class LimitCost(Interceptor):
    """Stops after a number of operators, or at a result that is huge and much larger than its operands."""

    def __init__(self, operators: float = math.inf) -> None:
        super().__init__()
        self.operators_left = operators

    def call(self, name: str, op: Any, args: Any, kwargs: Any) -> Any:
        self.operators_left -= not op.is_view
        if self.operators_left < 0:
            raise MemoryError("too many operators")
        result = op(*args, **kwargs)
        first = result[0] if type(result) is tuple and result else result
        if isinstance(first, Tensor) and not first.is_nested and first.numel() > MOST_ENTRIES:
            given = [each.numel() for each in args if isinstance(each, Tensor)]
            if given and first.numel() > 2 * max(given):
                raise MemoryError(f"a result has more than {MOST_ENTRIES:,} entries")
        return result


@contextlib.contextmanager
def memory_limit(trial: Trial) -> Iterator[None]:
    """An allocation beyond the limit raises, where it might otherwise have the system kill something."""
    before: Any = resource.getrlimit(resource.RLIMIT_DATA)
    if sys.platform != "linux" or trial.device.type != "cpu" or before[0] != resource.RLIM_INFINITY:
        yield
        return
    resource.setrlimit(resource.RLIMIT_DATA, (_limit_for(trial.case.info.order), before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)


@lru_cache(maxsize=1)
def _limit_for(case: int) -> int:
    """The same for all variations of a case, or each could raise the limit for the next."""
    peak = min(1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, psutil.virtual_memory().total // 4)
    return int(psutil.Process().memory_info().data + peak + MEMORY_ALLOWANCE)
