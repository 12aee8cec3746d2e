"""Dask workers as they are on real clusters: late, with different GPUs, under a nanny and short of memory."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from specrunner.core.modes import Parallel
from specrunner.core.results import errored, skipped
from specrunner.execute.engines.dask import _JobQueue
from specrunner.execute.engines.dask_worker import Fit
from tests.execute.cluster.dask_cluster import Cluster
from tests.execute.imaginary import with_gpus
from tests.execute.processes import wait_for
from tests.execute.test_scheduler import job
from tests.support import run_specs, write

OPS = """
    import os, pathlib, time, torch

    def variables(*, names, seconds=0):
        pathlib.Path(os.environ["FENCE_LOG"] + ".ran").touch()
        time.sleep(seconds)
        print(*(os.environ.get(name) for name in names), end="")
        return torch.zeros(1)
"""
HEAD = "defaults: {op: ops.variables, checks: [runs]}\ntests:\n"


def run_on(cluster, folder, test):
    write(folder, {"specs/ops.py": OPS, "specs/a.yaml": HEAD + test})
    return run_specs(folder, "--cluster", cluster.address, "--cluster-wait", "5min", env=cluster.env)


@pytest.mark.slow
def test_a_gpu_case_waits_for_a_worker_that_has_not_joined_yet(tmp_path):
    test = "- {name: t, devices: [cpu, cuda], options: {names: [MACHINE]}}"
    with ThreadPoolExecutor() as threads, Cluster(tmp_path) as cluster:
        cluster.add_worker("early", CUDA_VISIBLE_DEVICES="")
        running = threads.submit(run_on, cluster, tmp_path / "project", test)
        wait_for((tmp_path / "fence.log.ran").exists)
        cluster.add_worker("late", **with_gpus("full,ok"))
        outcome = running.result()
    assert [(each.stdout, each.devices) for each in outcome.run.results] == [
        ("early", ("cpu",)),
        ("late", ("cuda:1",)),
    ]
    assert outcome.code == 0
    assert any("cuda:0 cannot be used" in warning for warning in outcome.run.warnings)


@pytest.mark.slow
def test_a_worker_under_a_nanny_that_spills_everything(tmp_path, monkeypatch):
    names = ["OMP_NUM_THREADS", "MALLOC_TRIM_THRESHOLD_", "PYTHONHASHSEED", "MKL_NUM_THREADS"]
    for name in names:
        monkeypatch.delenv(name, raising=False)
    test = f"- {{name: t, options: {{names: {names}, seconds: 0.5}}, matrix: {{seed: [1, 2, 3]}}}}"
    with Cluster(tmp_path) as cluster:
        flags = ("--nanny", "--nthreads", "1", "--memory-limit", "4GB")
        cluster.add_worker(
            "full", flags, MKL_NUM_THREADS="3", DASK_DISTRIBUTED__WORKER__MEMORY__TARGET="1e-9"
        )
        outcome = run_on(cluster, tmp_path / "project", test)
    assert outcome.code == 0, outcome.output
    assert [each.stdout for each in outcome.run.results] == ["None None None 3"] * 3
    assert len({each.pids for each in outcome.run.results}) == 1


def queue_of(*jobs):
    results = []
    return _JobQueue(jobs, results.append), results


def test_ranks_go_to_the_machine_that_has_most_gpus_for_them():
    single, ranks = job(0), job(1, parallel=Parallel("ddp", world_size=4))
    queue, _ = queue_of(single, ranks)
    queue.opening.add("large")
    queue.add_machine("small", [Fit(None, 1), Fit(None, 1)])
    assert [queue.take("small", 9, 1), queue.take("small", 9, 1)] == [[single], []]
    queue.opening.clear()
    queue.add_machine("large", [Fit(None, 1), Fit(None, 2)])
    assert queue.take("small", 9, 1) == []
    assert queue.take("large", 9, 1) == [ranks]
    queue.remove_machine("large")
    queue.lose([ranks], "large")
    assert queue.take("small", 9, 1) == [ranks]


def test_nccl_waits_for_a_machine_with_a_gpu_for_each_rank():
    two, four = (job(n, parallel=Parallel("ddp", world_size=n, backend="nccl")) for n in (2, 4))
    queue, results = queue_of(two, four)
    queue.add_machine("pair", [Fit(None, 2), Fit(None, 2)])
    assert [queue.take("pair", 9, 1), queue.take("pair", 9, 1)] == [[two], []]
    assert queue.end_unmet() == 1
    assert "Needs a Dask worker with 4 GPUs" in results[0].verdict.headline


def test_a_broken_gpu_outranks_an_absent_one():
    queue, results = queue_of(job(0))
    for machine, verdict in enumerate([skipped("None."), errored("Broken."), skipped("None.")]):
        queue.add_machine(str(machine), [Fit(verdict, 0)])
    queue.end_unmet()
    assert results[0].verdict.headline == "Broken."
