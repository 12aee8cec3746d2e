"""Starts fork servers, one for each distinct `env`, forks children from them and keeps idle workers."""

from __future__ import annotations

import asyncio
import contextlib
import os
import socket
import subprocess
import sys
from collections import deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from specrunner.core.diagnostics import UsageError
from specrunner.core.findings import how_it_ended
from specrunner.core.results import Verdict, errored
from specrunner.core.setups import Setup
from specrunner.execute.cores import usable_cores
from specrunner.execute.interface import EngineFailed
from specrunner.execute.process import fork_server
from specrunner.execute.process.child import Child, ChildDied
from specrunner.execute.process.messages import Decoder, Start, Unusable
from specrunner.execute.process.output import Capture
from specrunner.execute.tasks import DEVICE_ERROR

START_METHOD_VARIABLE = "SPECRUNNER_START_METHOD"
_START_SECONDS = 300
START_ATTEMPTS = 5
_END_SECONDS = 5
_LAUNCHER_VARIABLES = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "GROUP_RANK")
_LAUNCHER_PREFIXES = ("MASTER_", "TORCHELASTIC_")
DRIVER_SECONDS = 120
"""For listing the devices, and for opening one."""
_VISIBILITY_VARIABLES = (
    "CUDA_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "ZE_AFFINITY_MASK",
)
_ENTRY = "specrunner.execute.worker.tasks:serve"


class CannotStart(EngineFailed):
    """No worker can be started. The first line is the cause, and any others are what the process printed."""


class DeviceUnusable(CannotStart):
    """A worker cannot have its device. Workers for other devices may still start."""


def start_method() -> str:
    """How children start: `fork`, or `spawn` where forking is unsafe or the user asks for it."""
    # macOS's system libraries are not safe to use after a fork.
    method = os.environ.get(START_METHOD_VARIABLE) or ("fork" if sys.platform == "linux" else "spawn")
    if method not in ("fork", "spawn"):
        raise UsageError(f"{START_METHOD_VARIABLE} is `{method}`. Set it to `fork` or `spawn`, or unset it.")
    return method


class ForkServer:
    """A handle on one server. It starts with no event loop, so specs can be read while it imports torch."""

    def __init__(self, env: Mapping[str, str], scratch: str, working_folder: str | None) -> None:
        self._socket, server_end = socket.socketpair()
        self.output = Capture()
        with server_end, open(self.output.child_end, "wb") as output:  # noqa: PTH123
            self._process = subprocess.Popen(
                fork_server.python_command(
                    fork_server.__name__, server_end.fileno(), start_method(), scratch
                ),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=working_folder,
                env=env,
                pass_fds=[server_end.fileno()],
                start_new_session=True,
            )
        self.alive = True
        self._listening = False
        self._decoder = Decoder()
        self._requested: deque[Child] = deque()
        self._running: dict[int, Child] = {}

    @property
    def children(self) -> list[Child]:
        """Those that were asked for and have not ended."""
        return [*self._requested, *self._running.values()]

    @property
    def exit_code(self) -> int | None:
        """The server's own, once it is closed."""
        return self._process.returncode

    def request(self, *, training: bool) -> Child:
        """Asks for a child. For `training`, the server first imports what a training needs."""
        if not self._listening:
            self._listening = True
            asyncio.get_running_loop().add_reader(self._socket, self._read)
            self.output.listen()
        child = Child()
        self._requested.append(child)
        # A server that has died shows as the end of its connection.
        with contextlib.suppress(ConnectionError):
            socket.send_fds(
                self._socket, [fork_server.TRAINING if training else fork_server.PLAIN], child.child_ends
            )
        return child

    def close(self) -> None:
        """Returns when the server and all its descendants have ended."""
        if not self.alive:
            return
        self.alive = False
        for child in self.children:
            child.kill()
        self._process.terminate()
        try:
            self._process.wait(_END_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        if self._listening:
            asyncio.get_running_loop().remove_reader(self._socket)
        self._socket.close()
        self.output.close()
        for child in self.children:
            child.on_exited(None)
        self._requested.clear()
        self._running.clear()

    def _read(self) -> None:
        try:
            data = self._socket.recv(2**16)
        except ConnectionError:
            data = b""
        for kind, pid, *code in self._decoder.feed(data):
            if kind == "forked":
                self._running[pid] = self._requested.popleft()
                self._running[pid].on_forked(pid)
            else:
                self._running.pop(pid).on_exited(*code)
        if not data:
            # It is on its way out, and may still have a traceback to print.
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_END_SECONDS)
            self.close()


class Servers:
    """The fork servers of one engine, by their `env`."""

    def __init__(
        self, scratch: str, working_folder: str | None = None, withheld: Collection[str] = ()
    ) -> None:
        """`withheld` names variables of this process that no server inherits."""
        self._scratch = scratch
        self._withheld = {*withheld, *_LAUNCHER_VARIABLES}
        self._working_folder = working_folder
        self._by_env: dict[frozenset[tuple[str, str]], ForkServer] = {}
        self._broken: dict[frozenset[tuple[str, str]], str] = {}
        self.idle: set[Child] = set()
        """Children that hold no work, and so do not keep their server alive."""
        self.visible_gpus = 0
        """How many this process can see, once they have been listed."""

    def warm_up(self, env: Mapping[str, str]) -> ForkServer:
        """The server for `env`, which is started now if it is not running."""
        key = frozenset(env.items())
        if key not in self._by_env or not self._by_env[key].alive:
            # Each server holds a copy of torch, and a matrix over `env` can ask for hundreds.
            for other, running in self._by_env.items():
                if other and self.idle.issuperset(running.children):
                    running.close()
            try:
                self._by_env[key] = ForkServer(self._environment(env), self._scratch, self._working_folder)
            except (OSError, ValueError) as error:
                raise CannotStart(f"A worker cannot start: {error}") from error
        return self._by_env[key]

    async def start(self, env: Mapping[str, str], start: Start, *, training: bool = False) -> Child:
        """A fresh child that is ready, with its device open. The caller must kill it."""
        if start.device == "cpu":
            return await self._start(env, start, training)
        self._refuse_renumbering(env)
        child = await self._start(env, start, training)
        try:
            if isinstance(answer := await ask_driver(child), Unusable):
                raise DeviceUnusable(f"{start.device} cannot be used: {answer.reason}")
        except BaseException:
            child.kill()
            raise
        return child

    def _environment(self, env: Mapping[str, str]) -> dict[str, str]:
        inherited = {
            name: value
            for name, value in os.environ.items()
            if name not in self._withheld and not name.startswith(_LAUNCHER_PREFIXES)
        }
        whole = inherited | dict(env)
        if "OMP_NUM_THREADS" not in whole:
            # numpy's BLAS knows of no CPU quota, and would start a thread for each of the host's cores.
            whole.setdefault("OPENBLAS_NUM_THREADS", str(usable_cores()))
        return whole

    def _refuse_renumbering(self, env: Mapping[str, str]) -> None:
        """A worker that numbers the GPUs in its own way would use one that was granted to another."""
        for name in _VISIBILITY_VARIABLES:
            ours = os.environ.get(name, ",".join(map(str, range(self.visible_gpus))))
            if env.get(name, ours) != ours:
                raise DeviceUnusable(
                    f"The test's `env` sets {name}, so it would not run on the GPU that it is given.\n"
                    "Remove it. To choose a GPU, write `device: cuda:1`, or run with `--gpus 1`."
                )

    async def _start(self, env: Mapping[str, str], start: Start, training: bool) -> Child:
        key = frozenset(env.items())
        problem = ""
        for _ in range(START_ATTEMPTS):
            if key in self._broken:
                break
            parent = self.warm_up(env)
            child = parent.request(training=training)
            try:
                await child.send(start)
                await child.receive(_START_SECONDS)
                # The server's word of the fork can arrive after the child's own.
                while not child.pid and child.alive:
                    await asyncio.sleep(0.001)
            except TimeoutError:
                child.kill()
                self._broken[key] = f"A worker did not start within {_START_SECONDS} s."
            except ChildDied as death:
                code = parent.exit_code if death.code is None else death.code
                problem = _failed_start(code, child.stderr.take() + parent.output.take())
                # A signal may have come from outside and be worth another try. An exception will come again.
                if code is not None and code > 0:
                    self._broken.setdefault(key, problem)
            except BaseException:
                child.kill()
                raise
            else:
                return child
        raise CannotStart(self._broken.setdefault(key, problem))

    def kill_children(self) -> None:
        """Kills every child, and leaves the servers running."""
        for running in self._by_env.values():
            for child in running.children:
                child.kill()
        self.idle.clear()

    def close(self) -> None:
        """Ends every server and all its descendants."""
        for running in self._by_env.values():
            running.close()


async def ask_driver(child: Child) -> Any:
    """The next message of a child that is calling a device's driver, or `Unusable` if it hangs or dies."""
    try:
        return await child.receive(DRIVER_SECONDS)
    except TimeoutError:
        return Unusable(f"Its driver did not answer within {DRIVER_SECONDS} s.")
    except ChildDied as death:
        return Unusable(f"The process that called its driver {how_it_ended(death.code)}.")


def verdict_for_failed_start(setup: Setup, error: CannotStart) -> Verdict:
    """The error for a test whose `env` or device keeps workers from starting. Else raises `error` again."""
    if isinstance(error, DeviceUnusable):
        return errored(*str(error).splitlines(), kind=DEVICE_ERROR)
    if not setup.env:
        raise error
    headline, _, output = str(error).partition("\n")
    details = filter(None, (f"The test's `env` sets {', '.join(setup.env)}.", output))
    return errored(headline, *details)


def _failed_start(code: int | None, output: str) -> str:
    last_line = output.strip().rpartition("\n")[2]
    cause = last_line if last_line and code is not None and code > 0 else f"it {how_it_ended(code)}."
    return f"A worker cannot start: {cause}\n{output.strip()}".strip()


@dataclass(frozen=True, slots=True)
class WorkerKind:
    """What a worker is set up for. It serves only tasks of its own kind, for life."""

    import_paths: tuple[str, ...]
    env: tuple[tuple[str, str], ...]
    device: str
    training: bool = False
    owner: str = ""
    """Sets apart workers that must not have run anybody else's tasks."""


class Workers:
    """Keeps workers alive between batches, up to `most_idle` of them."""

    def __init__(self, servers: Servers, most_idle: int) -> None:
        self._servers = servers
        self._most_idle = most_idle
        self._idle: dict[Child, WorkerKind] = {}

    async def take(self, kind: WorkerKind, *, alone: bool) -> Child:
        """An idle worker of this kind, or else a new one. `alone` first clears its GPU of idle workers."""
        found = next((w for w in reversed(self._idle) if self._idle[w] == kind and w.alive), None)
        if found:
            self._forget(found)
        if alone and kind.device != "cpu":
            # Even an idle worker holds a context in its GPU's memory.
            for worker in [worker for worker, other in self._idle.items() if other.device == kind.device]:
                self._forget(worker).kill()
        start = Start(_ENTRY, kind.import_paths, kind.device)
        return found or await self._servers.start(dict(kind.env), start, training=kind.training)

    def put_back(self, worker: Child, kind: WorkerKind) -> None:
        """Keeps a worker for later, in place of the longest idle one if there are too many."""
        self._idle[worker] = kind
        self._servers.idle.add(worker)
        if len(self._idle) > self._most_idle:
            self._forget(next(iter(self._idle))).kill()

    def _forget(self, worker: Child) -> Child:
        del self._idle[worker]
        self._servers.idle.discard(worker)
        return worker
