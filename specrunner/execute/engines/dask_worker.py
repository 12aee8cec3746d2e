"""What runs inside a Dask worker: a local engine for the length of one run, on the worker's event loop."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import multiprocessing
import os
import shutil
import socket
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path

from specrunner.core.cases import Job
from specrunner.core.results import Result, Verdict
from specrunner.core.setups import Setup
from specrunner.execute.engines.dask_bundle import Bundle, UnpackedBundle
from specrunner.execute.engines.local import LocalEngine, make_scratch_folder
from specrunner.execute.interface import EngineOptions, first_cause
from specrunner.execute.scheduler import matching_devices
from specrunner.execute.tasks import ResultCollector, replicas_of
from specrunner.version import __version__

_NANNY_DEFAULTS = {
    "MALLOC_TRIM_THRESHOLD_": "65536",
    "MKL_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "PYTHONHASHSEED": "6640",
}


class Lease:
    """Keeps a host open. The host closes when Dask drops this, and so also when the client dies."""


@dataclasses.dataclass(frozen=True)
class Fit:
    """How well a host suits a setup."""

    unmet: Verdict | None
    """What its cases would get, if the host cannot run them."""
    gpus: int
    """How many of its ranks or replicas would have a GPU of their own."""


@dataclasses.dataclass(frozen=True)
class HostDescription:
    """An open host's name, versions and devices, and its fit for each setup that it was opened with."""

    name: str
    properties: Mapping[str, str]
    warnings: Sequence[str]
    fits: Sequence[Fit]


class _Host:
    def __init__(self, bundle: Bundle, options: EngineOptions) -> None:
        scratch = make_scratch_folder()
        try:
            self.files = UnpackedBundle(bundle, str(Path(scratch, "files").resolve()))
        except BaseException:
            shutil.rmtree(scratch)
            raise
        options = dataclasses.replace(
            options, working_folder=self.files.working_folder, withheld_variables=_set_by_nanny()
        )
        self.engine = LocalEngine(options, scratch)
        self.running: set[asyncio.Task[None]] = set()
        self.resources = contextlib.AsyncExitStack()
        self.resources.push_async_callback(self.engine.close)

    async def start(self, setups: Sequence[Setup], uses_gpus: bool) -> None:
        if uses_gpus:
            await self.engine.try_accelerators()
        fits = [await self._fit(self.files.job(Job(setup, ())).setup) for setup in setups]
        properties = {"specrunner": __version__, **self.engine.properties}
        self.description = HostDescription(socket.gethostname(), properties, self.engine.warnings, fits)
        self.run_jobs = self.resources.enter_context(self.engine.fresh_workers(uses_gpus=uses_gpus))

    async def _fit(self, setup: Setup) -> Fit:
        unmet, replicas = await self.engine.unmet(setup), replicas_of(setup)
        return Fit(unmet, min(replicas, len(matching_devices(setup.device, self.engine.accelerators))))


def _set_by_nanny() -> tuple[str, ...]:
    """The variables that Dask set for its own tasks. They would hold a large op to one thread."""
    if multiprocessing.parent_process() is None:
        return ()
    return tuple(name for name, value in _NANNY_DEFAULTS.items() if os.environ.get(name) == value)


_hosts: dict[str, _Host] = {}


async def open_host(
    key: str, bundle: Bundle, options: EngineOptions, setups: Sequence[Setup], uses_gpus: bool
) -> Lease:
    """Unpacks the bundle and starts a local engine, under a key that no other run has."""
    loop = asyncio.get_running_loop()
    host = _hosts[key] = _Host(bundle, options)
    try:
        await host.start(setups, uses_gpus)
    except BaseException:
        await close_host(key)
        raise
    lease = Lease()
    weakref.finalize(lease, lambda: asyncio.run_coroutine_threadsafe(close_host(key), loop)).atexit = False
    return lease


async def describe_host(key: str) -> HostDescription | None:
    """`None` if the host is gone."""
    return _hosts[key].description if key in _hosts else None


async def run_jobs(key: str, jobs: Sequence[Job]) -> list[Result] | None:
    """Runs jobs on an open host. `None` if it is gone, as when a worker restarted at the same address."""
    if (host := _hosts.get(key)) is None:
        return None
    results: list[Result] = []
    work = asyncio.create_task(
        host.run_jobs([host.files.job(job) for job in jobs], ResultCollector(results.append))
    )
    host.running.add(work)
    await asyncio.wait([work])
    host.running.discard(work)
    if work.cancelled():
        return None
    if error := work.exception():
        # Dask carries a plain exception to the client more surely than a group of them.
        raise first_cause(error)
    return [host.files.with_original_paths(result) for result in results]


async def close_host(key: str) -> None:
    """Cancels a host's work, and removes its processes and files."""
    if (host := _hosts.pop(key, None)) is not None:
        for work in host.running:
            work.cancel()
        await asyncio.gather(*host.running, return_exceptions=True)
        await host.resources.aclose()
