"""Shrinks a failing variation to the smallest and plainest one that fails in the same way."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from specrunner.core.findings import Crash, Timeout
from specrunner.hunt.attempts import Attempts, Outcome
from specrunner.hunt.calls import NAN_IN_EMPTY, ZEROS_IN_EMPTY
from specrunner.hunt.changes import Change, Variation, joined
from specrunner.hunt.sizes import Dimension, Resize

_ATTEMPTS = 150
_ATTEMPTS_IN_FRESH_WORKERS = 40
_ATTEMPTS_AT_A_HANG = 6


@dataclass
class Shrinker:
    """Holds the simplest failing variation so far."""

    attempts: Attempts
    variation: Variation
    outcome: Outcome
    isolated: bool = False
    """The failure depends on earlier calls, so each attempt needs a fresh worker."""
    _needed: Variation = ()
    _known: dict[Variation, Outcome] = field(default_factory=dict)

    async def shrink(self, dimensions: Sequence[Dimension]) -> None:
        """Drops the changes that the failure can do without, and makes the rest mild.

        Then it shrinks all sizes.
        """
        # Sizes are dropped last, since some are only there to keep a long axis cheap.
        await self._drop(each for each in self.variation if not isinstance(each, Resize))
        await self._simplify(sorted(self.variation, key=lambda each: getattr(each, "size", 0)))
        await self._drop(self.variation)
        await self._simplify(self.variation)
        await self._drop(self.variation)
        self._needed = self.variation
        changed = {each.target for each in self.variation}
        await self._simplify(Resize(each, each.size) for each in dimensions if each.axes not in changed)

    def conditions(self) -> str:
        """What the failure needs, in words."""
        if not (needed := self._needed):
            return "Fails when the written inputs are run again."
        words = [each.words for each in needed]
        sentence = f"Fails when {(', and ' if len(words) == 2 else '; and ').join(words)}."
        without = [self._known.get(tuple(other for other in needed if other != each)) for each in needed]
        if len(needed) == 1 or not all(each and each.passed for each in without):
            return sentence
        return f"{sentence} {'Either alone passes.' if len(needed) == 2 else 'It needs all of these.'}"

    async def _drop(self, changes: Iterable[Change]) -> None:
        for change in list(changes):
            if change == NAN_IN_EMPTY:
                # Left to chance, `torch.empty` may well hand out the NaN of the last attempt.
                await self._take_if_failing(joined(self.variation, [ZEROS_IN_EMPTY]))
                change = ZEROS_IN_EMPTY
            if change in self.variation:
                await self._take_if_failing(tuple(each for each in self.variation if each != change))

    async def _simplify(self, changes: Iterable[Change]) -> None:
        for change in list(changes):
            uncounted = 0
            for simpler in change.simpler():
                outcome = await self._take_if_failing(joined(self.variation, [simpler]))
                uncounted = uncounted + 1 if outcome and not (outcome.passed or outcome.refused) else 0
                if outcome is self.outcome or uncounted > 4:
                    break

    async def _take_if_failing(self, variation: Variation) -> Outcome | None:
        """`None` once the attempts are used up."""
        finding, timeout = self.outcome.verdict.finding, None
        limit = _ATTEMPTS_IN_FRESH_WORKERS if self.isolated or isinstance(finding, Crash) else _ATTEMPTS
        if isinstance(finding, Timeout):
            limit, timeout = _ATTEMPTS_AT_A_HANG, min(finding.seconds, max(3, 10 * self.attempts.seconds))
        if variation not in self._known:
            if len(self._known) >= limit:
                return None
            self._known[variation] = await self.attempts.run(variation, fresh=self.isolated, timeout=timeout)
        outcome = self._known[variation]
        if outcome.failed and outcome.verdict.kind == self.outcome.verdict.kind:
            self.variation, self.outcome = variation, outcome
        return outcome
