"""Who is to blame for an exception: the spec, which is an error, or the op, which is a failure.

The line matters most to `raises`: a misspelt name or a wrong argument must never count as the
exception that the author expected.
"""

from __future__ import annotations

import difflib
import inspect
import re
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType

import torch

FORMULA_FILE = "<formula>"

_OUR_FOLDER = str(Path(__file__).parents[1])
_TORCH_FOLDER = Path(torch.__file__).parent
_TORCH_CALL_FILES = frozenset(
    str(_TORCH_FOLDER / name)
    for name in (
        "__init__.py",
        "_jit_internal.py",
        "_library/custom_ops.py",
        "_ops.py",
        "autograd/function.py",
        "nn/modules/container.py",
        "nn/modules/module.py",
        "nn/parallel/distributed.py",
        "nn/utils/stateless.py",
        "_functorch/functional_call.py",
        "utils/_contextlib.py",
    )
)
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
    if isinstance(error, ImportError):
        return BuildError(f"An import failed in the op's {stage}: {describe(error)}", *stack(error))
    if _raised_at_the_call(error):
        if isinstance(error, AttributeError):
            return BuildError(f"The spec uses an unknown name: {first_line(error)}.{_attribute_hint(error)}")
        if isinstance(error, TypeError | RuntimeError) and _UNBOUND_ARGUMENTS.search(message_of(error)):
            return BuildError(
                f"The arguments do not fit the op's {stage}: {first_line(error)}",
                *_rest_of_message(error),
                "`inputs` are passed in the order written, and `options` by name.",
            )
    return OpRaised(stage, error)


def suggestion(word: str, known: Iterable[str], prefix: str = "", closeness: float = 0.6) -> str:
    """A sentence to append to a message, or nothing when no known word is close."""
    by_lower_case = {name.lower(): name for name in sorted(known)}
    close = difflib.get_close_matches(word.lower(), by_lower_case, n=1, cutoff=closeness)
    return f" Did you mean `{prefix}{by_lower_case[close[0]]}`?" if close else ""


def listed(names: Iterable[object], most: int = 6) -> str:
    quoted = [f"`{name}`" for name in names]
    more = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more or "nothing"


def message_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        # The op's own exception class has a broken `__str__`.
        return ""


def first_line(error: BaseException) -> str:
    return message_of(error).strip().partition("\n")[0]


def describe(error: BaseException) -> str:
    return ": ".join(filter(None, (type(error).__name__, first_line(error))))


def own_frames(error: BaseException) -> list[traceback.FrameSummary]:
    """Those that are neither ours nor plumbing, outermost first."""
    return [frame for frame in traceback.extract_tb(error.__traceback__) if not _is_plumbing(frame.filename)]


def stack(error: BaseException) -> tuple[str, ...]:
    """Details for a verdict: the rest of the message, and the op's own frames."""
    if not (frames := own_frames(error)):
        return _rest_of_message(error)
    lines = "".join(traceback.StackSummary.from_list(frames).format()).rstrip()
    return (*_rest_of_message(error), f"Raised at (innermost call last):\n{lines}")


def _rest_of_message(error: BaseException) -> tuple[str, ...]:
    rest = message_of(error).strip().partition("\n")[2].strip("\n")
    return (rest,) if rest else ()


def _is_plumbing(filename: str) -> bool:
    return (
        filename.startswith((_OUR_FOLDER, "<frozen importlib"))
        or filename in _TORCH_CALL_FILES
        or filename == FORMULA_FILE
        or filename.endswith(("contextlib.py", "importlib/__init__.py"))
    )


def _raised_at_the_call(error: BaseException) -> bool:
    """Whether the op's own code never began: all that is on the stack only passes arguments on."""
    return all(
        _is_plumbing(frame.f_code.co_filename) or (isinstance(error, TypeError) and _passes_on(frame, error))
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
