"""The twin of a function that rounds coarsely: the same function, on the same values, in float64.

In float32 finite differences see little, and in half precision nothing. The twin is verified in the usual
way, and the real backward is then held to the twin's, which needs no differences at all.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

import numpy as np
import torch

from specrunner.gradients.site import Site
from specrunner.gradients.tolerance import rounding_of
from specrunner.gradients.vectors import is_inexact
from specrunner.runtime.float64 import Dtypes, Observe, Widen
from specrunner.runtime.tensors import widest


def dtypes_of(site: Site) -> Dtypes:
    dtypes = Dtypes()
    for block in site.subject.variables + site.subject.outputs:
        dtypes.include(block.dtype)
    with Observe(dtypes):
        site.value(site.x)
    return dtypes


def precise_twin(site: Site, dtypes: Dtypes) -> Site | None:
    """Return the twin, or None if the function refuses float64 or becomes another function in it."""
    plain = None if site.subject.is_double else _twin(site, dtypes, nullcontext)
    if plain and dtypes.drawn is None and dtypes_of(plain).narrowest == torch.float64:
        return plain
    return _twin(site, dtypes, lambda: Widen(dtypes)) or plain


def _twin(site: Site, dtypes: Dtypes, context: Callable[[], AbstractContextManager[object]]) -> Site | None:
    subject = site.subject
    try:
        twin = subject.with_operands(
            [
                replace(o, tensor=o.tensor.detach().to(widest(o.tensor.dtype))) if is_inexact(o.tensor) else o
                for o in subject.operands
            ]
        )
        twin.context = context
        leaves = twin.leaves_at(site.x)
        outputs = twin.call(leaves)
        twin.watch({block.name: outputs[block.name] for block in subject.outputs})
        precise = Site(twin, site.x, leaves, outputs)
        precise.pull(precise.draw_u())
        # What overflowed in the narrow dtype is left out there.
        distance = np.linalg.norm(np.delete(precise.y - site.y, site.infinite))
    except Exception:
        return None
    rounding = rounding_of(dtypes.narrowest)
    return precise if distance <= max(0.01, 5 * rounding) * np.linalg.norm(site.y) + rounding else None
