"""The engine that runs jobs on a Dask cluster."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from importlib import metadata

from specrunner.core.cases import Job
from specrunner.core.diagnostics import UsageError
from specrunner.core.results import Result, differing_versions, joined_properties
from specrunner.execute.cluster.bundle import pack
from specrunner.execute.cluster.connection import Connection
from specrunner.execute.cluster.dispatch import Dispatch, Findings
from specrunner.execute.cluster.queue import JobQueue
from specrunner.execute.options import EngineOptions
from specrunner.version import __version__


class ClusterEngine:
    def __init__(self, address: str, options: EngineOptions, wait: float) -> None:
        """`wait` is how long a run may go without a worker that can take what is left."""
        for flag in ("update_snapshots", "in_process", "pdb"):
            if getattr(options, flag):
                raise UsageError(
                    f"--{flag.replace('_', '-')} works only on this machine. Leave out --cluster."
                )
        self._connection = Connection(address)
        self._options = options
        self._wait = wait
        self._findings = Findings()

    @property
    def properties(self) -> Mapping[str, str]:
        return {**joined_properties(self._findings.properties.values()), "cluster": self._connection.address}

    @property
    def warnings(self) -> Sequence[str]:
        here = {"specrunner": __version__}
        with contextlib.suppress(metadata.PackageNotFoundError):
            here["torch"] = metadata.version("torch")
        warnings = list(self._findings.warnings)
        for package, places in differing_versions({"this machine": here, **self._findings.properties}):
            where = "; ".join(f"{version} on {', '.join(names)}" for version, names in places.items())
            warnings.append(f"The cluster has different versions of {package}: {where}.")
        return warnings

    async def run(self, jobs: Sequence[Job], report: Callable[[Result], None]) -> None:
        self._findings = Findings()
        await self._connection.connect()
        queue = JobQueue(jobs, report)
        await Dispatch(self._connection, queue, pack(jobs), self._options, self._findings).run(self._wait)

    async def close(self) -> None:
        await self._connection.close()
