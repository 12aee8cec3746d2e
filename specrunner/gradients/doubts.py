"""The reasons why the check may be unable to decide, each with what to try."""

import numpy as np

from specrunner.gradients.coordinates import Block, owner
from specrunner.gradients.findings import Doubt
from specrunner.gradients.gauge import Gauge
from specrunner.gradients.site import Site

NO_VARIABLES = Doubt(
    "No input or parameter needs a gradient, so there is nothing to check.",
    ("Give the op a floating-point input that has entries and does not set `requires_grad: false`.",),
)
NO_OUTPUTS = Doubt(
    "The op returns no floating-point values, so it has no gradient to check.",
    ("Integer, boolean and empty outputs have none.",),
)


def outside_domain(site: Site, rows: np.ndarray, value: str) -> Doubt:
    row = int(rows[0])
    label = owner(site.subject.outputs, row).label(row)
    return Doubt(
        f"The op gives {value} at these inputs, so its gradient cannot be checked there.",
        (
            f"{label} is {value} ({len(rows):,} of {site.m:,} output entries).",
            "Keep the inputs inside the op's domain, for example with `fill: uniform`, `low` and `high`.",
        ),
    )


def drowned(gauge: Gauge, output: Block) -> Doubt:
    site = gauge.site
    if not np.array_equal(site.value(site.x), site.y):
        return Doubt(
            f"Noise hides the gradient of {output.name}: two calls on the same inputs give different values.",
            (
                "The generators of torch, numpy and `random` are reset for each call, so the op has another "
                "source of change: a generator of its own, a counter, or a clock. Fix it for the test.",
            ),
        )
    return Doubt(
        f"Noise hides the gradient of {output.name}: no step gives steady finite differences.",
        (
            "The op rounds coarsely, adds a huge constant, or jumps at these inputs.",
            "Try inputs nearer to 1 in size, away from any jump, and let the op work in float64 throughout.",
        ),
    )


def unexplained(residual: float, explained: float) -> Doubt:
    return Doubt(
        "The backward and finite differences disagree, but no single entry could be confirmed as wrong.",
        (
            f"Along random directions they differ by {residual:.3g}; the tolerance explains {explained:.3g}.",
            "Try smaller inputs: with a few hundred entries, every entry of the Jacobian is compared.",
        ),
    )
