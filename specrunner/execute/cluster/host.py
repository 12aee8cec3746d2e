"""What runs inside a Dask worker: a local engine for the length of one run, on the worker's event loop."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import shutil
import socket
import uuid
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path

from specrunner.core.cases import Job
from specrunner.core.results import Result
from specrunner.core.setups import Setup
from specrunner.execute.cluster.bundle import Bundle, Mirror
from specrunner.execute.engine import first_cause
from specrunner.execute.ledger import Ledger
from specrunner.execute.local import LocalEngine, make_scratch_folder
from specrunner.execute.options import EngineOptions
from specrunner.version import __version__


@dataclasses.dataclass(frozen=True)
class Lease:
    """Describes an open host, which closes when Dask drops this: so also when the client dies."""

    key: str
    name: str
    properties: Mapping[str, str]
    unmet: Sequence[str | None]
    """For each setup that was asked about, why the host cannot run it."""


class _Host:
    def __init__(self, bundle: Bundle, options: EngineOptions) -> None:
        scratch = make_scratch_folder()
        try:
            self.mirror = Mirror(bundle, str(Path(scratch, "files").resolve()))
        except BaseException:
            shutil.rmtree(scratch)
            raise
        options = dataclasses.replace(options, working_folder=self.mirror.working_folder)
        self.engine = LocalEngine(options, scratch)
        self.running: set[asyncio.Task[None]] = set()
        self.resources = contextlib.AsyncExitStack()
        self.resources.push_async_callback(self.engine.close)

    async def start(self, setups: Sequence[Setup]) -> list[str | None]:
        unmet = [await self.engine.unmet(self.mirror.job(Job(setup, ())).setup) for setup in setups]
        uses_gpus = any(setup.device != "cpu" for setup in setups)
        self.run_jobs = self.resources.enter_context(self.engine.fresh_workers(uses_gpus=uses_gpus))
        return unmet


_hosts: dict[str, _Host] = {}


async def open_host(bundle: Bundle, options: EngineOptions, setups: Sequence[Setup]) -> Lease:
    key, loop = uuid.uuid4().hex, asyncio.get_running_loop()
    host = _hosts[key] = _Host(bundle, options)
    try:
        unmet = await host.start(setups)
    except BaseException:
        await close_host(key)
        raise
    lease = Lease(key, socket.gethostname(), {"specrunner": __version__, **host.engine.properties}, unmet)
    weakref.finalize(lease, lambda: asyncio.run_coroutine_threadsafe(close_host(key), loop)).atexit = False
    return lease


async def run_jobs(key: str, jobs: Sequence[Job]) -> list[Result] | None:
    """`None` when the host is gone, as on a worker that has restarted at the same address."""
    if (host := _hosts.get(key)) is None:
        return None
    results: list[Result] = []
    work = asyncio.create_task(host.run_jobs([host.mirror.job(job) for job in jobs], Ledger(results.append)))
    host.running.add(work)
    await asyncio.wait([work])
    host.running.discard(work)
    if work.cancelled():
        return None
    if error := work.exception():
        # Dask carries a plain exception to the client more surely than a group of them.
        raise first_cause(error)
    return [host.mirror.as_at_home(result) for result in results]


async def close_host(key: str) -> None:
    if (host := _hosts.pop(key, None)) is not None:
        for work in host.running:
            work.cancel()
        await asyncio.gather(*host.running, return_exceptions=True)
        await host.resources.aclose()
