"""Short ways to say how a case ended."""

from __future__ import annotations

import traceback
from typing import Any

import torch

from specrunner.build.errors import BuildError, DeviceAbsent, OpRaised, describe, message_of, stack
from specrunner.model.results import INTERNAL_ERROR, OUT_OF_MEMORY, Status, Verdict


def passed(headline: str = "", *details: str, **fields: Any) -> Verdict:
    return Verdict(Status.PASSED, headline, details, **fields)


def failed(headline: str, *details: str, kind: str = "CheckFailed", **fields: Any) -> Verdict:
    return Verdict(Status.FAILED, headline, details, kind, **fields)


def errored(headline: str, *details: str, kind: str = "SpecError", **fields: Any) -> Verdict:
    return Verdict(Status.ERROR, headline, details, kind, **fields)


def skipped(headline: str) -> Verdict:
    return Verdict(Status.SKIPPED, headline)


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in message_of(
        error
    )


def from_exception(error: BaseException) -> Verdict:
    cause = error.error if isinstance(error, OpRaised) else error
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
        return failed(f"The {error.stage} raised {describe(cause)}", *stack(cause), kind=type(cause).__name__)
    return errored(
        f"A bug in specrunner: {describe(error)}",
        "".join(traceback.format_exception(error)).rstrip(),
        "Please report it, with the spec and this stack.",
        kind=INTERNAL_ERROR,
    )
