"""What a case can leave in its process that modules also set up, for good reasons, as they load.

None of it is undone. A worker in which a case has changed any is replaced.
"""

from __future__ import annotations

import signal
import sys
import threading
import warnings
from typing import Any

import torch

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGCHLD, signal.SIGALRM)
_PATCHABLE = (vars(torch), vars(torch.nn), vars(torch.nn.functional), vars(torch.Tensor))
# The compiler wraps the first when it loads, and the second follows the default dtype.
_REBOUND_BY_TORCH = [list(vars(torch)).index(name) for name in ("manual_seed", "Storage")]
# Their threads wait for work, and a new worker for each case would load a compiler or a model each time.
_OWNERS_OF_IDLE_THREADS = ("torch.", "tqdm.", "concurrent.", "multiprocessing.")


class Traces:
    def __init__(self) -> None:
        self.accept()

    def accept(self) -> None:
        """Takes the process as it is now for clean."""
        self._settings = _settings()
        self._members = [list(namespace.values()) for namespace in _PATCHABLE]

    def any_left(self) -> bool:
        return _settings() != self._settings or any(map(_is_patched, _PATCHABLE, self._members))


def _settings() -> tuple[object, ...]:
    return (
        [thread for thread in threading.enumerate() if not _is_idle(thread)],
        [signal.getsignal(number) for number in _SIGNALS],
        signal.getitimer(signal.ITIMER_REAL) != (0, 0),
        [each for each in warnings.filters if each[0] == "error"],
        sys.path[:1],
        sys.getrecursionlimit(),
        sys.gettrace(),
    )


def _is_idle(thread: threading.Thread) -> bool:
    code = vars(thread).get("_target") or type(thread)
    return str(getattr(code, "__module__", "")).startswith(_OWNERS_OF_IDLE_THREADS)


def _is_patched(namespace: Any, before: list[object]) -> bool:
    """Names that were added since, as by the import of a submodule, stand last and do not count."""
    now = list(namespace.values())
    del now[len(before) :]
    for index in _REBOUND_BY_TORCH if namespace is vars(torch) else ():
        now[index] = before[index]
    return now != before
