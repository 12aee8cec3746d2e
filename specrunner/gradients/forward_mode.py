"""Forward-mode differentiation, held to the backward once that is known to be right."""

from collections.abc import Iterator

import numpy as np

from specrunner.gradients.coordinates import owner
from specrunner.gradients.findings import Breach, Fault
from specrunner.gradients.gauge import Gauge
from specrunner.gradients.judge import judge
from specrunner.gradients.search import bisect
from specrunner.gradients.site import Site, entry_scale
from specrunner.gradients.tolerance import Tolerance, rounding_of
from specrunner.gradients.vectors import Vector, one_hot, only, peak
from specrunner.gradients.wording import describe_entry, describe_error, entry_at, relation

_PROBES = 4
_JUDGED = 8
_ONE_BY_ONE = 64


def refusal_of_forward_mode(site: Site) -> Breach | None:
    try:
        site.push(site.draw_v())
    except Exception as error:
        advice = "A custom Function needs a `jvp` method. Without forward mode, leave out `forward_ad`."
        return Breach(
            "raises", "Forward-mode differentiation of the op raises.", (describe_error(error), advice)
        )
    return None


def check_forward_mode(site: Site, tolerance: Tolerance) -> Breach | None:
    subject = site.subject
    rounding = max(rounding_of(block.dtype) for block in subject.variables + subject.outputs)
    for _ in range(_PROBES):
        u, v = site.draw_u(), site.draw_v()
        gradient, slopes = site.pull(u), site.push(v)
        scales = [entry_scale(gradient[b.span], site.m) for b in subject.variables if b.size]
        scales += [peak(slopes[b.span]) / 2 for b in subject.outputs if b.size]
        allowed = tolerance.absolute(min(scales)) + rounding * float(np.linalg.norm(gradient))
        if not abs(u @ slopes - gradient @ v) <= allowed / 100:
            return _search(site, tolerance, u, v, gradient) or _check_linear(site, tolerance, v, slopes)
    return None


def _search(site: Site, tolerance: Tolerance, u: Vector, v: Vector, gradient: Vector) -> Breach | None:
    """Let finite differences decide, since at a kink the two modes may differ and both be right."""
    gauge = Gauge.around(site)
    for column in _suspects(site, u, v.copy(), gradient):
        claimed = site.push(one_hot(site.n, column))
        if fault := judge(gauge, tolerance, column, np.arange(site.m), claimed).fault:
            return _explain(site, fault)
    return None


def _suspects(site: Site, u: Vector, v: Vector, gradient: Vector) -> Iterator[int]:
    def residual(columns: slice) -> Vector:
        difference = u @ site.push(only(v, columns)) - gradient[columns] @ v[columns]
        return np.array([np.nan_to_num(difference, nan=1e100)])

    if site.n <= _ONE_BY_ONE:
        yield from range(site.n)
        return
    for _ in range(_JUDGED):
        yield (column := bisect(site.n, residual))
        v[column] = 0.0


def _check_linear(site: Site, tolerance: Tolerance, v: Vector, slopes: Vector) -> Breach | None:
    """A jvp can be right for each tangent of a single 1, and for no other."""
    other = site.draw_v()
    summed, apart = site.push(v - 4 * other), slopes - 4 * site.push(other)
    slack = tolerance.atol + 20 * tolerance.nondet_tol
    if peak(summed - apart) <= max(0.01, 4 * tolerance.rounding) * peak(apart) + slack:
        return None
    return Breach("nonlinear", "The forward-mode derivative (jvp) is not linear in the tangent.")


def _explain(site: Site, fault: Fault) -> Breach:
    name = owner(site.subject.variables, fault.column).name
    pattern, factor, phrase = relation(fault.analytic, fault.numeric)
    values = f"forward mode gives {fault.analytic:.6g}, finite differences give {fault.numeric:.6g}"
    return Breach(
        pattern,
        f"The forward-mode derivative (jvp) for `{name}` is wrong: an entry {phrase}.",
        (describe_entry(site, fault.row, fault.column, values), "The backward is right."),
        (entry_at(site, fault.row, fault.column, fault.analytic, fault.numeric),),
        factor,
    )
