"""Tells an exception by which an op states a limit from one that shows a bug."""

from __future__ import annotations

import dis
import inspect
import traceback
from types import FrameType

from specrunner.runtime.errors import OpRaised, is_installed, is_plumbing, message_of
from specrunner.runtime.trial import Trial

_NEVER_MEANT = ("INTERNAL ASSERT FAILED", "view size is not compatible")


def is_stated_limit(trial: Trial, raised: OpRaised) -> bool:
    """Whether the test lists the message under `refuses`, or the op's forward raised it on purpose."""
    assert trial.case.hunt
    message = message_of(raised.error)
    if any(words.casefold() in message.casefold() for words in trial.case.hunt.refuses):
        return True
    if raised.is_in_backward:
        return False
    return _is_own_raise(raised.error) or (
        _is_function_of_torch(trial) and not any(words in message for words in _NEVER_MEANT)
    )


def _is_function_of_torch(trial: Trial) -> bool:
    """Such an op has its `raise` statements in C++."""
    if trial.setup.call or not trial.subjects:
        return False
    op = inspect.unwrap(trial.subjects[0].model)
    # A method of `Tensor` has no module of its own.
    module = getattr(getattr(op, "__objclass__", op), "__module__", None) or ""
    return inspect.isroutine(op) and module.partition(".")[0] == "torch"


def _is_own_raise(error: BaseException) -> bool:
    """Whether a `raise` or an `assert` in the op's own code, or in a helper of it, made the exception."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if last is None or dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] != "RAISE_VARARGS":
        return False
    frames = [
        each for each, _ in traceback.walk_tb(error.__traceback__) if not is_plumbing(each.f_code.co_filename)
    ]
    if not frames:
        return False
    # What a library raises when the op misuses it is no limit of the op's, unless the op is that library's.
    in_library = is_installed(frames[-1].f_code.co_filename) or _package(frames[-1]) == "triton"
    own = next((each for each in frames if _package(each) != "torch"), frames[0])
    return _package(frames[-1]) == _package(own) or not in_library


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]
