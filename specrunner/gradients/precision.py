"""float32, float16 and bfloat16, in which finite differences see little or nothing.

The same function on the same values in float64, its twin, is verified in the usual way. The backward in the
real dtype is then compared with the twin's, entry by entry, which needs no differences at all.
"""

from dataclasses import replace

import numpy as np
import torch

from specrunner.gradients.coordinates import owner
from specrunner.gradients.findings import Agreement, Breach
from specrunner.gradients.search import bisect
from specrunner.gradients.site import Site
from specrunner.gradients.tolerance import Tolerance
from specrunner.gradients.vectors import Vector, is_inexact, one_hot, only, peak, typical, widest
from specrunner.gradients.wording import describe_entry, entry_at

_ROW_BY_ROW = 32
_NEIGHBOURS = 6
_JUDGED = 4


def precise_twin(site: Site, tolerance: Tolerance) -> Site | None:
    """Return the function in float64, or None if it refuses that or becomes another function."""
    subject = site.subject
    try:
        twin = subject.with_operands(
            [
                replace(o, tensor=o.tensor.detach().to(widest(o.tensor.dtype))) if is_inexact(o.tensor) else o
                for o in subject.operands
            ]
        )
        leaves = twin.leaves_at(site.x)
        outputs = twin.call(leaves)
        twin.watch({block.name: outputs[block.name] for block in subject.outputs})
        precise = Site(twin, site.x, leaves, outputs)
        precise.pull(precise.draw_u())
        distance = np.linalg.norm(precise.y - site.y)
    except Exception:
        return None
    # Some random ops draw other numbers in another dtype.
    allowed = max(0.01, 5 * tolerance.rounding) * np.linalg.norm(site.y) + tolerance.rounding
    return precise if distance <= allowed else None


def compare_with_twin(site: Site, twin: Site, tolerance: Tolerance) -> Agreement | Breach:
    if site.m <= _ROW_BY_ROW:
        probes = [one_hot(site.m, row) for row in range(site.m)]
    else:
        probes = [_short(site.draw_u()) for _ in range(3)]
    error, size = np.zeros((2, site.n))
    telling = np.zeros(site.n, dtype=int)  # The probe that shows each column's largest excess.
    worst = np.full(site.n, -np.inf)
    for number, u in enumerate(probes):
        expected = twin.pull(u)
        difference = np.abs(site.pull(u) - expected)
        excess = difference - tolerance.rounding * np.abs(expected)
        telling[excess > worst] = number
        worst, size = np.maximum(worst, excess), np.maximum(size, np.abs(expected))
        error = np.maximum(error, difference)
    slack = _slack(site, tolerance, size)
    suspects = worst > slack
    floor = max(peak(slack), peak(error[suspects]))
    if suspects.any() and (breach := _confirm(site, twin, tolerance, probes, telling, worst - slack, slack)):
        return breach
    return Agreement(floor, f"rounding in {_dtype_name(site)}")


def _slack(site: Site, tolerance: Tolerance, size: Vector) -> Vector:
    """Return, for each column, the error that rounding may leave in an entry of any size."""
    slack = np.empty(site.n)
    least = tolerance.rounding * typical(size)
    for block in site.subject.variables:
        slack[block.span] = tolerance.rounding * max(typical(size[block.span]), least)
    return slack if tolerance.shrinks else np.maximum(slack, tolerance.atol)


def _confirm(
    site: Site,
    twin: Site,
    tolerance: Tolerance,
    probes: list[Vector],
    telling: np.ndarray,
    excess: Vector,
    slack: Vector,
) -> Breach | None:
    """Keep only errors that persist at neighbouring points, where rounding and flipped kinks do not."""
    neighbours = _neighbours(site, twin)
    if len(neighbours) < _NEIGHBOURS / 2:
        return None
    u = probes[telling[np.argmax(excess)]] if site.m > _ROW_BY_ROW else _short(site.draw_u())
    steady = _steady_part(neighbours, u)
    ranking = np.where(excess > 0, steady / (slack + 1e-300), -np.inf)
    for column in np.argsort(-ranking)[: min(_JUDGED, np.count_nonzero(excess > 0))].tolist():
        u = probes[telling[column]]
        row = bisect(site.m, lambda rows: (site.pull(only(u, rows)) - twin.pull(only(u, rows)))[[column]])  # noqa: B023
        unit = one_hot(site.m, row)
        got, expected = site.pull(unit)[column], twin.pull(unit)[column]
        share = max(1.0, site.m / site.n) ** 0.5 if site.m > _ROW_BY_ROW else 1.0
        allowed = max(tolerance.rtol, tolerance.rounding) * abs(expected) + slack[column] / share
        if min(abs(got - expected), _steady_part(neighbours, unit)[column]) > allowed + tolerance.nondet_tol:
            name = owner(site.subject.variables, column).name
            return Breach(
                "entries",
                f"The gradient for `{name}` is wrong in {_dtype_name(site)}, though right in float64.",
                (
                    describe_entry(
                        site, row, column, f"backward gives {got:.6g}, and {expected:.6g} in float64"
                    ),
                ),
                (entry_at(site, row, column, got, expected),),
            )
    return None


def _neighbours(site: Site, twin: Site) -> list[tuple[Site, Site]]:
    variables = site.subject.variables
    jitter = 2 * max(torch.finfo(block.dtype).eps for block in variables)
    pairs = []
    for _ in range(_NEIGHBOURS):
        x = site.x * (1 + jitter * site.draw_v())
        x = np.concatenate([block.read(block.build(x)) for block in variables])
        try:
            pairs.append((Site.at(site.subject, x), Site.at(twin.subject, x)))
        except Exception:
            continue
    return pairs


def _steady_part(neighbours: list[tuple[Site, Site]], u: Vector) -> Vector:
    """Return how much of each entry's error is the same at all neighbours, and for any size of u."""
    errors = []
    for number, (low, precise) in enumerate(neighbours):
        scale = 1 + 5 * number / 32
        errors.append((low.pull(u * scale) - precise.pull(u * scale)) / scale)
    steady: Vector = np.abs(np.mean(errors, axis=0)) - 3 * np.std(errors, axis=0)
    return np.nan_to_num(steady)


def _short(u: Vector) -> Vector:
    """Round a probe to values that every dtype holds exactly."""
    return np.round(u * 64) / 64


def _dtype_name(site: Site) -> str:
    blocks = site.subject.variables + site.subject.outputs
    return str(max((block.dtype for block in blocks), key=lambda d: torch.finfo(d).eps)).removeprefix(
        "torch."
    )
