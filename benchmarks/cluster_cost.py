"""What a job costs on a Dask cluster of two one-thread workers on loopback, beside the local engine's `-j 2`.

python -m benchmarks.cluster_cost
"""

from __future__ import annotations

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import psutil

import specrunner
from tests.execute.cluster.dask_cluster import Cluster

SPEC = """
tests:
  - name: t
    op: time.sleep({pause}) or x * 2
    matrix: {{seed: {{from: 1, to: {jobs}}}}}
    inputs: {{x: {{shape: [3]}}}}
    checks: [runs]
"""
SUITES = {"tiny jobs, sent in chunks": (10_000, 0), "jobs of 0.5 s, sent one by one": (60, 0.5)}


def cpu_clock(pid: int | None) -> Callable[[], float]:
    return lambda: sum(psutil.Process(pid).cpu_times()[:2])


def milliseconds_a_job(spec: Path, suite: tuple[int, float], clocks: list, **options: object) -> list[float]:
    """On each clock. A run of two jobs is subtracted, which takes the start-up out."""
    readings = []
    for jobs in (2, 2, suite[0] + 2):
        spec.write_text(SPEC.format(jobs=jobs, pause=suite[1]))
        plan = specrunner.load(spec)
        before = [clock() for clock in clocks]
        with specrunner.Runner(**options) as runner:
            assert runner.run(plan).exit_code == 0
        readings.append([clock() - start for clock, start in zip(clocks, before, strict=True)])
    return [1000 * (long - short) / suite[0] for short, long in zip(*readings[1:], strict=True)]


def main(folder: Path) -> None:
    print("| For each of | Local, wall | Cluster, wall | Ratio | Scheduler's CPU | Client's CPU |")
    print("|---|--:|--:|--:|--:|--:|")
    with Cluster(folder, PYTHONPATH="") as cluster:
        for name in ("first", "second"):
            cluster.add_worker(name)
        clocks = [time.perf_counter, cpu_clock(cluster.scheduler.pid), cpu_clock(None)]
        for label, suite in SUITES.items():
            (local,) = milliseconds_a_job(folder / "a.yaml", suite, clocks[:1], jobs=2)
            wall, scheduler, client = milliseconds_a_job(
                folder / "a.yaml", suite, clocks, cluster=cluster.address
            )
            print(
                f"| {suite[0]:,} {label} | {local:.2f} ms | {wall:.2f} ms | {wall / local:.2f} "
                f"| {scheduler:.3f} ms | {client:.3f} ms |"
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
