"""A real Dask scheduler and workers, as processes on loopback."""

import json
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from specrunner.execute.process.fork_server import kill_group
from tests.execute.processes import MARK, wait_for
from tests.support import ROOT, environment

ON_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class Cluster(ExitStack):
    def __init__(self, folder, protocol="tcp", **env):
        super().__init__()
        self.folder = folder
        (folder / "tmp").mkdir()
        folders = f"{Path(__file__).parent / 'fence'}:{ROOT}"
        fence = {"PYTHONPATH": folders, "FENCE_LOG": str(folder / "fence.log")}
        self.env = fence | env
        self.protocol = protocol

    def __enter__(self):
        file = self.folder / "scheduler.json"
        flags = ["--port", "0", "--protocol", self.protocol, "--scheduler-file", str(file)]
        self.scheduler = self._start("scheduler", *flags)
        try:
            wait_for(lambda: file.exists() and file.read_text().endswith("}"))
        except BaseException:
            self.close()
            raise
        self.address = json.loads(file.read_text())["address"]
        return self

    def add_worker(self, name, flags=("--no-nanny", "--nthreads", "1"), **env):
        """Returns once the worker has joined. `MACHINE` holds its name."""
        worker = self._start("worker", self.address, *flags, MACHINE=name, **env)
        wait_for(lambda: "Registered to" in (self.folder / f"{name}.log").read_text())
        return worker

    def _start(self, role, *arguments, **env):
        own = {MARK: str(self.folder), "TMPDIR": str(self.folder / "tmp")}
        with (self.folder / f"{env.get('MACHINE', role)}.log").open("w") as log:
            process = subprocess.Popen(
                [sys.executable, "-m", f"distributed.cli.dask_{role}", *arguments, *ON_LOOPBACK],
                cwd=self.folder,
                env=environment(**self.env | own | env),
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.callback(process.wait)
        # With its group, since a nanny's worker is another process.
        self.callback(kill_group, process.pid)
        return process
