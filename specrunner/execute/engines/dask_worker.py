"""What runs inside a Dask worker: a local engine for the length of one run, on the worker's event loop.

No disk is shared, so the client packs the files that the run needs, and the worker unpacks them.
"""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import io
import multiprocessing
import os
import shutil
import socket
import weakref
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeGuard

from specrunner.core.cases import Job
from specrunner.core.diagnostics import UsageError
from specrunner.core.results import Result, Verdict
from specrunner.core.setups import Setup
from specrunner.core.values import Saved, Stored
from specrunner.execute.engines.local import LocalEngine, make_scratch_folder
from specrunner.execute.interface import EngineOptions, first_cause
from specrunner.execute.scheduler import matching_devices
from specrunner.execute.tasks import ResultCollector, replicas_of
from specrunner.plan.dependencies import files_by_spec, installed_from_here, written_in
from specrunner.version import __version__

LARGEST_BUNDLE = 10**9
_NANNY_DEFAULTS = {
    "MALLOC_TRIM_THRESHOLD_": "65536",
    "MKL_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "PYTHONHASHSEED": "6640",
}


@dataclasses.dataclass(frozen=True, slots=True)
class Bundle:
    """The files that a run needs, packed for another machine."""

    archive: bytes
    """A zip file, in which each entry has its absolute path, so that relative paths go on working."""
    working_folder: str
    import_paths: tuple[str, ...]
    """Where the sender's own Python finds modules of the project."""
    names_absolute_files: bool


def pack(jobs: Sequence[Job]) -> Bundle:
    """Packs the specs' modules and data, and the folders of their checks."""
    files = {file for used in files_by_spec(jobs, {}).values() for file in used}
    folders = {(job.setup.folder, case.check.manifest.folder) for job in jobs for case in job.cases}
    files.update(file for parent, name in folders if name for file in Path(parent, name).rglob("*"))
    sizes = {file: file.stat().st_size for file in sorted(files) if file.is_file()}
    if sum(sizes.values()) > LARGEST_BUNDLE:
        largest = max(sizes, key=sizes.__getitem__)
        raise UsageError(
            f"The specs use {sum(sizes.values()) // 10**6:,} MB of files, and at most "
            f"{LARGEST_BUNDLE // 10**6:,} MB are sent to a cluster. The largest is {largest}."
        )
    buffer = io.BytesIO()
    try:
        with zipfile.ZipFile(buffer, "w", strict_timestamps=False) as archive:
            for path in (*{Path.cwd(), *(Path(job.setup.folder) for job in jobs)}, *sizes):
                archive.write(path)
    except OSError as error:
        raise UsageError(f"{error.filename} cannot be sent to the cluster: {error.strerror}.") from error
    names_absolute_files = any(map(_is_absolute, written_in(jobs)))
    return Bundle(buffer.getvalue(), str(Path.cwd()), installed_from_here(), names_absolute_files)


def _is_absolute(value: object) -> TypeGuard[Stored | Saved]:
    return isinstance(value, Stored | Saved) and Path(value.path).is_absolute()


class UnpackedBundle:
    """A bundle's files under `root`. It translates paths between the client's and those."""

    def __init__(self, bundle: Bundle, root: str) -> None:
        with zipfile.ZipFile(io.BytesIO(bundle.archive)) as archive:
            archive.extractall(root)
        self._root = root
        self._bundle = bundle
        self.working_folder = root + bundle.working_folder

    def job(self, job: Job) -> Job:
        """The job, with its folders and files pointing into `root`."""
        if self._bundle.names_absolute_files:
            job = self._with_files_moved(job)
        folders = dict.fromkeys((*job.setup.import_paths, *self._bundle.import_paths))
        setup = dataclasses.replace(
            job.setup,
            folder=self._root + job.setup.folder,
            import_paths=tuple(self._root + folder for folder in folders),
        )
        return Job(setup, job.cases)

    def _with_files_moved(self, value: Any) -> Any:
        move = self._with_files_moved
        if _is_absolute(value):
            return dataclasses.replace(value, path=self._root + value.path)
        if isinstance(value, list | tuple):
            return type(value)(map(move, value))
        if isinstance(value, Mapping):
            return {key: move(item) for key, item in value.items()}
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            parts = {field.name: move(getattr(value, field.name)) for field in dataclasses.fields(value)}
            return dataclasses.replace(value, **parts)
        return value

    def with_original_paths(self, result: Result) -> Result:
        """The result, with stacks and messages that name the client's files."""
        earlier = tuple(map(self._verdict, result.earlier_attempts))
        return dataclasses.replace(result, verdict=self._verdict(result.verdict), earlier_attempts=earlier)

    def _verdict(self, verdict: Verdict) -> Verdict:
        headline, *details = (text.replace(self._root, "") for text in (verdict.headline, *verdict.details))
        return dataclasses.replace(verdict, headline=headline, details=tuple(details))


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
    """Dask's defaults suit its own tasks.

    They would hold a large op to one thread, and slow its allocations.
    """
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
