"""The `steps` family: longer trainings, and a resume from other steps."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from specrunner.core.hunts import Variant
from specrunner.core.setups import Train
from specrunner.hunt.changes import Change, Variation
from specrunner.hunt.described import entry_count
from specrunner.spec.schema import definition

_RESUME = "after_step"
_MOST_ENTRIES_FOR_LONG_RUNS = 2**14
_SMALLEST_FIRST = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 25, 30, 40, 50, 70)


@dataclass(frozen=True)
class Steps(Change):
    """Trains for another number of steps."""

    count: int
    written: int

    @property
    def family(self) -> str:
        return "steps"

    @property
    def target(self) -> Hashable:
        return "steps"

    @property
    def words(self) -> str:
        return f"it trains for {self.count} steps, not {self.written}"

    def applied(self, written: Variant, current: Variant) -> Variant:
        train = dataclasses.replace(current.setup.train or Train(), steps=self.count)
        return dataclasses.replace(current, setup=dataclasses.replace(current.setup, train=train))

    def simpler(self) -> Iterator[Change]:
        return (Steps(count, self.written) for count in _SMALLEST_FIRST if self.written < count < self.count)


@dataclass(frozen=True)
class Resume(Change):
    """Saves and loads after another step."""

    step: int

    @property
    def family(self) -> str:
        return "steps"

    @property
    def target(self) -> Hashable:
        return _RESUME

    @property
    def words(self) -> str:
        return f"it resumes after step {self.step}"

    def applied(self, written: Variant, current: Variant) -> Variant:
        check = dataclasses.replace(current.check, settings={**current.check.settings, _RESUME: self.step})
        return dataclasses.replace(current, check=check)

    def simpler(self) -> Iterator[Change]:
        return (Resume(step) for step in _SMALLEST_FIRST if step < self.step)


def step_variations(written: Variant) -> list[Variation]:
    """Runs of up to 100 steps, or 30 for a large batch. A check that resumes does so early and late too."""
    steps = (written.setup.train or Train()).steps
    counts = [12, 30, *[100] * (entry_count(written.setup) <= _MOST_ENTRIES_FOR_LONG_RUNS)]
    longer = [Steps(count, steps) for count in counts if count > steps]
    found: list[Variation] = [(each,) for each in longer]
    settings = definition("checkSettings")["properties"].get(written.check.name, {}).get("properties", {})
    if _RESUME in settings and not written.check.plugin:
        found += [(Resume(step),) for step in dict.fromkeys((1, steps - 1)) if 0 < step < steps]
        found += [(each, Resume(step)) for each in longer[:2] for step in (1, 3, each.count - 5)]
    return found
