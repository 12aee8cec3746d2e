"""The bounds that `explain` prints, tried on the checks: half of them is allowed, and twice them is not."""

from __future__ import annotations

import re
from pathlib import Path

import pytest

from specrunner import Status, load
from specrunner.authoring.explain import explanations
from tests.support import Outcome, run_specs, write

pytestmark = pytest.mark.slow

OPS = """
    import torch
    import torch.distributed as dist
    from torch import nn

    class One(nn.Module):
        def __init__(self, off=0.0):
            super().__init__()
            self.off, self.weight = off, nn.Parameter(torch.ones(()))
            self.register_buffer("state", torch.ones(()))

        def forward(self, x):
            self.state.fill_(1 + self.off * (dist.get_rank() if dist.is_initialized() else 0))
            return x * self.weight
"""
SHIFTED = "op: x + OFF"
STEEPER = "op: x + OFF * (x - x.detach())"
APART = "op: {ops.One: [OFF]}, parallel: {mode: ddp, broadcast_buffers: false}, train: {steps: 1}"
FALLING = "op: ops.One, train: {steps: 1, loss: output.mean(), optimizer: {optim.SGD: {lr: OFF}}}"
# In each, the right value is 1, and the op is off by OFF.
TESTS = {
    "expect": (SHIFTED, "expect: {equals: 1}"),
    "expect written": (f"{SHIFTED}, tolerance: {{rtol: 0.01}}", "expect: {equals: 1}"),
    "matches": (SHIFTED, "matches: {op: torch.clone}"),
    "gradcheck": (STEEPER, "gradcheck"),
    "gradcheck written": (STEEPER, "gradcheck: {tolerance: {atol: 0.1}}"),
    "ranks": (APART, "ranks_agree: {buffers: true}"),
    "ranks written": (APART, "ranks_agree: {buffers: true, tolerance: {atol: 0.01}}"),
    "single written": (APART, "same_as_single: {tolerance: {atol: 0.01}}"),
    "loss": (FALLING, "loss_decreases"),
    "loss written too low": (FALLING, "loss_decreases: {tolerance: {rtol: 1.0e-20}}"),
    "loss written": (FALLING, "loss_decreases: {tolerance: {rtol: 0.01}}"),
}
DTYPES = ("float32", "float64")


def spec_line(test: str, dtype: str, side: str, off: float) -> str:
    keys, check = TESTS[test]
    start = f"name: {test} {dtype} {side}, dtype: {dtype}, inputs: {{x: {{shape: [2], fill: ones}}}}"
    return f"- {{{start}, {keys.replace('OFF', f'{off:.6e}')}, checks: [{check}]}}\n"


def printed_limit(folder: Path, test: str, dtype: str) -> float:
    write(folder, {"explained.yaml": "tests:\n" + spec_line(test, dtype, "explained", 0.5)})
    (explanation,) = explanations(load(folder / "explained.yaml"))
    rtol, atol = map(float, re.findall(r"^ +[ra]tol (\S+),", explanation, re.MULTILINE))
    return atol + rtol


@pytest.fixture(scope="module")
def outcome(tmp_path_factory: pytest.TempPathFactory) -> Outcome:
    folder = tmp_path_factory.mktemp("bounds")
    lines = [
        spec_line(test, dtype, side, factor * printed_limit(folder, test, dtype))
        for test in TESTS
        for dtype in DTYPES
        for side, factor in (("within", 0.5), ("beyond", 2))
    ]
    return run_specs(write(folder, {"ops.py": OPS, "a.yaml": "tests:\n" + "".join(lines)}), "a.yaml")


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("test", TESTS)
def test_the_check_applies_the_bounds_that_are_printed(outcome: Outcome, test: str, dtype: str) -> None:
    verdicts = [outcome.verdict(f"{test} {dtype} {side}") for side in ("within", "beyond")]
    # A loss must fall by more than its bounds.
    expected = [Status.FAILED, Status.PASSED] if test.startswith("loss") else [Status.PASSED, Status.FAILED]
    assert [verdict.status for verdict in verdicts] == expected, verdicts
