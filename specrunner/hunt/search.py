"""One case's hunt, from its written inputs to its verdict."""

from __future__ import annotations

import dataclasses
import itertools
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any

from specrunner.core.cases import Case, trains
from specrunner.core.findings import Raised
from specrunner.core.hunts import FAMILIES, FoundByHunt, Hunt, Variant
from specrunner.core.results import INTERNAL_ERROR, Status, Verdict, verdict_of
from specrunner.core.setups import Setup
from specrunner.core.wording import abridged, counted
from specrunner.hunt.attempts import Attempts, Executor, Outcome
from specrunner.hunt.calls import NAN_IN_EMPTY, EarlierCall
from specrunner.hunt.changes import Variation, joined
from specrunner.hunt.shrinking import Shrinker
from specrunner.hunt.sizes import Resize
from specrunner.hunt.variations import Variations
from specrunner.spec.spelling import spelled_test

_EARLIER_CALLS_TRIED = 6


async def hunt(setup: Setup, case: Case, execute: Executor) -> Verdict:
    """Runs the written inputs and then, if they pass, the variations, until one fails."""
    assert case.hunt
    clock = time.monotonic()
    verdict = await execute(Variant(setup, case.check), "check")
    if verdict.status is not Status.PASSED:
        return verdict
    written = Variant(dataclasses.replace(setup, repeat=1), case.check)
    attempts = Attempts(execute, written, trains(setup, case), (time.monotonic() - clock) / setup.repeat)
    return await _Search(attempts, case.hunt, case.info.test).verdict(verdict)


class _Search:
    def __init__(self, attempts: Attempts, settings: Hunt, test_name: str) -> None:
        self.attempts, self.test_name = attempts, test_name
        self.trials = settings.count(trains=attempts.trains)
        self.variations = Variations(attempts.written, settings, trains=attempts.trains)
        self.history: list[Variation] = []
        self.passes = 0
        self.by_family: Counter[str] = Counter()
        self.refusals: list[tuple[Variation, str]] = []
        self.reasons: Counter[str] = Counter()
        self.own_bugs: list[str] = []

    async def verdict(self, written: Verdict) -> Verdict:
        has_clipped = False
        for variation in itertools.islice(self.variations, self.trials):
            outcome = await self.attempts.run(variation)
            self.history.append(variation)
            if outcome.failed:
                return await self._failure(variation, outcome)
            self.variations.note(counted=outcome.passed, refused=outcome.refused)
            if outcome.passed:
                self.passes += 1
                self.by_family.update({change.family for change in variation} - set(outcome.unjudged))
                has_clipped |= outcome.verdict.data.get("clipping_fired", True)
            elif outcome.refused:
                self.refusals.append((variation, outcome.verdict.headline))
            elif outcome.verdict.kind == INTERNAL_ERROR:
                self.own_bugs.append(outcome.verdict.headline)
            else:
                self.reasons[outcome.verdict.headline] += 1
        notes = [note for note in written.notes if not (has_clipped and note.startswith("Clipping"))]
        families = ", ".join(f"{name} {self.by_family[name]}" for name in FAMILIES if self.by_family[name])
        summary = f"The hunt found nothing in {counted(self.passes, 'variation')}" + f" ({families})" * bool(
            families
        )
        return dataclasses.replace(
            written,
            headline=f"{written.headline} {summary}.".strip(),
            notes=(*notes, *self._notes()),
            data={**written.data, "hunt": self._data()},
        )

    def _notes(self) -> Iterator[str]:
        tried = len(self.history)
        if not tried:
            yield "NOTHING WAS HUNTED: the test has nothing that these families can vary."
        elif self.passes < max(min(5, tried / 2), tried / 10):
            reason = f" Most often: {self.reasons.most_common(1)[0][0]}" if self.reasons else ""
            yield f"HARDLY ANYTHING WAS HUNTED: only {self.passes} of {tried} variations counted.{reason}"
        if self.own_bugs:
            yield f"{counted(len(self.own_bugs), 'variation')} could not be judged. {self.own_bugs[0]}"
        for message, variations in itertools.islice(self._by_message().items(), 3):
            example = " and ".join(each.words for each in min(variations, key=len) if each.family != "memory")
            when = f", as when {example}" if example else ""
            yield f"The op refuses {counted(len(variations), 'variation')}{when}: {message}"

    def _by_message(self) -> dict[str, list[Variation]]:
        """Messages that differ only in their numbers count as one."""
        first: dict[str, str] = {}
        grouped: dict[str, list[Variation]] = {}
        for variation, message in self.refusals:
            words = "".join(each for each in message if each.isalpha())
            grouped.setdefault(first.setdefault(words, abridged(message, 400)), []).append(variation)
        return grouped

    def _data(self) -> dict[str, Any]:
        refused = {message: len(each) for message, each in self._by_message().items()}
        return {
            "tried": len(self.history),
            "passed": self.passes,
            "counted": dict(self.by_family),
            "refused": refused,
        }

    async def _failure(self, variation: Variation, outcome: Outcome) -> Verdict:
        shrinker, notes = await self._shrunk(variation, outcome, isolated=False), []
        if not (confirmed := await self._confirmed(shrinker.variation)):
            # The worker's past plays a part. Find which, and shrink again without it.
            for candidate in self._with_its_past(variation):
                if confirmed := await self._confirmed(candidate):
                    shrinker = await self._shrunk(candidate, confirmed, isolated=True)
                    confirmed = shrinker.outcome
                    break
            else:
                notes = [
                    "It did not fail again in a fresh process, so the test above may pass. "
                    "The failure depends on "
                    "chance, or on something that earlier calls left behind."
                ]
        final = confirmed or shrinker.outcome
        test = spelled_test(f"{self.test_name}, found by a hunt", final.variant.setup, final.variant.check)
        found, conditions = final.verdict, shrinker.conditions()
        details = (*found.details, *_advice_on_limits(found))
        finding = FoundByHunt(final.variant, conditions, found.headline, details, test)
        data = {**found.data, "hunt": self._data() | {"conditions": conditions, "test": test}}
        verdict = verdict_of(finding, kind=found.kind, notes=(*found.notes, *notes), data=data)
        return dataclasses.replace(verdict, status=found.status)

    async def _shrunk(self, variation: Variation, outcome: Outcome, *, isolated: bool) -> Shrinker:
        shrinker = Shrinker(self.attempts, variation, outcome, isolated)
        await shrinker.shrink(self.variations.free_dimensions)
        return shrinker

    async def _confirmed(self, variation: Variation) -> Outcome | None:
        outcome = await self.attempts.run(variation, fresh=True)
        return outcome if outcome.failed else None

    def _with_its_past(self, variation: Variation) -> Iterator[Variation]:
        """The variation, and then with what may have made it fail: old memory, or an earlier call's sizes."""
        yield variation
        if self.attempts.trains:
            return
        yield joined(variation, [NAN_IN_EMPTY])
        as_written = [
            Resize(each.dimension, each.dimension.size) for each in variation if isinstance(each, Resize)
        ]
        earlier = [[each for each in old if isinstance(each, Resize)] for old in reversed(self.history[:-1])]
        sizes = dict.fromkeys(joined(as_written, each) for each in ([], *earlier))
        for resizes in itertools.islice(sizes, _EARLIER_CALLS_TRIED):
            yield joined(
                variation, [EarlierCall(tuple(each for each in resizes if isinstance(each, Resize)))]
            )


def _advice_on_limits(verdict: Verdict) -> Iterator[str]:
    if isinstance(verdict.finding, Raised) and verdict.finding.stage == "forward":
        yield "If the op is meant to refuse such inputs, list its message: `hunt: {refuses: [WORDS]}`."
