"""Who is to blame for an exception: the spec, which is an error, or the op, which is a failure.

The line matters most to `raises`: a misspelt name or a wrong argument must never count as the
exception that the author expected.
"""

from __future__ import annotations

import inspect
import re
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType

import torch

from specrunner.core.findings import STACK_HEADING, Raised
from specrunner.core.results import (
    INTERNAL_ERROR,
    OUT_OF_MEMORY,
    Verdict,
    errored,
    skipped,
    verdict_of,
)
from specrunner.core.wording import suggestion
from specrunner.runtime.torch_internals import CALL_FORWARDING_FILES

FORMULA_FILE = "<formula>"

_OUR_FOLDER = str(Path(__file__).parents[1])
_LIBRARY_FOLDERS = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_UNBOUND_ARGUMENTS = re.compile(
    r"invalid combination of arguments|unexpected keyword argument|multiple values for"
    r"|missing \d+ required|missing required argument|takes .*(argument|were given|was given)"
    r"|argument '\w+'.* must be |incompatible (function|constructor) arguments|object is not callable"
    r"|failed to match any schema|is missing value for argument|expected at most \d+ argument"
    r"|Unknown keyword argument|Expected a value of type|positional-only arguments passed as keyword"
)


class BuildError(Exception):
    """The spec asks for something that cannot be built or judged. Its case ends as an error."""

    def __init__(self, headline: str, *details: str) -> None:
        super().__init__(headline, *details)
        self.headline = headline
        self.details = details

    def __str__(self) -> str:
        return self.headline


class DeviceAbsent(BuildError):
    """A value names a device that this machine lacks. Its case is skipped."""


class OpRaised(Exception):
    """The code under test raised `error` during `stage`, such as `backward`."""

    def __init__(self, stage: str, error: BaseException) -> None:
        super().__init__(stage, error)
        self.stage = stage
        self.error = error

    @property
    def is_in_backward(self) -> bool:
        """Whether the forward had accepted the inputs."""
        return self.stage.startswith("backward")


@contextmanager
def op_code(stage: str) -> Iterator[None]:
    """Runs the code under test. What it raises leaves as `OpRaised`, unless the spec is at fault."""
    try:
        yield
    except (BuildError, OpRaised):
        raise
    except (Exception, SystemExit) as error:
        raise blame(error, stage) from error


@contextmanager
def spec_code(what: str) -> Iterator[None]:
    """Runs code that only prepares or inspects a case, so that anything it raises is the spec's fault."""
    try:
        yield
    except (BuildError, OpRaised, torch.OutOfMemoryError):
        raise
    except (Exception, SystemExit) as error:
        raise BuildError(f"{what} raised {describe(error)}{_attribute_hint(error)}", *stack(error)) from error


def blame(error: BaseException, stage: str) -> BuildError | OpRaised:
    """Wraps an exception from a call of the op as the spec's fault or the op's."""
    if isinstance(error, ImportError):
        return BuildError(f"An import failed in the op's {stage}: {describe(error)}", *stack(error))
    if _raised_at_the_call(error):
        if isinstance(error, AttributeError):
            return BuildError(f"The spec uses an unknown name: {first_line(error)}.{_attribute_hint(error)}")
        if isinstance(error, TypeError | RuntimeError) and _UNBOUND_ARGUMENTS.search(message_of(error)):
            return BuildError(
                f"The arguments do not fit the op's {stage}: {first_line(error)}",
                *_rest_of_message(error),
                "`weights` is a key of the test: line it up with the test's `name`."
                if "keyword argument 'weights'" in message_of(error)
                else "`inputs` are passed in the order written, and `options` by name.",
            )
    return OpRaised(stage, error)


def message_of(error: BaseException) -> str:
    """The exception's message, or nothing if it has none that can be read."""
    try:
        return str(error)
    except Exception:
        # The op's own exception class has a broken `__str__`.
        return ""


def first_line(error: BaseException) -> str:
    """The first line of the exception's message."""
    return message_of(error).strip().partition("\n")[0]


def describe(error: BaseException) -> str:
    """Such as `ValueError: the first line of its message`."""
    return ": ".join(filter(None, (type(error).__name__, first_line(error))))


def own_frames(error: BaseException) -> list[traceback.FrameSummary]:
    """The traceback without the frames of specrunner and of code that only passes calls on."""
    return [frame for frame in traceback.extract_tb(error.__traceback__) if not is_plumbing(frame.filename)]


def stack(error: BaseException) -> tuple[str, ...]:
    """Details for a verdict: the rest of the message, and the op's own frames."""
    if not (frames := own_frames(error)):
        return _rest_of_message(error)
    lines = "".join(traceback.StackSummary.from_list(frames).format()).rstrip()
    return (*_rest_of_message(error), f"{STACK_HEADING}\n{lines}")


def _rest_of_message(error: BaseException) -> tuple[str, ...]:
    rest = message_of(error).strip().partition("\n")[2].strip("\n")
    return (rest,) if rest else ()


def is_installed(filename: str) -> bool:
    """Whether the file belongs to Python or to an installed library."""
    return filename.startswith(_LIBRARY_FOLDERS)


def is_ours(filename: str) -> bool:
    """Whether the file belongs to specrunner."""
    return filename.startswith(_OUR_FOLDER)


def is_plumbing(filename: str) -> bool:
    """Whether the file is one of ours, or one whose code only passes calls on."""
    return (
        is_ours(filename)
        or filename.startswith("<frozen importlib")
        or filename in CALL_FORWARDING_FILES
        or filename == FORMULA_FILE
        or filename.endswith(("contextlib.py", "importlib/__init__.py"))
    )


def _raised_at_the_call(error: BaseException) -> bool:
    """Whether the op's own code never began: all that is on the stack only passes arguments on."""
    return all(
        is_plumbing(frame.f_code.co_filename) or (isinstance(error, TypeError) and _passes_on(frame, error))
        for frame, _ in traceback.walk_tb(error.__traceback__)
    )


def _passes_on(frame: FrameType, error: TypeError) -> bool:
    """Whether the function takes any arguments at all, or was handed the very name that the error refuses."""
    _, positional, named, values = inspect.getargvalues(frame)
    if positional and named:
        return True
    refused = re.search(r"unexpected keyword argument '(\w+)'", message_of(error))
    return bool(named and refused and isinstance(given := values.get(named), dict) and refused[1] in given)


def _attribute_hint(error: BaseException) -> str:
    if isinstance(error, AttributeError) and error.name:
        return suggestion(error.name, dir(error.obj))
    return ""


def is_out_of_memory(error: BaseException) -> bool:
    """Whether an allocation failed, on any device."""
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in message_of(
        error
    )


def from_exception(error: BaseException) -> Verdict:
    """The verdict for a check that ended with this exception."""
    cause = error.error if isinstance(error, OpRaised) else error
    if isinstance(error, Stopped):
        return error.verdict
    if isinstance(error, DeviceAbsent):
        return skipped(error.headline)
    if is_out_of_memory(cause):
        cause = cause.__cause__ or cause if isinstance(cause, BuildError) else cause
        return errored(f"The case ran out of memory: {describe(cause)}", *stack(cause), kind=OUT_OF_MEMORY)
    if isinstance(error, BuildError):
        return errored(error.headline, *error.details)
    if isinstance(cause, SystemExit):
        return errored(f"The op called sys.exit({cause.code!r}).", *stack(cause), kind="SystemExit")
    if isinstance(error, OpRaised):
        return verdict_of(Raised(error.stage, describe(cause), stack(cause)), kind=type(cause).__name__)
    return errored(
        f"A bug in specrunner: {describe(error)}",
        "".join(traceback.format_exception(error)).rstrip(),
        "Please report it, with the spec and this stack.",
        kind=INTERNAL_ERROR,
    )


class Stopped(Exception):
    """A check or a training cannot go on, though the code under test raised nothing."""

    def __init__(self, verdict: Verdict) -> None:
        super().__init__(verdict.headline)
        self.verdict = verdict


class Explained(OpRaised):
    """An exception of torch's whose cause we can name better than it does."""

    def __init__(self, raised: OpRaised, headline: str) -> None:
        super().__init__(raised.stage, raised.error)
        self.headline = headline


def type_names(error: BaseException) -> list[str]:
    """The exception's class and its bases. Names are enough, and spare the author an import path."""
    return [kind.__name__ for kind in type(error).__mro__ if issubclass(kind, BaseException)]
