"""What both a training's processes and their supervisor know about it."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from specrunner.core.cases import Case
from specrunner.core.results import Status, Verdict, on_draw
from specrunner.core.wording import joined_with

BARRIER_TIMEOUT = "BarrierTimeout"


@dataclass(frozen=True, slots=True)
class Failure:
    """Why a training stopped."""

    verdict: Verdict
    type_names: tuple[str, ...] = ()
    """The exception's class and its bases. It is empty for a crash, say, which `raises` must not accept."""
    message: str = ""


def ranks_named(ranks: Sequence[int]) -> str:
    """Such as `rank 1 and rank 3`."""
    if len(ranks) > 3:
        return f"ranks {', '.join(map(str, ranks))}"
    return joined_with("and", (f"rank {rank}" for rank in ranks))


def resumed_world_size(case: Case) -> int | None:
    """For a `checkpoint` that asks for it, the size of a second group that resumes from the first's files."""
    return case.check.settings.get("world_size") if case.check.name == "checkpoint" else None


def checkpoint_folder(cases: Iterable[Case]) -> AbstractContextManager[str]:
    """A temporary folder if one of the cases writes a checkpoint to files, and else an empty name."""
    settings = (case.check.settings for case in cases if case.check.name == "checkpoint")
    if any(each.keys() & {"save", "world_size"} for each in settings):
        return tempfile.TemporaryDirectory(prefix="specrunner-checkpoint-", ignore_cleanup_errors=True)
    return nullcontext("")


class Draws:
    """Which of the cases that share a training must still train, and on which draw of `repeat`."""

    def __init__(self, cases: int, repeat: int) -> None:
        self._repeat = repeat
        self._next = dict.fromkeys(range(cases), 0)
        self._verdicts: dict[int, Verdict] = {}

    def __iter__(self) -> Iterator[tuple[int, list[int]]]:
        """A draw and the positions of its cases. Each must be answered with `settle`."""
        while self._next:
            draw = min(self._next.values())
            yield draw, [case for case, own in self._next.items() if own == draw]

    def settle(self, cases: Sequence[int], verdicts: Sequence[Verdict | None]) -> None:
        """Takes the verdicts of one draw. A case with `None` was never judged, and gets that draw again."""
        for case, verdict in zip(cases, verdicts, strict=True):
            if verdict is None:
                continue
            self._next[case] += 1
            verdict = on_draw(verdict, self._next[case], self._repeat)
            if verdict.status is not Status.PASSED or self._next[case] == self._repeat:
                self._verdicts[case] = verdict
                del self._next[case]

    @property
    def verdicts(self) -> list[Verdict]:
        """Each case's last verdict, in the order of the cases."""
        return [self._verdicts[case] for case in sorted(self._verdicts)]
