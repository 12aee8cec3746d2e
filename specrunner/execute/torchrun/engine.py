"""Rank 0's engine: rank groups run one by one on all of torchrun's ranks, and then all else runs here."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from pathlib import Path

from specrunner.core.cases import Job
from specrunner.core.modes import RANK_PROCESS_MODES
from specrunner.core.results import Result, Status, Verdict
from specrunner.core.setups import Setup
from specrunner.execute.engine import EngineFailed, first_cause
from specrunner.execute.ledger import Ledger
from specrunner.execute.local import LocalEngine
from specrunner.execute.messages import Task
from specrunner.execute.options import EngineOptions, usable_cores
from specrunner.execute.rank_groups import RANK_ENTRY, REFEREE_ENTRY, Group, Unmet, fresh_children, run_on
from specrunner.execute.rank_messages import Rendezvous
from specrunner.execute.servers import CannotStart
from specrunner.execute.torchrun.follower import hello, unmet_here
from specrunner.execute.torchrun.launch import Launch
from specrunner.execute.torchrun.messages import Begin, Goodbye, Hello, News, Refused
from specrunner.execute.torchrun.post import ContactLost, Post
from specrunner.execute.torchrun.remote_rank import RemoteRank

_SECONDS_TO_SAY_GOODBYE = 2


class TorchrunEngine:
    """It serves one run, since the other ranks leave after its last rank group."""

    def __init__(self, options: EngineOptions, launch: Launch) -> None:
        self._local = LocalEngine(options)
        self._launch = launch
        self._followers = range(1, launch.world_size)
        self._post: Post | None = None
        self._hellos: dict[int, Hello] = {}
        self._groups = itertools.count()
        self._group = -1
        self._remote: dict[int, RemoteRank] = {}
        self._dismissed = False

    @property
    def properties(self) -> Mapping[str, str]:
        hosts = {each.node: each.host for _, each in sorted(self._hellos.items())}
        ranks = {"torchrun": f"{self._launch.world_size} ranks on {', '.join(hosts.values())}"}
        return {**self._local.properties, **(ranks if hosts else {})}

    @property
    def warnings(self) -> Sequence[str]:
        return list(dict.fromkeys(self._other_versions()))

    async def run(self, jobs: Sequence[Job], report: Callable[[Result], None]) -> None:
        await self._greet()
        for job in jobs:
            if job.setup.mode in RANK_PROCESS_MODES:
                await self._run_group(job, report)
        await self._dismiss()
        await self._local.run([job for job in jobs if job.setup.mode not in RANK_PROCESS_MODES], report)

    async def close(self) -> None:
        try:
            with contextlib.suppress(EngineFailed):
                await self._dismiss()
        finally:
            await self._local.close()

    async def _connected(self) -> Post:
        self._post = self._post or await Post.open(self._local.servers, self._launch)
        return self._post

    async def _greet(self) -> None:
        post = await self._connected()
        self._hellos[0] = await hello(self._local, self._launch)
        while len(self._hellos) < self._launch.world_size:
            rank, self._hellos[rank] = await post.receive()

    async def _dismiss(self) -> None:
        """Followers that are told leave with status 0, and so their agents let rank 0 finish."""
        if self._dismissed or not self._followers:
            return
        self._dismissed = True
        if self._post is None:
            await self._greet()
        post, staying = await self._connected(), set(self._followers)
        for rank in self._followers:
            post.send(rank, Goodbye())
        with contextlib.suppress(TimeoutError, ContactLost):
            async with asyncio.timeout(_SECONDS_TO_SAY_GOODBYE):
                while staying:
                    rank, message = await post.receive()
                    if isinstance(message, Goodbye):
                        staying.discard(rank)
        post.close()

    async def _run_group(self, job: Job, report: Callable[[Result], None]) -> None:
        waiting = {case.info.order: case for case in job.cases}

        def report_once(result: Result) -> None:
            del waiting[result.case.order]
            report(result)

        try:
            async with asyncio.TaskGroup() as tasks:
                listener = tasks.create_task(self._listen())
                await run_on(self._fresh_group, Ledger(report_once), job)
                listener.cancel()
        except ExceptionGroup as errors:
            cause = first_cause(errors)
            for case in waiting.values() if isinstance(cause, ContactLost) else ():
                advice = "Its host, its process or the link to it is down."
                report(Result(case.info, Verdict(Status.ERROR, str(cause), (advice,), "ContactLost")))
            raise cause from None

    async def _listen(self) -> None:
        post = await self._connected()
        while True:
            rank, news = await post.receive()
            if isinstance(news, News) and news.group == self._group:
                self._remote[rank].take(news)

    @contextlib.asynccontextmanager
    async def _fresh_group(self, task: Task) -> AsyncIterator[Group]:
        setup, launch, post = task.setup, self._launch, await self._connected()
        if reason := self._unfit(setup) or await unmet_here(self._local, setup):
            raise Unmet(reason)
        self._group = next(self._groups)
        self._remote = remote = {rank: RemoteRank(post, rank) for rank in self._followers}
        for rank in remote:
            post.send(rank, Begin(self._group, setup, str(Path.cwd())))
        devices = [launch.device_for(setup, self._local.accelerators)]
        roles = [(RANK_ENTRY, devices[0]), (REFEREE_ENTRY, devices[0])]
        try:
            async with fresh_children(self._local.servers, setup, roles) as (first, referee):
                devices += [await self._device_of(rank) for rank in remote]
                nodes = [self._hellos[rank].node for rank in range(launch.world_size)]
                own_gpus = len(set(zip(nodes, devices, strict=True))) == len(devices)
                rendezvous = Rendezvous(
                    f"{launch.prefix}/{self._group}", launch.address, len(set(nodes)) == 1
                )
                threads = max(1, usable_cores() // nodes.count(launch.node))
                yield Group([first, *remote.values()], referee, devices, own_gpus, rendezvous, threads)
        finally:
            for each in remote.values():
                each.kill()

    async def _device_of(self, rank: int) -> str:
        answer = await self._remote[rank].begun()
        if isinstance(answer, Refused):
            where = f"On rank {rank} ({self._hellos[rank].host})"
            raise (Unmet if answer.is_skip else CannotStart)(f"{where}: {answer.reason}")
        return answer.device

    def _unfit(self, setup: Setup) -> str | None:
        assert setup.parallel is not None
        if (wanted := setup.parallel.world_size) != self._launch.world_size:
            return f"Needs a world size of {wanted}, and torchrun's is {self._launch.world_size}."
        if setup.parallel.fault:
            return "A `fault` is not injected into the ranks of torchrun. Run this test without torchrun."
        gpus = {(each.node, name) for each in self._hellos.values() for name in each.accelerators}
        if setup.requires.gpus > len(gpus):
            return f"Needs {setup.requires.gpus} GPUs ({len(gpus)} available on torchrun's hosts)."
        return None

    def _other_versions(self) -> Iterator[str]:
        for each in self._hellos.values():
            for package, version in each.versions.items():
                if version != (ours := self._hellos[0].versions.get(package)):
                    yield f"{each.host} has {package} {version}, and rank 0's host has {ours}."
