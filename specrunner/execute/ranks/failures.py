"""Explains why a rank group stopped: the first cause, and never the failures of peers that followed."""

from __future__ import annotations

import dataclasses
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from specrunner.core.findings import Finding
from specrunner.core.modes import Parallel
from specrunner.core.results import Status, Verdict, verdict_of
from specrunner.core.training import BARRIER_TIMEOUT, Failure, ranks_named
from specrunner.execute.process.child import ChildDied, crashed, stack_details
from specrunner.execute.ranks.messages import AtBarrier, RankFailed

_TIMEOUT = re.compile(r"timed? ?out", re.IGNORECASE)
_GLOO_MISMATCH = "gloo::EnforceNotMet"
_NCCL_TIMEOUT = "Watchdog caught collective operation timeout"
_IN_A_COLLECTIVE = re.compile(r'  File ".*/torch/(distributed/|nn/parallel/distributed\.py)')
_IN_BACKWARD = re.compile(r'  File ".*/torch/autograd/graph\.py", line \d+ in _engine_run_backward')
_CALLING_A_MODULE = re.compile(r'  File ".*/torch/nn/modules/module\.py", line \d+ in \w*_call_impl\n?')
_SAME_ORDER = "Every rank must enter the same collectives in the same order. Look for one inside an `if`."


@dataclass(frozen=True)
class Stall(Finding):
    """The ranks stopped making progress together, though none of them raised or crashed by itself."""

    kind = BARRIER_TIMEOUT
    is_error = True
    cause: Literal["late", "skipped", "unfinished", "mismatch"]
    """What `ranks` did: came late, skipped a collective, never finished one, or were in different ones."""
    ranks: tuple[int, ...]
    seconds: float
    barrier: str = ""
    """The barrier that some rank did reach, such as `before step 2`."""
    waiting: tuple[int, ...] = ()
    """The ranks inside the collective that was skipped."""

    def headline(self) -> str:
        ranks, within = ranks_named(self.ranks), f"within {self.seconds:g} s"
        if self.cause == "mismatch":
            return f"The ranks are in different collectives, which gloo found on {ranks}."
        if self.cause == "skipped":
            return (
                f"{self.kind}: {ranks} skipped a collective that {ranks_named(self.waiting)} entered, "
                f"and reached the barrier {self.barrier} alone."
            )
        if self.cause == "unfinished":
            return f"{self.kind}: {ranks} did not finish a collective {within}."
        if self.barrier:
            return f"{self.kind}: {ranks} did not reach the barrier {self.barrier} {within}."
        return f"{self.kind}: {ranks} did not join a collective that the others were in {within}."


@dataclass(frozen=True, slots=True)
class RankState:
    """What is known of one rank when its group has stopped."""

    latest: AtBarrier | RankFailed | ChildDied | None
    """What the rank has said since the last barrier."""
    stack: str
    stderr: str


def explain_failure(ranks: Sequence[RankState], parallel: Parallel, passed: str) -> Failure:
    """Finds why the ranks stopped. `passed` is the last barrier that all of them got through."""
    since = f"The last barrier that all ranks passed is the one {passed}." if passed else ""
    ranks = [_as_waiting(each) if _NCCL_TIMEOUT in each.stderr else each for each in ranks]
    dead = {rank: each.latest for rank, each in enumerate(ranks) if isinstance(each.latest, ChildDied)}
    raised = {rank: each.latest for rank, each in enumerate(ranks) if isinstance(each.latest, RankFailed)}
    own = [rank for rank, latest in raised.items() if not latest.in_collective]
    if len(raised) == len(ranks) and not any(
        _TIMEOUT.search(each.failure.message) for each in raised.values()
    ):
        # Nobody is missing and nobody waited in vain, so the backend's own words are the cause.
        own = own or list(raised)
    if crashes := [rank for rank in dead if _GLOO_MISMATCH not in ranks[rank].stderr]:
        rank = crashes[0]
        verdict = crashed(dead[rank].code, ranks[rank].stack, f"Rank {rank}")
        return Failure(
            verdict.with_details(_fault(parallel, [rank], "crash"), since, *stacks(ranks, but=[rank]))
        )
    if own:
        failure = raised[own[0]].failure
        alike = [rank for rank in own[1:] if _signature(raised[rank].failure) == _signature(failure)]
        if failure.verdict.status is not Status.FAILED:
            where = f"It happened on {ranks_named(own)}." if own[0] else ""
            return dataclasses.replace(failure, verdict=failure.verdict.with_details(where))
        also = f"The same happened on {ranks_named(alike)}." if alike else ""
        verdict = failure.verdict.with_details(also, *stacks(ranks, but=[own[0], *alike]))
        return dataclasses.replace(failure, verdict=verdict)
    if dead:
        stall = Stall("mismatch", tuple(dead), parallel.barrier_timeout)
        return _barrier_timeout(stall, _SAME_ORDER, since, *stacks(ranks))
    return _explain_stall(ranks, raised, parallel, since)


def _as_waiting(rank: RankState) -> RankState:
    """NCCL raises nothing when a collective times out. Its watchdog reports that, and ends the process."""
    if isinstance(rank.latest, RankFailed):
        return rank
    message = next(
        line[line.index(_NCCL_TIMEOUT) :] for line in rank.stderr.splitlines() if _NCCL_TIMEOUT in line
    )
    failure = Failure(Verdict(Status.ERROR, message), (), message)
    return dataclasses.replace(rank, latest=RankFailed(failure, rank.stack, in_collective=True))


def stacks(ranks: Sequence[RankState], but: Sequence[int] = ()) -> list[str]:
    """A paragraph for each set of ranks that are in the same place."""
    places: dict[str, list[int]] = defaultdict(list)
    for rank, each in enumerate(ranks):
        if rank in but:
            continue
        if isinstance(each.latest, AtBarrier):
            places[f": at the barrier {each.latest.place}."].append(rank)
        else:
            paragraphs = stack_details("", _CALLING_A_MODULE.sub("", each.stack))
            places[next(iter(paragraphs), ": left no stack.")].append(rank)
    return [ranks_named(numbers).capitalize() + place for place, numbers in places.items()]


def _explain_stall(
    ranks: Sequence[RankState], raised: Mapping[int, RankFailed], parallel: Parallel, since: str
) -> Failure:
    seconds = parallel.barrier_timeout
    arrived = {
        rank: each.latest.place for rank, each in enumerate(ranks) if isinstance(each.latest, AtBarrier)
    }
    barrier = next(iter(arrived.values()), "")
    silent = [rank for rank, each in enumerate(ranks) if each.latest is None]
    busy = [rank for rank in silent if not _IN_A_COLLECTIVE.match(_innermost(ranks[rank].stack))]
    # A backward that is in no Python code most often waits for the other ranks' gradients.
    late = [rank for rank in busy if not _IN_BACKWARD.match(_innermost(ranks[rank].stack))]
    if late := late or (busy if len(busy) == len(silent) and not (arrived and raised) else []):
        advice = _fault(parallel, late, "hang", "delay") or (
            "If it is only slow, raise `barrier_timeout`. If it waits for gradients, a peer ran no backward."
        )
        return _barrier_timeout(Stall("late", tuple(late), seconds, barrier), advice, since, *stacks(ranks))
    waiting = tuple(rank for rank in range(len(ranks)) if rank not in arrived)
    if arrived:
        stall = Stall("skipped", tuple(arrived), seconds, barrier, waiting)
    else:
        stall = Stall("unfinished", waiting, seconds)
    said = [
        f"{ranks_named([rank]).capitalize()}: {latest.failure.message}" for rank, latest in raised.items()
    ]
    return _barrier_timeout(stall, _SAME_ORDER, since, *stacks(ranks), *said[:1])


def _barrier_timeout(stall: Stall, *details: str) -> Failure:
    verdict = verdict_of(stall, *filter(None, details))
    return Failure(verdict, (BARRIER_TIMEOUT, "Exception"), stall.headline())


def _fault(parallel: Parallel, ranks: Sequence[int], *actions: str) -> str:
    fault = parallel.fault
    if fault and fault.rank in ranks and fault.action in actions:
        return f"The test's `fault` makes rank {fault.rank} {fault.action} at step {fault.step}."
    return ""


def _signature(failure: Failure) -> tuple[str, ...]:
    return (*failure.type_names, failure.message.partition("\n")[0])


def _innermost(dump: str) -> str:
    """The innermost frame of the main thread, which is printed last."""
    lines = dump.strip("\n").rpartition("\n\n")[2].splitlines()
    return next((line for line in lines if line.startswith("  File ")), "")
