"""float32 is judged by TensorFloat-32's precision only where an operator runs in it. A CPU plays the GPU."""

import pytest

from tests.support import run_specs, write

OPS = """
    import torch

    from specrunner.runtime import tf32

    tf32.kinds_in_tf32 = lambda device: ["conv"]


    def rounded(x):
        \"""To ten bits, as a tensor core reads its float32 operands.\"""
        if x.dtype is not torch.float32:
            return x
        bits = (x.detach().view(torch.int32) + 0x1000) & ~0x1FFF
        return x + (bits.view(torch.float32) - x.detach())


    def conv(x, weight, gain=1):
        return torch.conv1d(rounded(x), rounded(weight)) * (gain if x.dtype is torch.float32 else 1)


    def product(x, weight):
        return rounded(x).flatten(1)[:, :24] @ rounded(weight).flatten(1).T
    """
SPEC = """
    defaults:
      dtype: float32
      inputs: {x: {shape: [2, 8, 64]}, weight: {shape: [4, 8, 3]}}
      checks: [matches: {dtype: float64}]
    tests:
      - {name: conv, op: ops.conv}
      - {name: wrong conv, op: ops.conv, options: {gain: 1.02}}
      - {name: product, op: ops.product}
    """


@pytest.mark.slow
def test_only_operators_in_tf32_get_its_precision(tmp_path):
    outcome = run_specs(write(tmp_path, {"ops.py": OPS, "a.yaml": SPEC}), "a.yaml")
    assert outcome.verdict("conv").data["rounding"]["dtype"] == "tf32"
    assert [outcome.verdict(name).status for name in ("wrong conv", "product")] == ["failed", "failed"]
