"""How many cores a run counts, and which cases get more than one thread."""

import re

import pytest

from specrunner.execute.cores import cpu_quotas, usable_cores
from tests.support import run_specs, write

V1 = {"cpu/job/cpu.cfs_quota_us": "300000\n", "cpu/job/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("membership", "files", "quotas"),
    [
        ("0::/", {"cpu.max": "150000 100000\n"}, [2]),
        ("0::/", {"cpu.max": "max 100000\n"}, []),
        ("0::/a/b", {"a/cpu.max": "200000 100000", "a/b/cpu.max": "800000 100000"}, [8, 2]),
        ("0::/path/on/the/host", {"cpu.max": "50000 100000"}, [1]),
        ("0::/a", {"other/cpu.max": "100000 100000"}, []),
        ("3:cpuset:/other\n2:cpu,cpuacct:/job/step\n0::/", V1, [3]),
        ("2:cpu:/job", V1 | {"cpu/job/cpu.cfs_quota_us": "-1\n"}, []),
    ],
)
def test_a_quota_counts_wherever_it_is_above_the_process(tmp_path, membership, files, quotas):
    write(tmp_path, {"membership": membership, **files})
    assert list(cpu_quotas(tmp_path / "membership", tmp_path)) == quotas


def test_a_system_without_cgroups_has_no_quota(tmp_path):
    assert list(cpu_quotas(tmp_path / "membership", tmp_path)) == []


OPS = """
    import torch

    def threads(x):
        print(torch.get_num_threads())
        return x.sum()

    class Model(torch.nn.Linear):
        def forward(self, x):
            return threads(super().forward(x))
"""
SPEC = """
    defaults: {op: ops.threads, inputs: {x: {shape: [2, 512]}}, checks: [runs]}
    tests:
      - {name: "one: small"}
      - {name: "all: a large input", inputs: {x: {shape: [512, 512]}}}
      - {name: "one: small after large"}
      - {name: "all: large weights", op: {ops.Model: [512, 512]}}
      - {name: "one: a small training", op: {ops.Model: [512, 2]}, train: {steps: 1}}
      - {name: "all: a large training", op: {ops.Model: [512, 512]}, train: {steps: 1}}
      - {name: "all: a budget", checks: [budget: {time: 1min}]}
      - {name: "one: as the test says", inputs: {x: {shape: [512, 512]}}, settings: {threads: 1}}
      - {name: "one: a small rank", op: {ops.Model: [512, 2]}, parallel: {mode: ddp, world_size: 1}}
      - {name: "all: a large rank", op: {ops.Model: [512, 512]}, parallel: {mode: ddp, world_size: 1}}
"""


@pytest.mark.slow
@pytest.mark.skipif(usable_cores() == 1, reason="needs two cores")
def test_only_large_and_timed_cases_get_threads(tmp_path, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    outcome = run_specs(write(tmp_path, {"specs/ops.py": OPS, "specs/a.yaml": SPEC}), "-j", "1")
    assert outcome.code == 0, outcome.output
    for result in outcome.run.results:
        wanted = 1 if result.case.test.startswith("one") else usable_cores()
        assert set(re.findall(r"\d+$", result.stdout, re.MULTILINE)) == {str(wanted)}, result.case.test
    assert outcome.result("one: small").pids == outcome.result("one: small after large").pids
