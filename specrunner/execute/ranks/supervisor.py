"""Supervises one rank group from the main process: its barriers, its records, and how it ends.

The barrier is here and not in the process group. It cannot be paired with a collective of the op's by
mistake, it knows who is missing whichever rank that is, and no rank's clock runs while the evaluator works.
"""

from __future__ import annotations

import asyncio
import math
from collections.abc import Sequence
from typing import Any, Protocol

from specrunner.core.results import Verdict
from specrunner.core.training import Failure
from specrunner.execute.process.child import ChildDied, crashed, timed_out
from specrunner.execute.process.output import Excerpt
from specrunner.execute.ranks.failures import RankState, explain_failure, stacks
from specrunner.execute.ranks.messages import Assignment, AtBarrier, BarrierRecords, RankFailed, TrainingEnded

_SECONDS_TO_CATCH_UP = 0.01
_SECONDS_FOR_PEERS_TO_RAISE = 0.2
_SECONDS_TO_FIND_THE_CAUSE = 0.8
"""A failed collective is often heard of before the death or the timeout that made it fail."""


class Output(Protocol):
    """A process's stdout or stderr."""

    def take(self) -> str:
        """What was printed since the last call."""


class Member(Protocol):
    """A process of the group: a `Child` on this host, or a stand-in for one on another."""

    @property
    def pid(self) -> int:
        """Its process id on its own host."""

    @property
    def stdout(self) -> Output:
        """What it printed."""

    @property
    def stderr(self) -> Output:
        """What it printed as errors."""

    async def send(self, message: object) -> None:
        """Sends it a message."""

    async def receive(self) -> Any:
        """Its next message. Raises `ChildDied` when there will be no more."""

    async def stack(self) -> str:
        """Where it is now, or was when it crashed, as `faulthandler` prints it."""

    def kill(self) -> None:
        """Ends it."""


class _RanksStopped(Exception):
    pass


class Supervisor:
    """Holds the ranks at each barrier until all are there, and passes their records to the evaluator."""

    def __init__(self, assignment: Assignment, ranks: Sequence[Member], evaluator: Member) -> None:
        assert assignment.setup.parallel is not None
        self._assignment = assignment
        self._parallel = assignment.setup.parallel
        self._ranks = ranks
        self._evaluator = evaluator
        self._inbox: asyncio.Queue[tuple[int, Any]] = asyncio.Queue()
        self._latest: dict[int, Any] = {}
        self._stderr = [""] * len(ranks)
        self._passed = ""
        self._evaluator_is_busy = False

    async def verdicts(self) -> list[Verdict | None]:
        """Follows the training to its end. Call it once each rank has been sent its assignment."""
        listeners = [asyncio.create_task(self._listen(rank)) for rank in range(len(self._ranks))]
        timeout = self._assignment.setup.timeout
        try:
            async with asyncio.timeout(timeout):
                await self._evaluator.send(self._assignment)
                failure = await self._follow()
                await self._send_to_evaluator(TrainingEnded(failure))
                verdicts: list[Verdict | None] = await self._evaluator.receive()
                return verdicts
        except TimeoutError:
            verdict = await self._timed_out(timeout)
        except ChildDied as death:
            verdict = crashed(death.code, await self._evaluator.stack(), "The process of the single run")
        finally:
            for listener in listeners:
                listener.cancel()
        return [verdict] * len(self._assignment.cases)

    def output(self) -> tuple[str, str]:
        """What the members printed, with each line under its writer's name."""
        stdout, stderr = Excerpt(), Excerpt()
        names = [*(f"rank {rank}" for rank in range(len(self._ranks))), "single run"]
        for name, member, earlier in zip(
            names, [*self._ranks, self._evaluator], [*self._stderr, ""], strict=True
        ):
            for excerpt, text in ((stdout, member.stdout.take()), (stderr, earlier + member.stderr.take())):
                excerpt.add("".join(f"[{name}] {line}\n" for line in text.splitlines()).encode())
        return str(stdout), str(stderr)

    async def _listen(self, rank: int) -> None:
        try:
            while True:
                self._inbox.put_nowait((rank, await self._ranks[rank].receive()))
        except ChildDied as death:
            self._inbox.put_nowait((rank, death))

    async def _follow(self) -> Failure | None:
        try:
            while not await self._barrier():
                pass
        except _RanksStopped:
            return explain_failure(await self._states(), self._parallel, self._passed)
        return None

    async def _barrier(self) -> bool:
        """Takes all ranks through one barrier, and returns whether it was the last."""
        arrivals = await self._arrivals()
        if arrivals[0].record is not None:
            # Ranks wait here for a slow evaluator, so that records never pile up.
            await self._wait_for_evaluator()
        senders = {
            digest: rank for rank, each in reversed(list(enumerate(arrivals))) for digest in each.digests
        }
        self._latest, self._passed = {}, arrivals[0].place
        for rank, member in enumerate(self._ranks):
            await member.send([digest for digest in arrivals[rank].digests if senders[digest] == rank])
        tensors: dict[bytes, bytes] = {}
        while len(tensors) < len(senders):
            rank, message = await self._inbox.get()
            if isinstance(message, dict):
                tensors |= message
                continue
            self._latest[rank] = message
            if isinstance(message, ChildDied):
                raise _RanksStopped
        if arrivals[0].record is not None:
            await self._send_to_evaluator(BarrierRecords([each.record or b"" for each in arrivals], tensors))
        return arrivals[0].last

    async def _arrivals(self) -> list[AtBarrier]:
        now = asyncio.get_running_loop().time
        deadline = now() + min(map(self._seconds_to_wait, self._latest.values()), default=math.inf)
        while len(self._latest) < len(self._ranks):
            try:
                async with asyncio.timeout_at(deadline if deadline < math.inf else None):
                    rank, message = await self._inbox.get()
            except TimeoutError:
                # This process may have been the late one, with the ranks' latest still unread.
                await asyncio.sleep(_SECONDS_TO_CATCH_UP)
                if self._inbox.empty():
                    raise _RanksStopped from None
                rank, message = self._inbox.get_nowait()
            self._latest[rank] = message
            deadline = min(deadline, now() + self._seconds_to_wait(message))
        if not all(isinstance(each, AtBarrier) for each in self._latest.values()):
            raise _RanksStopped
        return [self._latest[rank] for rank in range(len(self._ranks))]

    def _seconds_to_wait(self, latest: AtBarrier | RankFailed | ChildDied) -> float:
        """How much longer to wait for the other ranks."""
        if isinstance(latest, AtBarrier):
            return self._parallel.barrier_timeout
        may_be_a_consequence = isinstance(latest, RankFailed) and latest.in_collective
        return _SECONDS_TO_FIND_THE_CAUSE if may_be_a_consequence else _SECONDS_FOR_PEERS_TO_RAISE

    async def _send_to_evaluator(self, message: BarrierRecords | TrainingEnded) -> None:
        await self._wait_for_evaluator()
        self._evaluator_is_busy = True
        await self._evaluator.send(message)

    async def _wait_for_evaluator(self) -> None:
        if self._evaluator_is_busy:
            await self._evaluator.receive()
            self._evaluator_is_busy = False

    async def _states(self) -> list[RankState]:
        async def stack_of(rank: int) -> str:
            latest = self._latest.get(rank)
            if isinstance(latest, AtBarrier | RankFailed):
                return latest.stack if isinstance(latest, RankFailed) else ""
            return await self._ranks[rank].stack()

        dumps = await asyncio.gather(*map(stack_of, range(len(self._ranks))))
        while not self._inbox.empty():
            rank, message = self._inbox.get_nowait()
            # A collective's own timeout may have run out just now.
            if isinstance(message, RankFailed | ChildDied):
                self._latest[rank] = message
                dumps[rank] = message.stack if isinstance(message, RankFailed) else dumps[rank]
        self._stderr = [
            text + member.stderr.take() for text, member in zip(self._stderr, self._ranks, strict=True)
        ]
        return [
            RankState(self._latest.get(rank), dump, self._stderr[rank]) for rank, dump in enumerate(dumps)
        ]

    async def _timed_out(self, seconds: float) -> Verdict:
        states = await self._states()
        if stuck := [rank for rank, each in enumerate(states) if each.latest is None]:
            verdict = timed_out(seconds, states[stuck[0]].stack, f"Rank {stuck[0]}")
        else:
            verdict = timed_out(seconds, await self._evaluator.stack(), "The single run")
        return verdict.with_details(*stacks(states, but=stuck[:1]))
