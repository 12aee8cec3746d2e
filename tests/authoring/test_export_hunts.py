"""`export` of what a hunt finds, and of the keys that its findings are written with."""

from __future__ import annotations

from pathlib import Path

import pytest
import yaml

from tests.authoring.test_export import Ran, function_of, run_script
from tests.support import cli, write

pytestmark = pytest.mark.slow

OPS = """
    import os

    import torch
    from torch import nn

    BUG = not os.environ.get("FIXED")

    def blocked_sum(x):
        return x[:, : x.shape[1] // 4 * 4 if BUG else None].sum(1)

    def row_sum(x):
        return x.sum(1)

    def ignores_strides(x):
        return (x.as_strided(x.shape, (x.shape[1], 1)) if BUG else x).sin()

    def ignores_offset(x):
        return (x.as_strided(x.shape, x.stride(), 0) if BUG else x).sin()

    def ratio(x):
        return x / x if BUG else x * 0 + 1

    def unwritten(x):
        return x.sin() + 0 * (torch.empty_like(x) if BUG else 0)

    class Original(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(8, 2)

        def forward(self, x):
            return self.layer(x)

    class Port(nn.Module):
        def __init__(self):
            super().__init__()
            self.block = nn.Linear(8, 2)

        def forward(self, x):
            return self.block(x) + BUG
"""
SPEC = """
    defaults:
      inputs: {x: {shape: [4, 8]}}
      checks: {matches: {op: torch.sin}}
    tests:
      - {name: failed size, op: ops.blocked_sum, hunt: {vary: [sizes]}, checks: {matches: {op: ops.row_sum}}}
      - {name: failed found layout, op: ops.ignores_strides, hunt: {vary: [layouts]}}
      - {name: passed hunt, op: torch.sin, hunt: {trials: 3}, checks: runs}
      - {name: failed pattern, op: ops.ratio, inputs: {x: {shape: [8], pattern: some_zeros}}, checks: runs}
      - {name: failed transposed, op: ops.ignores_strides, inputs: {x: {shape: [4, 8], layout: transposed}}}
      - {name: failed permuted, op: ops.ignores_strides, inputs: {x: {shape: [4, 8], layout: permuted}}}
      - {name: failed sliced, op: ops.ignores_strides, inputs: {x: {shape: [4, 8], layout: sliced}}}
      - {name: failed offset by specrunner, op: ops.ignores_offset, inputs: {x: {shape: [8], layout: offset}}}
      - {name: passed huge by specrunner, op: x.sin(), inputs: {x: {shape: [4, 8], layout: huge_strides}}}
      - name: failed stress by specrunner
        op: ops.unwritten
        checks: {matches: {op: torch.sin, stress: {empty: nans}}}
      - name: failed renamed by specrunner
        op: ops.Port
        checks: {matches: {op: ops.Original, rename: {block: layer}}}
      - name: passed layout on ranks by specrunner
        op: {nn.Linear: [8, 2]}
        inputs: {x: {shape: [4, 8], layout: transposed}}
        parallel: {mode: ddp}
        checks: same_as_single
      - name: passed second training by specrunner
        op: {nn.Linear: [8, 2]}
        train: {accumulate: 2}
        checks: {trains_like: {accumulate: 1}}
      - name: passed plan by specrunner
        op: ops.Original
        parallel: {mode: tensor_parallel, plan: {layer: colwise}}
        checks: runs
"""
TESTS = [test["name"] for test in yaml.safe_load(SPEC)["tests"]]


@pytest.fixture(scope="module")
def script(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = write(tmp_path_factory.mktemp("hunts"), {"ops.py": OPS, "a.yaml": SPEC})
    done = cli(folder, "export", "a.yaml", "--output", "script.py")
    assert (done.returncode, "left out" in done.stderr) == (0, False), done.stderr
    return folder / "script.py"


@pytest.fixture(scope="module")
def ran(script: Path) -> Ran:
    return run_script(script, alone=False)


@pytest.mark.parametrize("test", TESTS)
def test_the_script_gives_the_verdict_in_the_form_that_can(script: Path, ran: Ran, test: str) -> None:
    assert ran.status(test) == test.split()[0], ran.stderr
    assert ("run_with_specrunner" in function_of(script.read_text(), test)) is test.endswith("by specrunner")


def test_the_script_passes_once_the_ops_are_mended(script: Path) -> None:
    mended = run_script(script, alone=False, FIXED="1")
    assert (mended.code, mended.stdout.count("passed: ")) == (0, len(TESTS)), mended.stderr


@pytest.mark.parametrize(
    ("test", "words"),
    [("failed size", "A hunt found these inputs"), ("passed hunt", "Only the written inputs are repeated")],
)
def test_it_says_which_inputs_it_holds(script: Path, test: str, words: str) -> None:
    assert words in " ".join(function_of(script.read_text(), test).split())
