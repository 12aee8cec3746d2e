"""The engine of rank 0 under torchrun: rank groups run one by one across its hosts, and then all else here.

Each of torchrun's processes only forks a fresh rank for each job, so a rank that crashes does not make the
agent end the run. Rank 0 plans, supervises and reports. The others follow its commands, which travel through
queues in torchrun's store.
"""

from __future__ import annotations

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from specrunner.core.cases import Job
from specrunner.core.findings import Finding
from specrunner.core.results import Result, verdict_of
from specrunner.core.setups import Setup
from specrunner.execute.cores import usable_cores
from specrunner.execute.engines.local import LocalEngine
from specrunner.execute.engines.torchrun_follower import (
    Command,
    ContactLost,
    HostInfo,
    RankRefused,
    RankStarted,
    RankUpdate,
    Shutdown,
    Stack,
    StartRank,
    StoreChannel,
    host_info,
    unmet_here,
)
from specrunner.execute.hunts import run_on_ranks
from specrunner.execute.interface import Engine, EngineFailed, EngineOptions, first_cause
from specrunner.execute.process.child import ChildDied
from specrunner.execute.process.output import Excerpt
from specrunner.execute.process.servers import CannotStart, DeviceUnusable
from specrunner.execute.ranks.groups import (
    EVALUATOR_ENTRY,
    RANK_ENTRY,
    Group,
    Unmet,
    fresh_children,
)
from specrunner.execute.ranks.launch import Launch
from specrunner.execute.ranks.messages import Rendezvous
from specrunner.execute.tasks import ResultCollector, Task, is_rank_group

_SHUTDOWN_SECONDS = 2
_SECONDS_FOR_A_STACK = 1


@dataclass(frozen=True)
class RankUnreachable(Finding):
    """Rank 0 lost contact with another of torchrun's processes, or with the store, during a case."""

    kind = "ContactLost"
    is_error = True
    reason: str

    def headline(self) -> str:
        return self.reason

    def details(self) -> Iterator[str]:
        yield "Its host, its process or the link to it is down."


class TorchrunEngine(Engine):
    """Runs rank groups on torchrun's processes. It serves one run, since they leave after the last group."""

    def __init__(self, options: EngineOptions, launch: Launch) -> None:
        self._local = LocalEngine(options)
        self._launch = launch
        self._followers = range(1, launch.world_size)
        self._channel: StoreChannel | None = None
        self._hosts: dict[int, HostInfo] = {}
        self._groups = itertools.count()
        self._group = -1
        self._remote: dict[int, _RemoteRank] = {}
        self._is_shut_down = False

    @property
    def properties(self) -> Mapping[str, str]:
        hosts = {each.node: each.host for _, each in sorted(self._hosts.items())}
        ranks = {"torchrun": f"{self._launch.world_size} ranks on {', '.join(hosts.values())}"}
        return {**self._local.properties, **(ranks if hosts else {})}

    @property
    def warnings(self) -> Sequence[str]:
        devices = [f"On {each.host}: {text}" for each in self._hosts.values() for text in each.warnings]
        devices += [f"On {self._hosts[0].host}: {text}" for text in self._local.warnings if self._hosts]
        return list(dict.fromkeys([*self._other_versions(), *devices]))

    async def run(self, jobs: Sequence[Job], report: Callable[[Result], None]) -> None:
        await self._gather_hosts()
        for job in jobs:
            if is_rank_group(job.setup):
                await self._run_group(job, report)
        await self._shut_down_followers()
        await self._local.run([job for job in jobs if not is_rank_group(job.setup)], report)

    async def close(self) -> None:
        try:
            with contextlib.suppress(EngineFailed):
                await self._shut_down_followers()
        finally:
            await self._local.close()

    async def _connected(self) -> StoreChannel:
        self._channel = self._channel or await StoreChannel.open(self._local.servers, self._launch)
        return self._channel

    async def _gather_hosts(self) -> None:
        channel = await self._connected()
        self._hosts[0] = await host_info(self._local, self._launch)
        while len(self._hosts) < self._launch.world_size:
            rank, self._hosts[rank] = await channel.receive()

    async def _shut_down_followers(self) -> None:
        """Followers that are told leave with status 0, and so their agents let rank 0 finish."""
        if self._is_shut_down or not self._followers:
            return
        self._is_shut_down = True
        if self._channel is None:
            await self._gather_hosts()
        channel, staying = await self._connected(), set(self._followers)
        for rank in self._followers:
            channel.send(rank, Shutdown())
        with contextlib.suppress(TimeoutError, ContactLost):
            async with asyncio.timeout(_SHUTDOWN_SECONDS):
                while staying:
                    rank, message = await channel.receive()
                    if isinstance(message, Shutdown):
                        staying.discard(rank)
        channel.close()

    async def _run_group(self, job: Job, report: Callable[[Result], None]) -> None:
        waiting = {case.info.order: case for case in job.cases}

        def report_once(result: Result) -> None:
            del waiting[result.case.order]
            report(result)

        try:
            async with asyncio.TaskGroup() as tasks:
                listener = tasks.create_task(self._listen())
                await run_on_ranks(self._fresh_group, ResultCollector(report_once), job)
                listener.cancel()
        except ExceptionGroup as errors:
            cause = first_cause(errors)
            for case in waiting.values() if isinstance(cause, ContactLost) else ():
                report(Result(case.info, verdict_of(RankUnreachable(str(cause)))))
            raise cause from None

    async def _listen(self) -> None:
        channel = await self._connected()
        while True:
            rank, update = await channel.receive()
            if isinstance(update, RankUpdate) and update.group == self._group:
                self._remote[rank].take(update)

    @contextlib.asynccontextmanager
    async def _fresh_group(self, task: Task) -> AsyncIterator[Group]:
        setup, launch, channel = task.setup, self._launch, await self._connected()
        if reason := self._reason_to_skip(setup):
            raise Unmet(reason)
        if refusal := await unmet_here(self._local, setup):
            raise _error_for(setup, refusal, refusal.reason)
        self._group = next(self._groups)
        self._remote = remote = {rank: _RemoteRank(channel, rank) for rank in self._followers}
        for rank in remote:
            channel.send(rank, StartRank(self._group, setup, str(Path.cwd())))
        devices = [launch.device_for(setup, list(self._local.accelerators))]
        roles = [(RANK_ENTRY, devices[0]), (EVALUATOR_ENTRY, devices[0])]
        try:
            async with fresh_children(self._local.servers, setup, roles) as (first, evaluator):
                devices += [await self._device_of(rank, setup) for rank in remote]
                nodes = [self._hosts[rank].node for rank in range(launch.world_size)]
                used = {self._hosts[rank].identity_of(device) for rank, device in enumerate(devices)}
                own_gpus = len(used) == len(devices)
                rendezvous = Rendezvous(
                    f"{launch.prefix}/{self._group}", launch.address, len(set(nodes)) == 1
                )
                threads = max(1, usable_cores() // nodes.count(launch.node))
                yield Group([first, *remote.values()], evaluator, devices, own_gpus, rendezvous, threads)
        finally:
            for each in remote.values():
                each.kill()

    async def _device_of(self, rank: int, setup: Setup) -> str:
        answer = await self._remote[rank].started()
        if isinstance(answer, RankRefused):
            where = f"On rank {rank} ({self._hosts[rank].host})"
            raise _error_for(setup, answer, f"{where}: {answer.reason}")
        return answer.device

    def _reason_to_skip(self, setup: Setup) -> str | None:
        assert setup.parallel is not None
        if (wanted := setup.parallel.world_size) != self._launch.world_size:
            return f"Needs a world size of {wanted}, and torchrun's is {self._launch.world_size}."
        if setup.parallel.fault:
            return "A `fault` is not injected into the ranks of torchrun. Run this test without torchrun."
        gpus = {each.identity_of(name) for each in self._hosts.values() for name in each.accelerators}
        if setup.requires.gpus > len(gpus):
            return f"Needs {setup.requires.gpus} GPUs ({len(gpus)} available on torchrun's hosts)."
        return None

    def _other_versions(self) -> Iterator[str]:
        for each in self._hosts.values():
            for package, version in each.versions.items():
                if version != (ours := self._hosts[0].versions.get(package)):
                    yield f"{each.host} has {package} {version}, and rank 0's host has {ours}."


def _error_for(setup: Setup, refusal: RankRefused, message: str) -> Exception:
    if refusal.is_skip:
        return Unmet(message)
    return CannotStart(message) if setup.device == "cpu" else DeviceUnusable(message)


class _RemoteOutput:
    def __init__(self) -> None:
        self.excerpt = Excerpt()

    def take(self) -> str:
        text, self.excerpt = str(self.excerpt), Excerpt()
        return text


class _RemoteRank:
    """Rank 0's handle on a rank that a follower has forked."""

    def __init__(self, channel: StoreChannel, rank: int) -> None:
        self.pid = 0
        self.stdout, self.stderr = _RemoteOutput(), _RemoteOutput()
        self._channel = channel
        self._rank = rank
        self._inbox: asyncio.Queue[Any] = asyncio.Queue()
        self._stacks: asyncio.Queue[str] = asyncio.Queue()

    def take(self, update: RankUpdate) -> None:
        self.stdout.excerpt.add(update.stdout.encode())
        self.stderr.excerpt.add(update.stderr.encode())
        if isinstance(update.message, Stack):
            self._stacks.put_nowait(update.message.dump)
        else:
            self._inbox.put_nowait(update.message)

    async def started(self) -> RankStarted | RankRefused:
        answer: RankStarted | RankRefused = await self._inbox.get()
        self.pid = answer.pid if isinstance(answer, RankStarted) else 0
        return answer

    async def send(self, message: object) -> None:
        self._channel.send(self._rank, Command("send", message))

    async def receive(self) -> Any:
        if isinstance(message := await self._inbox.get(), ChildDied):
            raise message
        return message

    async def stack(self) -> str:
        """Nothing, when the host does not answer."""
        self._channel.send(self._rank, Command("stack"))
        try:
            return await asyncio.wait_for(self._stacks.get(), _SECONDS_FOR_A_STACK)
        except TimeoutError:
            return ""

    def kill(self) -> None:
        self._channel.send(self._rank, Command("kill"))
