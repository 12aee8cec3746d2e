"""Faults of the device, budgets, workers and ranks that share it, and snapshots."""

import pytest
import torch
from safetensors.torch import load_file

from tests.gpu.running import SAMPLES, assert_as_named_on, run_sample
from tests.support import named_tests


def each_test_of(name):
    return pytest.mark.parametrize("test", named_tests(SAMPLES / name), ids=lambda test: test["name"])


@pytest.fixture(scope="module")
def faults(tmp_path_factory, device):
    one_gpu = ("--gpus", "0") if device == "cuda" else ()
    return run_sample(tmp_path_factory.mktemp("faults"), "faults.yaml", device, "-j", "1", *one_gpu)


@pytest.fixture(scope="module")
def parallel(tmp_path_factory, device):
    flags = ("-j", "6", "--workers-per-gpu", "3")
    return run_sample(tmp_path_factory.mktemp("parallel"), "parallel.yaml", device, *flags)


@each_test_of("faults.yaml")
def test_a_fault_costs_only_its_own_case(device, faults, test):
    assert_as_named_on(device, faults, test)


@each_test_of("parallel.yaml")
def test_parallel_work_ends_as_named(device, parallel, test):
    assert_as_named_on(device, parallel, test)
    if (backend := test["name"].split()[-1]) in ("gloo", "nccl"):
        assert backend in parallel.results(test["name"])[0].stdout


def test_several_workers_share_a_device(parallel):
    pool = parallel.result("passed: a pool")
    assert len(pool.pids) > len(pool.devices)


def test_snapshots_agree_across_devices_and_catch_a_change(tmp_path, device):
    def run(*flags, env=None):
        devices = ", ".join(dict.fromkeys(["cpu", device]))
        outcome = run_sample(tmp_path, "snapshots.yaml", devices, *flags, env=env)
        return {result.case.device: result.verdict.status for result in outcome.run.results}

    assert run("--update-snapshots") == run() == {"cpu": "passed", device: "passed"}
    assert run(env={"DRIFT": "0.001"}) == {"cpu": "failed", device: "failed"}
    stored = [load_file(file) for file in (tmp_path / "__snapshots__").glob("*.safetensors")]
    assert len(stored) == len({"cpu", device})
    torch.testing.assert_close(stored[0], stored[-1])
