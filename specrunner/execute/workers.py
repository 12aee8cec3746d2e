"""Workers that wait between batches. Each serves one (import folders, env, device) for life."""

from __future__ import annotations

from dataclasses import dataclass

from specrunner.execute.child import Child
from specrunner.execute.messages import Start
from specrunner.execute.servers import Servers

_ENTRY = "specrunner.execute.worker.tasks:serve"


@dataclass(frozen=True, slots=True)
class WorkerKind:
    import_paths: tuple[str, ...]
    env: tuple[tuple[str, str], ...]
    device: str
    training: bool = False
    owner: str = ""
    """Sets apart workers that must not have run anybody else's tasks."""


class Workers:
    def __init__(self, servers: Servers, most_idle: int) -> None:
        self._servers = servers
        self._most_idle = most_idle
        self._idle: dict[Child, WorkerKind] = {}

    async def take(self, kind: WorkerKind, *, alone: bool) -> Child:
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
        self._idle[worker] = kind
        self._servers.idle.add(worker)
        if len(self._idle) > self._most_idle:
            self._forget(next(iter(self._idle))).kill()

    def _forget(self, worker: Child) -> Child:
        del self._idle[worker]
        self._servers.idle.discard(worker)
        return worker
