"""The other op that `matches` and `budget` hold the tested one against."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from specrunner.build.errors import BuildError, OpRaised, describe, stack
from specrunner.build.subject import Subject
from specrunner.checks.trial import Trial
from specrunner.checks.verdicts import is_out_of_memory
from specrunner.model.setups import Setup
from specrunner.model.values import Formula, Op


@contextmanager
def as_reference() -> Iterator[None]:
    """Another op that raises says nothing about the tested one, so the case is an error and no failure."""
    try:
        yield
    except OpRaised as raised:
        if is_out_of_memory(raised.error):
            raise
        headline = f"The reference's {raised.stage} raised {describe(raised.error)}"
        hint = ["A numpy or scipy reference needs `numpy: true`."] * ("numpy()" in str(raised.error))
        raise BuildError(headline, *hint, *stack(raised.error)) from raised.error
    except BuildError as error:
        raise BuildError(f"In the reference: {error.headline}", *error.details) from error


def with_op(setup: Setup, op: Op) -> Setup:
    """A formula replaces the test's `call` too, and one that names `model` calls on the test's own op."""
    if not isinstance(op, Formula):
        return dataclasses.replace(setup, op=op)
    if "model" in op.names and "model" not in {**setup.inputs, **setup.options, **setup.given}:
        return dataclasses.replace(setup, call=op)
    return dataclasses.replace(setup, op=op, call=None)


def build_reference(trial: Trial, setup: Setup, device: torch.device) -> Subject:
    """`eval` and `weights` are written for the tested op, and must not trip over a plain function."""
    reference = Subject(dataclasses.replace(setup, eval=False, weights=None), device, trial.draw)
    if setup.eval:
        for module in reference.modules().values():
            module.eval()
    trial.subjects.append(reference)
    return reference
