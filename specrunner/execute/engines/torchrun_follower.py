"""What torchrun's other processes do for rank 0, and the messages that they exchange with it."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import socket
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from specrunner.core.findings import how_it_ended
from specrunner.core.results import Status
from specrunner.core.setups import Setup
from specrunner.execute.engines.local import LocalEngine
from specrunner.execute.interface import EngineFailed, first_cause
from specrunner.execute.process.child import Child, ChildDied
from specrunner.execute.process.messages import Accelerator, Decoder, Start, encode
from specrunner.execute.process.servers import CannotStart, Servers
from specrunner.execute.ranks.groups import RANK_ENTRY, fresh_children
from specrunner.execute.ranks.launch import Chunk, Disconnected, Launch
from specrunner.execute.ranks.messages import RankAssignment
from specrunner.version import __version__

_STORE_CLIENT = Start("specrunner.execute.worker.store:serve")
_SHUTDOWN_SECONDS = 0.3


@dataclass(frozen=True, slots=True)
class HostInfo:
    """A follower's first message: its host, versions and devices."""

    host: str
    node: int
    versions: Mapping[str, str]
    accelerators: Mapping[str, Accelerator]
    warnings: Sequence[str]

    def identity_of(self, device: str) -> tuple[int, str]:
        """The same for one device in all processes. With `--virtual-local-rank` each calls its own cuda:0."""
        found = self.accelerators.get(device)
        return self.node, found.uuid if found and found.uuid else device


@dataclass(frozen=True, slots=True)
class StartRank:
    """Tells a follower to fork a rank. It answers with `RankStarted` or `RankRefused`."""

    group: int
    setup: Setup
    working_folder: str
    """Rank 0's, for which a follower puts its own in each path."""


@dataclass(frozen=True, slots=True)
class RankStarted:
    """A follower has forked its rank."""

    pid: int
    device: str


@dataclass(frozen=True, slots=True)
class RankRefused:
    """A follower cannot fork its rank. `is_skip` if its host lacks something that the test requires."""

    reason: str
    is_skip: bool


@dataclass(frozen=True, slots=True)
class Command:
    """What a follower is to do with the rank that it started last."""

    action: Literal["send", "stack", "kill"]
    message: object = None


@dataclass(frozen=True, slots=True)
class Stack:
    """The answer to a `stack` command."""

    dump: str


@dataclass(frozen=True, slots=True)
class RankUpdate:
    """A message from or about one group's rank, with what the rank has printed meanwhile."""

    group: int
    message: object
    stdout: str = ""
    stderr: str = ""


@dataclass(frozen=True, slots=True)
class Shutdown:
    """There are no more rank groups. A follower answers in kind."""


class ContactLost(EngineFailed):
    """Another of torchrun's processes, or the store, no longer answers."""


class StoreChannel:
    """Sends messages to other hosts and receives theirs, through a child that is the store's client."""

    def __init__(self, client: Child) -> None:
        self._client = client
        self._decoders: dict[int, Decoder] = defaultdict(Decoder)
        self._arrived: deque[tuple[int, Any]] = deque()
        self._outbox: asyncio.Queue[Chunk] = asyncio.Queue()
        self._sender = asyncio.create_task(self._send_in_order())

    @classmethod
    async def open(cls, servers: Servers, launch: Launch) -> StoreChannel:
        """Starts the child."""
        client = await servers.start({}, _STORE_CLIENT)
        await client.send(launch)
        return cls(client)

    def send(self, rank: int, message: object) -> None:
        """Queues a message for one of torchrun's processes."""
        self._outbox.put_nowait(Chunk(rank, encode(message)))

    async def receive(self) -> tuple[int, Any]:
        """The next message and its sender."""
        while not self._arrived:
            try:
                chunk: Chunk | Disconnected = await self._client.receive()
            except ChildDied as death:
                raise ContactLost(
                    f"The process that talks to the store {how_it_ended(death.code)}."
                ) from None
            if isinstance(chunk, Disconnected):
                raise ContactLost(chunk.reason)
            self._arrived += ((chunk.rank, each) for each in self._decoders[chunk.rank].feed(chunk.data))
        return self._arrived.popleft()

    def close(self) -> None:
        """Ends the child."""
        self._sender.cancel()
        self._client.kill()

    async def _send_in_order(self) -> None:
        while True:
            await self._client.send(await self._outbox.get())


async def follow(local: LocalEngine, launch: Launch) -> None:
    """Serves rank 0 until it has no more rank groups. Raises `EngineFailed` if it is gone."""
    try:
        channel = await StoreChannel.open(local.servers, launch)
        channel.send(0, await host_info(local, launch))
        await _serve_commands(local, launch, channel)
        channel.send(0, Shutdown())
        with contextlib.suppress(TimeoutError, ContactLost):
            # The client needs a moment to deliver it.
            await asyncio.wait_for(channel.receive(), _SHUTDOWN_SECONDS)
    except ExceptionGroup as errors:
        raise first_cause(errors) from None
    finally:
        await local.close()


async def host_info(local: LocalEngine, launch: Launch) -> HostInfo:
    """Describes this host."""
    versions = {"specrunner": __version__, **(await local.machine()).versions}
    return HostInfo(socket.gethostname(), launch.node, versions, local.accelerators, local.warnings)


async def unmet_here(local: LocalEngine, setup: Setup) -> RankRefused | None:
    """Why this host cannot run a rank of the setup, if so. GPUs are counted over all hosts, and not here."""
    here = dataclasses.replace(setup, requires=dataclasses.replace(setup.requires, gpus=0))
    verdict = await local.unmet(here)
    return RankRefused(verdict.headline, is_skip=verdict.status is Status.SKIPPED) if verdict else None


async def _serve_commands(local: LocalEngine, launch: Launch, channel: StoreChannel) -> None:
    commands: asyncio.Queue[Command] = asyncio.Queue()
    async with asyncio.TaskGroup() as hosts:
        while not isinstance(message := (await channel.receive())[1], Shutdown):
            if isinstance(message, StartRank):
                commands = asyncio.Queue()
                hosts.create_task(_HostedRank(channel, message).run(local, launch, commands))
            else:
                commands.put_nowait(message)
        commands.put_nowait(Command("kill"))


class _HostedRank:
    def __init__(self, channel: StoreChannel, request: StartRank) -> None:
        self._channel = channel
        self._request = request
        self._setup = dataclasses.replace(
            request.setup,
            folder=self._here(request.setup.folder),
            import_paths=tuple(map(self._here, request.setup.import_paths)),
        )

    async def run(self, local: LocalEngine, launch: Launch, commands: asyncio.Queue[Command]) -> None:
        if refusal := await unmet_here(local, self._setup):
            self._channel.send(0, RankUpdate(self._request.group, refusal))
            return
        device = launch.device_for(self._setup, list(local.accelerators))
        try:
            async with fresh_children(local.servers, self._setup, [(RANK_ENTRY, device)]) as (child,):
                self._send_update(child, RankStarted(child.pid, device))
                relay = asyncio.create_task(self._relay(child))
                try:
                    await self._execute(child, commands)
                finally:
                    relay.cancel()
        except CannotStart as error:
            self._channel.send(0, RankUpdate(self._request.group, RankRefused(str(error), is_skip=False)))

    async def _execute(self, child: Child, commands: asyncio.Queue[Command]) -> None:
        while (command := await commands.get()).action != "kill":
            if command.action == "stack":
                self._send_update(child, Stack(await child.stack()))
            elif isinstance(assigned := command.message, RankAssignment):
                assignment = dataclasses.replace(assigned.assignment, setup=self._setup)
                await child.send(dataclasses.replace(assigned, assignment=assignment))
            else:
                await child.send(command.message)

    async def _relay(self, child: Child) -> None:
        try:
            while True:
                self._send_update(child, await child.receive())
        except ChildDied as death:
            self._send_update(child, death)

    def _send_update(self, child: Child, message: object) -> None:
        self._channel.send(
            0, RankUpdate(self._request.group, message, child.stdout.take(), child.stderr.take())
        )

    def _here(self, path: str) -> str:
        root = self._request.working_folder
        return str(Path.cwd() / Path(path).relative_to(root)) if Path(path).is_relative_to(root) else path
