"""`export`, judged by running its scripts. Most run where specrunner cannot be imported."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

from tests.support import ROOT, cli, environment, run_specs, write

pytestmark = pytest.mark.slow

OPS = """
    import dataclasses
    import hashlib
    import os

    import torch
    from torch import nn

    BUG = float(not os.environ.get("FIXED"))

    def custom(forward, backward):
        class Custom(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return forward(x)

            @staticmethod
            def backward(ctx, grad):
                return backward(ctx.saved_tensors[0], grad)

        return Custom.apply

    def flat(grad):
        return grad.as_strided(grad.shape, grad.contiguous().stride()) if BUG else grad

    sign = custom(torch.sin, lambda x, g: (1 - 2 * BUG) * g * x.cos())
    tiny = custom(lambda x: 1e-8 * x.sin(), lambda x, g: (1 - BUG) * 1e-8 * g * x.cos())
    clipped = custom(torch.sin, lambda x, g: (g.clamp(-5, 5) if BUG else g) * x.cos())
    strided = custom(torch.sin, lambda x, g: flat(g) * x.cos())
    second = custom(torch.sin, lambda x, g: g * (x.cos() + BUG * (x - x.detach())))

    def broken(x):
        return x.view(7) if BUG else x * 2

    def lenient(x):
        if not BUG:
            raise ValueError('say "no"')
        return x * 2

    def unlucky(x):
        return x / 0 if BUG and x[0, 0] > 1 else x

    def restless(x):
        return x + BUG * torch.rand(())

    def boxed(x):
        return Box(x.sin())

    @dataclasses.dataclass
    class Box:
        value: torch.Tensor

    class Gain(nn.Module):
        def __init__(self):
            super().__init__()
            self.gain = nn.Parameter(torch.ones(3))

        def forward(self, x):
            return x * (self.gain + BUG * (self.gain - self.gain.detach()))

    class Digest(nn.Module):
        def __init__(self, label):
            super().__init__()
            self.label, self.fc, self.norm = label, nn.Linear(3, 2), nn.LayerNorm(2)

        def forward(self, x, *others):
            digest = hashlib.sha256()
            for each in (x, *others, *self.parameters()):
                digest.update(repr((each.dtype, each.stride(), each.tolist())).encode())
            print("digest", self.label, digest.hexdigest())
            return self.norm(self.fc(x))

    class Release(nn.Module):
        def __init__(self, scale, shift):
            super().__init__()
            self.scale = nn.Parameter(scale * torch.arange(1.0, 4))
            self.register_buffer("shift", torch.tensor(shift))

        def forward(self, x):
            return x * self.scale / self.shift

    def drifted():
        return Release(2 + BUG, 2.0)

    def long_product(x):
        return (x @ x.T) * (1 + 0.1 * BUG)

    def summed_product(x):
        return sum(part @ part.T for part in x.chunk(4, 1))

    class Centred(nn.Linear):
        def forward(self, x):
            return super().forward(x - BUG * x.mean(0))
"""
OPERATORS = """
    import torch

    library = torch.library.Library("exported", "DEF")
    library.define("twice(Tensor x) -> Tensor")
    library.impl("twice", lambda x: 2 * x, "CompositeImplicitAutograd")
"""
SPEC = """
    defaults:
      inputs: {x: {shape: [4, 3]}}
    tests:
      - {name: failed sign, op: ops.sign, inputs: {x: {shape: [300, 300]}}}
      - {name: failed tiny, op: ops.tiny}
      - {name: failed clipped, op: ops.clipped}
      - {name: failed strided, op: ops.strided}
      - {name: failed parameter, op: ops.Gain}
      - {name: failed second order, op: ops.second, checks: gradgradcheck}
      - {name: failed known, op: ops.broken, checks: runs, known_failure: true}
      - {name: failed nothing raised, op: ops.lenient, checks: {raises: {type: ValueError, message: '"no"'}}}
      - name: failed gradient value
        op: ops.sign
        checks:
          - expect:
              of: grad.x
              equals: x.cos()
      - {name: failed reference, op: ops.sign, checks: {matches: {op: torch.sin}}}
      - name: failed own weights
        op: {ops.drifted: []}
        checks: {matches: {op: {ops.Release: [1, 1.0]}, weights: own}}
      - name: passed own weights
        op: {ops.Release: [2, 2.0]}
        checks: {matches: {op: {ops.Release: [1, 1.0]}, weights: own}}
      - name: passed copied weights
        op: {ops.Release: [3, 2.0]}
        checks: {matches: {op: {ops.Release: [1, 1.0]}, weights: copy}}
      - name: failed weights from a file
        op: {ops.drifted: []}
        checks: {matches: {weights: old.pt}}
      - name: passed autocast
        op: {nn.Linear: [3, 2]}
        dtype: float32
        settings: {autocast: bfloat16}
        checks: {matches: {autocast: false, tolerance: {atol: 0.1}}}
      - {name: failed on a later draw, op: ops.unlucky, checks: runs, repeat: 20}
      - {name: passed operator, op: torch.ops.exported.twice, imports: operators, checks: runs}
      - {name: passed dropout, op: nn.Dropout}
      - {name: passed precision, op: {nn.Linear: [3, 2]}, dtype: float32, checks: {matches: {dtype: float64}}}
      - {name: passed constructor, op: {nn.GroupNorm: [2, 3]}, checks: {raises: {type: ValueError}}}
      - name: 'passed \"\"\" \\ $$HOME "'
        op: torch.tanh
        checks: {expect: {min: -1, max: 1, shape: [4, 3], dtype: float64, finite: true}}
      - name: passed digest
        op: {ops.Digest: [short]}
        dtype: float32
        weights: {fc.bias: 0.1}
        inputs: &awkward
          x: {shape: [4, 3], mean: 2, std: 0.1, layout: noncontiguous}
          narrow: {shape: [300], fill: uniform, low: 0.1, high: 0.101, dtype: bfloat16}
          index: {shape: [5], fill: integers, high: 9}
          basis: {shape: [3, 3], fill: orthogonal}
          stored: {file: stored.npy}
          derived:
            formula: x.exp() + torch.rand(3)
        checks: runs
"""
NOT_PLAIN = """
      - {name: failed narrow by specrunner, op: ops.sign, dtype: bfloat16}
      - {name: passed on a kink by specrunner, op: torch.relu, inputs: {x: {shape: [8], fill: edges}}}
      - {name: failed repeated by specrunner, op: ops.restless, checks: repeatable}
      - name: passed rounding by specrunner
        op: {nn.Linear: [64, 32]}
        dtype: float32
        settings: {autocast: bfloat16}
        inputs: {x: {shape: [16, 64]}}
        checks: {matches: {autocast: false}}
      - name: failed beyond rounding by specrunner
        op: ops.long_product
        dtype: bfloat16
        inputs: {x: {shape: [16, 64]}}
        checks: {matches: {op: ops.summed_product}}
      - name: failed stored weights by specrunner
        op: {ops.drifted: []}
        settings: {threads: 1}
        checks: {matches: {weights: old.pt}}
      - {name: passed boxed by specrunner, op: ops.boxed, checks: runs}
      - name: passed digest by specrunner
        op: {ops.Digest: [full]}
        settings: {deterministic: true}
        inputs: *awkward
        checks: runs
      - name: passed large by specrunner
        op: torch.neg
        settings: {threads: 1}
        inputs: {x: {shape: [4300000]}}
        checks: {runs: {backward: false}}
"""
LEFT_OUT = """
      - {name: postponed, op: torch.sin, skip: not today}
      - {name: vanishes, op: os._exit, inputs: {status: 0}, checks: runs}
      - {name: elsewhere, op: torch.sin, env: {MODE: other}}
      - {name: misspelt, op: torch.sinn}
"""
RANKS = """
    defaults:
      inputs: {x: {shape: [5, 3]}}
      parallel: {mode: ddp}
      train: {steps: 2}
    tests:
      - {name: centred, op: {ops.Centred: [3, 2]}}
      - name: in full
        op: [{nn.Linear: [3, 2]}, {nn.BatchNorm1d: [2]}]
        settings: {threads: 1}
      - {name: sharded, op: {nn.Linear: [3, 1]}, parallel: {mode: fsdp}}
"""
TESTS = [test["name"].replace("$$", "$") for test in yaml.safe_load(SPEC + NOT_PLAIN)["tests"]]
DATA = ("a.yaml", "stored.npy", "old.pt")
PLAIN = [test for test in TESTS if not test.endswith("by specrunner")]


@dataclass
class Ran:
    code: int
    stdout: str
    stderr: str

    def status(self, test: str) -> str:
        if f"passed: a.yaml::{test}[" in self.stdout:
            return "passed"
        return "failed" if f"a.yaml::{test}[" in self.last else ""

    @property
    def last(self) -> str:
        """The error that ended the script, if it is an AssertionError."""
        _, start, rest = self.stderr.rpartition("\nAssertionError: a.yaml")
        return start and start + rest


def run_script(script: Path, *, alone: bool = True, **env: str) -> Ran:
    """From another folder. If `alone`, specrunner and the packages that it brings along are made to fail."""
    packages = ("specrunner", "psutil", "safetensors", "yaml", "jsonschema", "rich", "typer", "watchfiles")
    elsewhere = write(script.parent / "elsewhere", {f"absent/{x}.py": "raise ImportError" for x in packages})
    done = subprocess.run(
        [sys.executable, script],
        cwd=elsewhere,
        env=environment(**{"PYTHONPATH": str(elsewhere / "absent")} if alone else {}, **env),
        capture_output=True,
        text=True,
        timeout=600,
    )
    return Ran(done.returncode, done.stdout, done.stderr)


def function_of(script: str, test: str) -> str:
    (found,) = (each for each in script.split("\ndef ") if f'"""a.yaml::{test}[' in each)
    return found


@pytest.fixture(scope="module")
def folder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    files = {"ops.py": OPS, "operators.py": OPERATORS, "a.yaml": SPEC + NOT_PLAIN + LEFT_OUT}
    folder = write(tmp_path_factory.mktemp("export"), files)
    np.save(folder / "stored.npy", np.random.RandomState(0).standard_normal(500))
    torch.save({"scale": torch.arange(1.0, 4), "shift": torch.tensor(1.0)}, folder / "old.pt")
    return folder


@pytest.fixture(scope="module")
def exported(folder: Path) -> subprocess.CompletedProcess[str]:
    done = cli(folder, "export", "a.yaml")
    assert done.returncode == 0, done.stderr
    (folder / "script.py").write_text(done.stdout)
    return done


@contextlib.contextmanager
def only_the_ops_in(folder: Path) -> Iterator[None]:
    moved = {name: (folder / name).rename(folder / f"{name}.away") for name in DATA}
    try:
        yield
    finally:
        for name, file in moved.items():
            file.rename(folder / name)


@pytest.fixture(scope="module")
def ran(folder: Path, exported: object) -> Ran:
    with only_the_ops_in(folder):
        return run_script(folder / "script.py", alone=False)


@pytest.fixture(scope="module")
def digests(folder: Path) -> list[str]:
    printed = "".join(result.stdout for result in run_specs(folder, "a.yaml", "-k", "digest").run.results)
    return re.findall("digest .*", printed)


@pytest.mark.parametrize("test", TESTS)
def test_the_script_gives_the_verdict(ran: Ran, test: str) -> None:
    assert ran.status(test) == test.split()[0], ran.stderr


def test_plain_torch_gives_it_without_specrunner(folder: Path, exported: object) -> None:
    with only_the_ops_in(folder):
        ran = run_script(folder / "script.py")
    assert [ran.status(test) for test in PLAIN] == [test.split()[0] for test in PLAIN], ran.stderr


@pytest.mark.parametrize("test", [test for test in TESTS if '"' not in test])
def test_only_what_plain_torch_cannot_judge_calls_specrunner_and_says_so(
    exported: subprocess.CompletedProcess[str], test: str
) -> None:
    function = function_of(exported.stdout, test)
    assert (
        ("run_with_specrunner" in function) is ("so it calls specrunner" in function) is (test not in PLAIN)
    )


def test_a_pass_by_rounding_says_so(exported: subprocess.CompletedProcess[str]) -> None:
    function = function_of(exported.stdout, "passed rounding by specrunner")
    assert "passes because rounding explains that" in " ".join(function.split())


def test_a_script_is_short_and_says_what_it_needs(folder: Path) -> None:
    done = cli(folder, "export", "a.yaml::failed repeated by specrunner")
    assert done.stdout.count("\n") < 120
    assert "The script needs specrunner" in done.stdout
    assert "The script needs specrunner" in done.stderr
    (folder / "short.py").write_text(done.stdout)
    without_it = run_script(folder / "short.py")
    assert without_it.code == 1
    assert without_it.stderr.splitlines()[-1].startswith("Undecided: ")


def test_the_script_passes_once_the_ops_are_mended(folder: Path, ran: Ran) -> None:
    mended = run_script(folder / "script.py", alone=False, FIXED="1")
    assert (ran.code, mended.code) == (1, 0), mended.stderr
    assert mended.stdout.count("passed: ") == len(TESTS)


def test_inputs_and_weights_are_those_of_run_to_the_bit(ran: Ran, digests: list[str]) -> None:
    assert len(digests) == 2
    assert re.findall("^digest .*", ran.stdout, re.MULTILINE) == digests


def test_a_full_script_needs_only_torch_and_numpy(folder: Path, digests: list[str], tmp_path: Path) -> None:
    plain = SPEC[SPEC.index("      - name: passed digest") :]
    start = SPEC[: SPEC.index("      - {name: failed tiny")]
    write(tmp_path, {"ops.py": OPS, "a.yaml": start + plain + NOT_PLAIN})
    for name in ("stored.npy", "old.pt"):
        shutil.copy(folder / name, tmp_path)
    assert cli(tmp_path, "export", "a.yaml", "--full", "--output", "script.py").returncode == 0
    with only_the_ops_in(tmp_path):
        ran = run_script(tmp_path / "script.py")
    tests = ["failed sign", "passed digest", *(test for test in TESTS if test not in PLAIN)]
    assert [ran.status(test) for test in tests] == [test.split()[0] for test in tests], ran.stderr
    assert "ImportError" not in ran.stderr
    assert "has the wrong sign" in ran.last
    assert re.findall("^digest .*", ran.stdout, re.MULTILINE) == digests


@pytest.mark.parametrize("words", ["not today", "has no `sinn`", "exited with status 0", "its `env`"])
def test_what_is_left_out_is_named(exported: subprocess.CompletedProcess[str], words: str) -> None:
    assert words in exported.stderr


def test_a_case_that_cannot_be_exported_is_refused(folder: Path) -> None:
    done = cli(folder, "export", "a.yaml::postponed")
    assert (done.returncode, done.stdout) == (2, "")
    assert "No case can be exported" in done.stderr


def test_training_on_ranks(tmp_path: Path) -> None:
    """Plain torch repeated the failure, or it would not have been chosen. Mended, it must pass."""
    write(tmp_path, {"ops.py": OPS, "a.yaml": RANKS})
    assert cli(tmp_path, "export", "a.yaml", "--output", "script.py").returncode == 0
    centred = function_of((tmp_path / "script.py").read_text(), "centred")
    assert "this failed" in centred
    assert "specrunner" not in centred
    ran = run_script(tmp_path / "script.py", alone=False, FIXED="1")
    assert [ran.status(test) for test in ("centred", "in full", "sharded")] == ["passed", "failed", "passed"]
    assert "single run" in ran.last

    assert cli(tmp_path, "export", "a.yaml::in full", "--full", "--output", "full.py").returncode == 0
    assert "single run" in run_script(tmp_path / "full.py").last


def test_a_check_from_a_plugin(tmp_path: Path) -> None:
    example = ROOT / "examples" / "batch-independence"
    entry_point = "[specrunner.checks]\nbatch_independent = batch_independence:MANIFEST"
    write(tmp_path, {"p-1.dist-info/METADATA": "Name: p", "p-1.dist-info/entry_points.txt": entry_point})
    shutil.copy(example / "example.yaml", tmp_path / "a.yaml")
    env = {"PYTHONPATH": os.pathsep.join(map(str, (ROOT, tmp_path, example)))}
    assert cli(tmp_path, "export", "a.yaml", "--output", "script.py", env=env).returncode == 0
    ran = run_script(tmp_path / "script.py", alone=False, **env)
    assert ran.status("layer norm treats each sample alone") == "passed", ran.stderr
    assert ran.status("batch norm does not") == "failed"
    assert "Error" not in ran.last.removeprefix("\nAssertionError")
    assert "batch_independent" in cli(tmp_path, "explain", "a.yaml", env=env).stdout
