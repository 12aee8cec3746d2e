"""Try the memory layouts that autograd may really hand to an op."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from specrunner.gradients.contracts import differing
from specrunner.gradients.findings import Breach, Fault, Finding
from specrunner.gradients.layouts import Layout, can_permute
from specrunner.gradients.site import Site
from specrunner.gradients.tolerance import Tolerance
from specrunner.gradients.vectors import Vector
from specrunner.gradients.wording import describe_error

STRIDED_INPUT = "when the inputs are strided (not contiguous in memory)"
STRIDED_GRADIENT = "when the incoming gradient is strided (not contiguous in memory)"


@dataclass(frozen=True)
class StrideReport:
    failure: Fault | Breach | None = None
    condition: str = ""
    refusal: str | None = None
    """What the op raised when it was handed a strided input."""


def check_strides(
    site: Site, tolerance: Tolerance, u: Vector, gradient: Vector, verify: Callable[[Site], Finding]
) -> StrideReport:
    """Compare gradients across layouts, and verify afresh in one that changes them.

    A change alone proves nothing: dropout draws another mask in another layout.
    """
    subject = site.subject

    def rerun(inputs: Layout, gradients: Layout) -> Site | Exception | None:
        """Return the site if its gradient differs, or the exception that it raised."""
        try:
            other = Site.at(subject.with_layouts(inputs, gradients), site.x)
            same = differing(site, tolerance, gradient, other.pull(u), 4 * tolerance.nondet_tol) is None
        except Exception as error:
            return error
        return None if same else other

    shapes = [operand.tensor.shape for operand in subject.operands] + [b.shape for b in subject.outputs]
    if all(math.prod(shape) <= 1 for shape in shapes):
        return StrideReport()
    # The two differ, since a kernel that walks both through memory is right when their layouts agree.
    pairs: list[tuple[Layout, Layout]] = [("gapped", "permuted"), ("permuted", "gapped")]
    if not any(map(can_permute, shapes)):
        pairs = [("gapped", "gapped")]
    refusal = crash = None
    for inputs, gradients in pairs:
        if rerun(inputs, gradients) is None:
            continue
        by_input, by_gradient = rerun(inputs, "given"), rerun("given", gradients)
        refusal = describe_error(by_input) if isinstance(by_input, Exception) else refusal
        crash = describe_error(by_gradient) if isinstance(by_gradient, Exception) else crash
        for other, condition in ((by_input, STRIDED_INPUT), (by_gradient, STRIDED_GRADIENT)):
            if isinstance(other, Site) and isinstance(finding := verify(other), Fault | Breach):
                return StrideReport(finding, condition)
    if crash and not refusal:
        # Callers can make an input contiguous, but have no say in the gradient that comes back.
        advice = "A transpose, slice or sum after the op sends one. Call `.contiguous()` on it first."
        return StrideReport(Breach("raises", "The backward raises.", (crash, advice)), STRIDED_GRADIENT)
    return StrideReport(refusal=refusal)
