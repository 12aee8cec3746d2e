"""`--pdb`: stopping at a failure with the case's values at hand."""

from __future__ import annotations

import asyncio
import bdb
import contextlib
import signal
from typing import Any

import torch  # noqa: F401  (for whoever stops here)

from specrunner.core.results import Verdict
from specrunner.runtime.errors import OpRaised
from specrunner.runtime.trial import Trial


def stop_at_failure(trial: Trial, verdict: Verdict) -> None:
    print(f"\n{verdict.status.upper()} {trial.case.info.id}", verdict.headline, *verdict.details, sep="\n")
    print("At hand: inputs, options, given, model, output, error. `c` goes on, `q` ends the run.", flush=True)
    error = trial.error.error if isinstance(trial.error, OpRaised) else trial.error
    try:
        if trial.subjects:
            subject = trial.subjects[0]
            arguments = subject.arguments
            _failure(
                arguments.inputs, arguments.options, arguments.given, subject.model, subject.output, error
            )
        else:
            _failure({}, {}, {}, None, None, error)
    except (bdb.BdbQuit, SystemExit):
        with contextlib.suppress(asyncio.CancelledError):
            # As Ctrl-C does, but only once this case's verdict has been reported.
            signal.raise_signal(signal.SIGINT)


def _failure(inputs: Any, options: Any, given: Any, model: Any, output: Any, error: Any) -> None:
    breakpoint()
    # A debugger stops on the line after the call, which must still be in this frame.
    return
