"""Real workers on an imaginary driver: which GPUs are used, and what a broken one costs."""

import asyncio
import os

import pytest

from specrunner.core.modes import Parallel
from specrunner.core.setups import Setup
from specrunner.core.values import Name
from specrunner.execute.engines.torchrun_follower import HostInfo
from specrunner.execute.process.messages import Accelerator
from specrunner.execute.process.servers import Servers
from specrunner.execute.requirements import reason_to_skip
from tests.execute.imaginary import with_gpus
from tests.support import cli, run_specs, write

OPS = """
    import torch

    def current(then=None):
        print(torch.imaginary_driver.current, end="")
        if then is not None:
            torch.accelerator.set_device_index(then)
        return torch.zeros(1)

    def adam():
        weight = torch.zeros(1, requires_grad=True)
        weight.sum().backward()
        torch.optim.Adam([weight]).step()
        return current()
"""
SPEC = """
    defaults: {op: ops.current, checks: [runs]}
    tests:
      - {name: on the CPU, op: ops.adam, tags: [cpu]}
      - {name: anywhere, device: cuda, matrix: {seed: {from: 1, to: 8}}}
      - {name: on a broken one, device: "cuda:1"}
      - {name: on an absent one, device: "cuda:7"}
      - {name: it selects another, device: "cuda:0", options: {then: 4}, matrix: {seed: [1, 2, 3]}}
      - {name: it requires one, requires: {gpus: 1}}
      - {name: it renumbers them, device: cuda, env: {CUDA_VISIBLE_DEVICES: "4"}}
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return write(tmp_path_factory.mktemp("gpus"), {"specs/ops.py": OPS, "specs/a.yaml": SPEC})


@pytest.fixture(scope="module")
def outcome(project):
    return run_specs(project, "-j", "1", env=with_gpus("ok,full,fatal,unnamed,ok,mig"))


@pytest.mark.slow
def test_a_gpu_that_cannot_be_used_is_left_out_with_a_warning(outcome):
    assert outcome.run.fatal is None
    full, fatal, unnamed = outcome.run.warnings
    assert full == "cuda:1 cannot be used: RuntimeError: CUDA error: out of memory"
    assert fatal.startswith("cuda:2 cannot be used")
    assert "SIGABRT" in fatal
    assert unnamed.startswith("cuda:3 cannot be used")
    assert outcome.run.properties["devices"] == "cpu, cuda:0 (Imaginary), cuda:4 (Imaginary)"
    used = {(each.verdict.status, each.devices, each.stdout) for each in outcome.results("anywhere")}
    assert used == {("passed", ("cuda:0",), "0"), ("passed", ("cuda:4",), "4")}


@pytest.mark.slow
def test_a_case_for_a_broken_gpu_is_an_error_and_one_for_an_absent_gpu_a_skip(outcome):
    assert outcome.verdict("on a broken one").kind == "DeviceError"
    assert outcome.verdict("on an absent one").status == "skipped"


@pytest.mark.slow
def test_work_stays_on_the_gpu_that_it_is_given(outcome):
    moving = outcome.results("it selects another")
    assert len({each.pids for each in moving}) == 1
    assert [each.stdout for each in moving] == ["0"] * 3
    requiring = outcome.result("it requires one")
    assert requiring.devices == (f"cuda:{requiring.stdout}",)
    assert "`env` sets CUDA_VISIBLE_DEVICES" in outcome.verdict("it renumbers them").headline


@pytest.mark.slow
def test_a_run_on_the_cpu_opens_no_gpu_even_with_an_optimizer(project, tmp_path):
    log = tmp_path / "opened"
    outcome = run_specs(project, "--tag", "cpu", env=with_gpus("ok,full", IMAGINARY_LOG=str(log)))
    assert (outcome.code, outcome.run.warnings, log.exists()) == (0, (), False)


@pytest.mark.slow
def test_a_driver_that_crashes_costs_only_the_cases_for_it(project):
    outcome = run_specs(project, "-k", "on the CPU", "-k", "anywhere", env=with_gpus("dead"))
    assert outcome.verdict("on the CPU").status == "passed"
    assert {each.verdict.kind for each in outcome.results("anywhere")} == {"DeviceError"}
    assert "SIGABRT" in outcome.run.warnings[0]


@pytest.mark.slow
def test_doctor_tries_each_gpu(project):
    done = cli(project, "doctor", env=with_gpus("full,ok"))
    assert done.returncode == 1
    assert "cpu, cuda:1 (Imaginary)" in done.stdout
    assert "cuda:0 cannot be used: RuntimeError: CUDA error: out of memory" in done.stdout


@pytest.mark.parametrize(
    ("device", "has_float64", "dtype", "mode", "words"),
    [
        ("mps", False, "float64", None, "mps:0 has no float64"),
        ("xpu", False, "complex128", None, "xpu:0 has no complex128"),
        ("mps", False, "float32", "ddp", "neither takes tensors on mps"),
        ("xpu", True, "float64", "fsdp", "neither takes tensors on xpu"),
        ("mps", False, "float32", "pool", None),
        ("xpu", True, "float64", None, None),
        ("cuda", True, "float64", "ddp", None),
    ],
)
def test_what_a_device_cannot_do_is_a_skip_with_the_reason(device, has_float64, dtype, mode, words):
    setup = Setup(Name("op"), "", (), device=device, dtype=dtype, parallel=mode and Parallel(mode))
    reason = reason_to_skip(setup, {f"{device}:0": Accelerator("", "", has_float64)}, "2.13.0")
    assert words in reason if words else reason is None


def test_under_torchrun_a_gpu_is_known_by_its_uuid():
    def identity(node, device, uuid):
        return HostInfo("host", node, {}, {device: Accelerator("", uuid, True)}, ()).identity_of(device)

    assert identity(0, "cuda:0", "a") != identity(0, "cuda:0", "b")
    assert identity(0, "cuda:0", "a") == identity(0, "cuda:1", "a")
    assert identity(0, "cuda:0", "") != identity(1, "cuda:0", "")


@pytest.mark.parametrize("is_answered", [True, False])
def test_descriptors_stay_open_until_the_fork_server_has_them(tmp_path, monkeypatch, is_answered):
    monkeypatch.setenv("SPECRUNNER_START_METHOD", "spawn")

    async def main():
        servers = Servers(str(tmp_path))
        try:
            child = servers.warm_up({}).request(training=False)
            sent = list(child.child_ends)
            assert len([os.fstat(each) for each in sent]) == 4
            async with asyncio.timeout(60):
                while is_answered and not child.pid:
                    await asyncio.sleep(0.01)
            assert bool(child.child_ends) != is_answered
        finally:
            servers.close()
        for each in sent:
            with pytest.raises(OSError, match="Bad file descriptor"):
                os.fstat(each)

    asyncio.run(main())
