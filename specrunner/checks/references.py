"""The other op that `matches` and `budget` hold the tested one against."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from specrunner.build.errors import BuildError, OpRaised, describe, stack
from specrunner.checks.verdicts import is_out_of_memory
from specrunner.model.setups import Setup
from specrunner.model.values import Formula, Op


@contextmanager
def as_reference() -> Iterator[None]:
    """A reference that raises says nothing about the op, so the case is an error and no failure."""
    try:
        yield
    except OpRaised as raised:
        if is_out_of_memory(raised.error):
            raise
        headline = f"The reference's {raised.stage} raised {describe(raised.error)}"
        raise BuildError(headline, *stack(raised.error)) from raised.error
    except BuildError as error:
        raise BuildError(f"In the reference: {error.headline}", *error.details) from error


def reference_op(setup: Setup, op: Op) -> dict[str, Any]:
    """The fields of the setup that change with the op."""
    return {"op": op, "call": None if isinstance(op, Formula) else setup.call}
