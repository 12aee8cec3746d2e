"""Forward-mode differentiation, held to the backward once that is known to be right."""

import numpy as np

from specrunner.gradients.coordinates import owner
from specrunner.gradients.findings import Breach
from specrunner.gradients.gauge import Gauge
from specrunner.gradients.judge import judge
from specrunner.gradients.search import bisect
from specrunner.gradients.site import Site, entry_scale
from specrunner.gradients.tolerance import Tolerance
from specrunner.gradients.vectors import Vector, one_hot, only
from specrunner.gradients.wording import describe_entry, describe_error, entry_at, relation

_PROBES = 4
_JUDGED = 8


def check_forward_mode(site: Site, tolerance: Tolerance) -> Breach | None:
    try:
        pairs = [(site.draw_u(), site.draw_v()) for _ in range(_PROBES)]
        for u, v in pairs:
            gradient = site.pull(u)
            scale = min(entry_scale(gradient[b.span], site.m) for b in site.subject.variables if b.size)
            rounding = tolerance.rounding * float(np.linalg.norm(gradient)) / 100
            if not abs(u @ site.push(v) - gradient @ v) <= tolerance.absolute(scale) / 100 + rounding:
                return _search(site, tolerance, u, v, gradient)
    except Exception as error:
        cause = describe_error(error)
        advice = "A custom Function needs a `jvp` method. Without forward mode, leave out `forward_ad`."
        return Breach("raises", "Forward-mode differentiation of the op raises.", (cause, advice))
    return None


def _search(site: Site, tolerance: Tolerance, u: Vector, v: Vector, gradient: Vector) -> Breach | None:
    """Let finite differences decide, since at a kink the two modes may differ and both be right."""
    gauge = Gauge.around(site)

    def residual(columns: slice) -> Vector:
        difference = u @ site.push(only(v, columns)) - gradient[columns] @ v[columns]
        return np.nan_to_num(np.array([difference]), nan=1e100)

    for attempt in range(site.n if site.n <= 64 else _JUDGED):
        column = attempt if site.n <= 64 else bisect(site.n, residual)
        v[column] = 0.0
        claimed = site.push(one_hot(site.n, column))
        if fault := judge(gauge, tolerance, column, np.arange(site.m), claimed).fault:
            name = owner(site.subject.variables, column).name
            pattern, factor, phrase = relation(fault.analytic, fault.numeric)
            values = f"forward mode gives {fault.analytic:.6g}, finite differences give {fault.numeric:.6g}"
            return Breach(
                pattern,
                f"The forward-mode derivative (jvp) for `{name}` is wrong: one entry {phrase}.",
                (describe_entry(site, fault.row, column, values), "The backward is right."),
                (entry_at(site, fault.row, column, fault.analytic, fault.numeric),),
                factor,
            )
    return None
