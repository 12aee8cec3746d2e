"""What every rank but 0 does: it forks a rank for each job, and passes messages to and from it."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import socket
from pathlib import Path

from specrunner.core.setups import Setup
from specrunner.execute.child import Child, ChildDied
from specrunner.execute.engine import first_cause
from specrunner.execute.local import LocalEngine
from specrunner.execute.rank_groups import RANK_ENTRY, fresh_children
from specrunner.execute.rank_messages import Seating
from specrunner.execute.servers import CannotStart
from specrunner.execute.torchrun.launch import Launch
from specrunner.execute.torchrun.messages import Begin, Begun, Goodbye, Hello, News, Order, Refused, Stack
from specrunner.execute.torchrun.post import ContactLost, Post
from specrunner.version import __version__

_SECONDS_TO_SAY_GOODBYE = 0.3


async def follow(local: LocalEngine, launch: Launch) -> None:
    """Returns when rank 0 has no more rank groups. Raises `EngineFailed` when it is gone."""
    try:
        post = await Post.open(local.servers, launch)
        post.send(0, await hello(local, launch))
        await _obey(local, launch, post)
        post.send(0, Goodbye())
        with contextlib.suppress(TimeoutError, ContactLost):
            # The courier needs a moment to deliver it.
            await asyncio.wait_for(post.receive(), _SECONDS_TO_SAY_GOODBYE)
    except ExceptionGroup as errors:
        raise first_cause(errors) from None
    finally:
        await local.close()


async def hello(local: LocalEngine, launch: Launch) -> Hello:
    versions = {"specrunner": __version__, **(await local.machine()).versions}
    return Hello(socket.gethostname(), launch.node, versions, tuple(local.accelerators))


async def unmet_here(local: LocalEngine, setup: Setup) -> str | None:
    """GPUs are counted over all hosts, so not here."""
    return await local.unmet(dataclasses.replace(setup, requires=dataclasses.replace(setup.requires, gpus=0)))


async def _obey(local: LocalEngine, launch: Launch, post: Post) -> None:
    orders: asyncio.Queue[Order] = asyncio.Queue()
    async with asyncio.TaskGroup() as hosts:
        while not isinstance(message := (await post.receive())[1], Goodbye):
            if isinstance(message, Begin):
                orders = asyncio.Queue()
                hosts.create_task(_HostedRank(post, message).run(local, launch, orders))
            else:
                orders.put_nowait(message)
        orders.put_nowait(Order("kill"))


class _HostedRank:
    def __init__(self, post: Post, begin: Begin) -> None:
        self._post = post
        self._begin = begin
        self._setup = dataclasses.replace(
            begin.setup,
            folder=self._here(begin.setup.folder),
            import_paths=tuple(map(self._here, begin.setup.import_paths)),
        )

    async def run(self, local: LocalEngine, launch: Launch, orders: asyncio.Queue[Order]) -> None:
        if reason := await unmet_here(local, self._setup):
            self._post.send(0, News(self._begin.group, Refused(reason, is_skip=True)))
            return
        device = launch.device_for(self._setup, local.accelerators)
        try:
            async with fresh_children(local.servers, self._setup, [(RANK_ENTRY, device)]) as (child,):
                self._tell(child, Begun(child.pid, device))
                relay = asyncio.create_task(self._relay(child))
                try:
                    await self._carry_out(child, orders)
                finally:
                    relay.cancel()
        except CannotStart as error:
            self._post.send(0, News(self._begin.group, Refused(str(error), is_skip=False)))

    async def _carry_out(self, child: Child, orders: asyncio.Queue[Order]) -> None:
        while (order := await orders.get()).action != "kill":
            if order.action == "stack":
                self._tell(child, Stack(await child.stack()))
            elif isinstance(seating := order.message, Seating):
                assignment = dataclasses.replace(seating.assignment, setup=self._setup)
                await child.send(dataclasses.replace(seating, assignment=assignment))
            else:
                await child.send(order.message)

    async def _relay(self, child: Child) -> None:
        try:
            while True:
                self._tell(child, await child.receive())
        except ChildDied as death:
            self._tell(child, death)

    def _tell(self, child: Child, message: object) -> None:
        self._post.send(0, News(self._begin.group, message, child.stdout.take(), child.stderr.take()))

    def _here(self, path: str) -> str:
        root = self._begin.working_folder
        return str(Path.cwd() / Path(path).relative_to(root)) if Path(path).is_relative_to(root) else path
