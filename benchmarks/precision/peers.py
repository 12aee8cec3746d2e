"""The two usual rules for comparing, and the check in plain torch that a case is what its label says."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from benchmarks.precision.cases import Case

SMALLEST_FAULT = 0.02
MOST_ROUNDINGS = 8


class Results:
    """A case's outputs and gradients: the op's, and the reference's in that dtype and in float64."""

    def __init__(self, case: Case) -> None:
        self.case, self.dtype = case, getattr(torch, case.dtype)
        self.actual = self._run(case.op(), self.dtype)
        self.baseline = self._run(case.reference(), self.dtype)
        self.exact = self._run(case.reference(), torch.float64)

    def assert_close_fails(self) -> bool:
        """A wider reference is first rounded to the op's dtype."""
        expected = self.baseline
        if self.case.reference_dtype:
            build = self.case.op if self.case.against_itself else self.case.reference
            expected = self._run(build(), getattr(torch, self.case.reference_dtype))
        try:
            torch.testing.assert_close(self.actual, [tensor.to(self.dtype) for tensor in expected])
        except AssertionError:
            return True
        return False

    def twice_the_baseline_fails(self) -> bool:
        return not all(
            (actual - exact).abs().max() <= 2 * (baseline - exact).abs().max()
            for actual, baseline, exact in zip(self.actual, self.baseline, self.exact, strict=True)
        )

    def wrong_label(self) -> str | None:
        """Why the case is not a right pair, or not a fault of 2% or more, on these inputs."""
        if self.case.is_fault:
            size = self._fault_size()
            return None if size >= 0.995 * SMALLEST_FAULT else f"the fault is only {size:.2%}"
        # Inner casts to float32 stay, so this tells functions apart only down to that precision.
        if (gap := _worst(self._unguarded(), self.exact)) > 1e-5:
            return f"the two sides differ by {gap:.1e} in float64"
        rounding = torch.finfo(self.dtype).eps / 2
        if (error := _worst(self.actual, self.exact) / rounding) > MOST_ROUNDINGS:
            return f"the op's error is {error:.1f} roundings"
        return None

    def _fault_size(self) -> float:
        """The relative error over the entries that the fault changes, or all of them for a loss of accuracy.

        Entries count as at least a quarter of their tensor's typical size, so that a large relative change
        of next to nothing is no fault.
        """
        sizes = [_worst(self.actual, self.exact)] if self.case.op.arguments.get("bug") else []
        for faulty, exact in zip(self._unguarded(), self.exact, strict=True):
            changed = (faulty - exact).abs() > 1e-4 * (exact.abs() + _rms(exact) / 10)
            if changed.any():
                sizes.append(_rms((faulty - exact)[changed]) / max(_rms(exact[changed]), _rms(exact) / 4))
        return max(sizes, default=0.0)

    def _unguarded(self) -> list[Tensor]:
        guards = {"half_only", "right_in_float64"} & self.case.op.arguments.keys()
        return self._run(self.case.op(**dict.fromkeys(guards, False)), torch.float64)

    def _run(self, op: Callable[..., Any], dtype: torch.dtype) -> list[Tensor]:
        inputs = [
            tensor.detach().to(dtype, copy=True).contiguous().requires_grad_(tensor.requires_grad)
            if tensor.is_floating_point()
            else tensor
            for tensor in self.case.inputs.values()
        ]
        leaves = [tensor for tensor in inputs if tensor.requires_grad]
        if isinstance(op, nn.Module):
            op.to(dtype).load_state_dict(self.case.weights)
            leaves += op.parameters()
        outputs = [output for output in pytree.tree_leaves(op(*inputs)) if output.requires_grad]
        generator = torch.Generator().manual_seed(0)
        incoming = [torch.randn(y.shape, generator=generator).to(self.dtype).to(y.dtype) for y in outputs]
        gradients = torch.autograd.grad(outputs, leaves, incoming, materialize_grads=True)
        return [tensor.detach() for tensor in (*outputs, *gradients) if tensor.numel()]


def _rms(tensor: Tensor) -> float:
    return tensor.double().square().mean().sqrt().item()


def _worst(tensors: list[Tensor], exact: list[Tensor]) -> float:
    """The largest relative root-mean-square error of any tensor. NaN counts as infinite."""
    return max(
        _rms((tensor - truth).nan_to_num(torch.inf, torch.inf)) / max(_rms(truth), 1e-30)
        for tensor, truth in zip(tensors, exact, strict=True)
    )
