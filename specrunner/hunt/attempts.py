"""Runs one variation through whatever executes cases, and says how it ended."""

from __future__ import annotations

import dataclasses
import time
from dataclasses import dataclass
from typing import Literal, Protocol, TypeAlias

from specrunner.core.findings import Crash, NotFinite, Raised, Timeout
from specrunner.core.hunts import CALL_FAMILIES, NOT_COUNTED, REFUSED, Variant
from specrunner.core.results import INTERNAL_ERROR, Status, Verdict
from specrunner.core.setups import Train
from specrunner.hunt.changes import Variation, applied
from specrunner.hunt.described import entry_count
from specrunner.hunt.sizes import LONG, Resize

Purpose: TypeAlias = Literal["check", "vary", "vary long", "reference"]
"""To run a check as ever, to have `judging.py` judge a variation, or to ask whether the reference takes it.

A variation with a far longer axis than the written one is stopped if its cost turns out to be quadratic.
"""


class Executor(Protocol):
    """Runs a setup and a check in some process. A crash or a timeout comes back as its verdict."""

    async def __call__(self, variant: Variant, purpose: Purpose, *, fresh: bool = False) -> Verdict:
        """With `fresh`, in a process that has run nothing else."""


@dataclass(frozen=True, slots=True)
class Outcome:
    """How a variation ended."""

    verdict: Verdict
    variant: Variant
    """What gave that verdict."""
    unjudged: tuple[str, ...] = ()
    """The families about which a pass says nothing."""

    @property
    def passed(self) -> bool:
        return self.verdict.status is Status.PASSED

    @property
    def failed(self) -> bool:
        return self.verdict.status.is_bad

    @property
    def refused(self) -> bool:
        return self.verdict.kind == REFUSED


def not_counted(reason: str) -> Verdict:
    """The verdict for a variation that says nothing about the op."""
    return Verdict(Status.SKIPPED, reason, kind=NOT_COUNTED)


@dataclass(slots=True)
class Attempts:
    """Runs variations of one case."""

    execute: Executor
    written: Variant
    trains: bool
    seconds: float
    """The least time that inputs of the written size took, since the first run also starts the worker.

    It only tells a hang from a variation that is slow because it is large.
    """

    async def run(
        self, variation: Variation, *, fresh: bool = False, timeout: float | None = None
    ) -> Outcome:
        """The first of the variation's checks to fail, or else one that passed, if any."""
        try:
            variants = self._variants(variation, timeout)
        except ValueError as error:
            return Outcome(not_counted(str(error)), self.written)
        is_long = any(
            isinstance(each, Resize) and each.size > max(LONG, 8 * each.dimension.size) for each in variation
        )
        outcomes = []
        for variant in variants:
            outcome = Outcome(
                await self._verdict(variant, "vary long" if is_long else "vary", fresh), variant
            )
            if outcome.failed or outcome.refused:
                return outcome
            outcomes.append(outcome)
        # Of two checks, only the second compares the op with and without these families' changes.
        unjudged = () if outcomes[-1].passed else CALL_FAMILIES
        return dataclasses.replace(max(outcomes, key=lambda each: each.passed), unjudged=unjudged)

    def _variants(self, variation: Variation, timeout: float | None) -> list[Variant]:
        varied = applied(self.written, variation)
        setup = dataclasses.replace(varied.setup, timeout=timeout) if timeout else varied.setup
        stress = {
            key: value for each in variation for key, value in each.stress(self.written, variation).items()
        }
        has_layouts = varied.setup != applied(self.written, _without_layouts(variation)).setup
        if not stress and not has_layouts:
            return [Variant(setup, varied.check)]
        compared = Variant(setup, varied.check.with_plain_reference(stress, has_layouts=has_layouts))
        if compared.check.manifest is varied.check.manifest or varied == self.written:
            return [compared]
        return [Variant(setup, varied.check), compared]

    async def _verdict(self, variant: Variant, purpose: Purpose, fresh: bool) -> Verdict:
        clock = time.monotonic()
        verdict = await self.execute(variant, purpose, fresh=fresh)
        if verdict.status is Status.PASSED and _work(variant) >= _work(self.written):
            self.seconds = min(self.seconds, time.monotonic() - clock)
        if isinstance(verdict.finding, Timeout) and self._may_be_slow(variant):
            return not_counted("It was too large to end within the timeout.")
        if verdict.kind == INTERNAL_ERROR:
            # It says nothing about the op, and its kind gets it a note.
            return dataclasses.replace(verdict, status=Status.SKIPPED)
        if not isinstance(verdict.finding, Crash | Timeout):
            return _of_training(verdict) if self.trains else verdict
        if variant.check.manifest.has_reference:
            answer = await self.execute(variant, "reference")
            # A reference that crashes too is an excuse only if it is another op.
            if answer.status is Status.SKIPPED or (answer.status.is_bad and "op" in variant.check.settings):
                return not_counted(answer.headline)
        return verdict

    def _may_be_slow(self, variant: Variant) -> bool:
        growth = _work(variant) / max(_work(self.written), 1)
        return growth > 4 and self.seconds * growth**2 > variant.setup.timeout


def _work(variant: Variant) -> int:
    return entry_count(variant.setup) * (variant.setup.train or Train()).steps


def _without_layouts(variation: Variation) -> Variation:
    return tuple(each for each in variation if each.family != "layouts")


def _of_training(verdict: Verdict) -> Verdict:
    """A training has no reference for its exceptions, and may well diverge on other values."""
    finding = verdict.finding
    is_refusal = isinstance(finding, Raised) and "backward" not in finding.stage
    if verdict.status is Status.PASSED:
        return verdict
    if verdict.status is not Status.FAILED or is_refusal or isinstance(finding, NotFinite):
        return not_counted(verdict.headline)
    return verdict
