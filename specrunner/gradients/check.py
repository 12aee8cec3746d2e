"""The order in which the check asks its questions."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from specrunner.gradients import contracts, doubts
from specrunner.gradients.diagnosis import Diagnosis
from specrunner.gradients.findings import Agreement, Breach, Doubt, Fault, Finding
from specrunner.gradients.interface import Function, Operand, Settings
from specrunner.gradients.result import GradientResult
from specrunner.gradients.second_order import backward_of
from specrunner.gradients.site import Site
from specrunner.gradients.strides import STRIDED_GRADIENT, STRIDED_INPUT, check_strides
from specrunner.gradients.subject import Subject, is_variable
from specrunner.gradients.tolerance import Tolerance, rounding_of
from specrunner.gradients.torch_method import check_with_torch
from specrunner.gradients.vectors import is_inexact
from specrunner.gradients.verify import Verifier
from specrunner.gradients.wording import listed

_STRIDED: dict[str, Literal["input", "gradient"]] = {STRIDED_INPUT: "input", STRIDED_GRADIENT: "gradient"}
_NOT_TWICE = (
    "A backward can only be differentiated if it is not `once_differentiable`, and works from the inputs and "
    "outputs given to `save_for_backward`."
)


def check_gradients(function: Function, operands: Sequence[Operand], settings: Settings) -> GradientResult:
    """Check the function's backward against finite differences.

    An exception from the plain forward or backward at the given point is the caller's to report.
    """
    with _probing():
        if settings.method != "auto" and any(map(is_variable, operands)):
            return check_with_torch(function, operands, settings, second=False)
        return _Check(function, operands, settings).run()


def check_second_gradients(
    function: Function,
    operands: Sequence[Operand],
    settings: Settings,
    incoming: Sequence[Tensor] | None = None,
) -> GradientResult:
    """Check the backward's own backward, at random incoming gradients unless some are given."""
    with _probing():
        if settings.method != "auto" and any(map(is_variable, operands)):
            return check_with_torch(function, operands, settings, second=True)
        first = _Check(function, operands, settings)
        site = first.open()
        if not isinstance(site, Site):
            return first.report(site)
        if broken := contracts.check_finite(site, site.pull(site.draw_u())):
            return first.report(broken)
        first.subject.random_state.restore()
        result = _Check(*backward_of(site, incoming), settings, second=True).run()
        details = (*result.details, _NOT_TWICE) if result.pattern == "missing" else result.details
        return replace(result, details=details, notes=(*first.notes, *result.notes))


@contextmanager
def _probing() -> Iterator[None]:
    # Steps outside the domain are expected, and the NaNs that they give are handled where they arise.
    with torch.enable_grad(), np.errstate(all="ignore"):
        yield


class _Check:
    def __init__(
        self, function: Function, operands: Sequence[Operand], settings: Settings, *, second: bool = False
    ) -> None:
        self.subject = Subject(function, operands, settings.seed + second)
        self.settings = settings
        self.second = second
        self.notes: list[str] = []
        self.condition = ""
        self.unreached: tuple[str, ...] = ()

    def run(self) -> GradientResult:
        site = self.open()
        return self.report(self._examine(site) if isinstance(site, Site) else site)

    def open(self) -> Site | Breach | Doubt:
        """Make the plain forward call, and choose the outputs to check."""
        subject = self.subject
        if not subject.n:
            return doubts.NO_VARIABLES
        leaves = subject.leaves_at(subject.x)
        outputs = subject.call(leaves)
        floating = {name: y for name, y in outputs.items() if is_inexact(y) and y.numel()}
        if not floating:
            return doubts.NO_OUTPUTS
        # A gradient that is cut off from the graph claims to be constant, and is held to that.
        cut_off = [] if self.second else [name for name, y in floating.items() if not y.requires_grad]
        if len(cut_off) == len(floating):
            names = listed([block.name for block in subject.variables])
            return Breach(
                "missing",
                f"The gradient for {names} is missing: every output is detached from the graph.",
                ("Look for detach(), item(), numpy(), no_grad, or a tensor that is built anew from values.",),
            )
        if cut_off:
            self.notes.append(f"Not checked, being cut off from the graph: {listed(cut_off, 8)}.")
        subject.watch({name: y for name, y in floating.items() if name not in cut_off})
        site = Site(subject, subject.x, leaves, outputs)
        if np.isnan(site.y).any():
            return doubts.outside_domain(site, np.flatnonzero(np.isnan(site.y)), "NaN")
        if site.infinite.size == site.m:
            return doubts.outside_domain(site, site.infinite, "an infinite value")
        if site.infinite.size:
            self.notes.append(f"Not checked, being infinite: {site.infinite.size:,} of the output entries.")
        return site

    def _examine(self, site: Site) -> Finding:
        subject, settings = self.subject, self.settings
        rounding = max(rounding_of(block.dtype) for block in subject.variables + subject.outputs)
        self.tolerance = tolerance = Tolerance.of(settings, rounding)
        if not settings.linear:
            subject.gradient_scale = contracts.scale_under_clipping(site)
        u = site.draw_u()
        gradient = site.pull(u)
        self.unreached = tuple(block.name for block in subject.variables if block in site.unreached)
        contract = contracts.check_scaling if settings.linear else contracts.check_repeatable
        if broken := contracts.check_finite(site, gradient) or contract(site, tolerance, u, gradient):
            return broken
        verifier = Verifier(tolerance, settings)
        finding = verifier.verify(site, u, gradient, forward_mode=settings.forward_ad)
        if not isinstance(finding, Agreement):
            return finding
        strided = check_strides(
            site, tolerance, u, gradient, lambda other: verifier.verify(other, u, other.pull(u))
        )
        if strided.refusal:
            self.notes.append(f"Not checked with strided inputs, which the op refuses: {strided.refusal}")
        self.condition = strided.condition
        return strided.failure or finding

    def report(self, finding: Finding) -> GradientResult:
        match finding:
            case Agreement():
                result = self._passed(finding)
            case Fault():
                result = Diagnosis(finding, self.tolerance).result()
            case Breach(pattern, headline, details, worst, factor):
                result = GradientResult(
                    "failed", headline, details, pattern=pattern, worst=worst, factor=factor
                )
            case Doubt(headline, details):
                result = GradientResult("undecided", headline, details)
        headline = result.headline
        if self.condition:
            headline = f"{self.condition.capitalize()}, t{headline[1:]}"
        if self.second:
            headline = headline.replace("he gradient for", "he second-order gradient for", 1)
        return replace(
            result,
            headline=headline,
            notes=tuple(self.notes),
            calls=self.subject.calls,
            unreached=self.unreached,
            strided=_STRIDED.get(self.condition),
        )

    def _passed(self, agreement: Agreement) -> GradientResult:
        if agreement.floor == np.inf:
            self.notes.append("Some entries could not be checked, since the op jumps at these inputs.")
        elif agreement.floor > self.tolerance.atol:
            self.notes.append(
                f"An error below {agreement.floor:.2g} could go unseen, which is above "
                f"atol ({self.tolerance.atol:.2g}), because of {agreement.cause}."
            )
        names = listed([block.name for block in self.subject.variables])
        return GradientResult("passed", f"The gradient for {names} is right.", floor=float(agreement.floor))
