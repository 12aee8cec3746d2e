"""Short ways to make an op with a chosen backward, and to ask for a verdict on it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from specrunner.gradients import (
    GradientResult,
    ModuleFunction,
    Operand,
    OutputTensors,
    Settings,
    Slots,
    check_gradients,
    check_second_gradients,
)

Op = Callable[..., Any]


def normal(*shape: int, dtype: torch.dtype = torch.float64) -> Tensor:
    return torch.randn(shape, dtype=torch.complex128 if dtype.is_complex else torch.float64).to(dtype)


def uniform(low: float, high: float, *shape: int) -> Tensor:
    return torch.empty(shape, dtype=torch.float64).uniform_(low, high)


def edges(*shape: int) -> Tensor:
    """Zeros, ±1 and ties among ordinary values."""
    return torch.where(torch.rand(shape) < 0.7, torch.randint(-1, 2, shape).double(), normal(*shape))


def values(*entries: Any) -> Tensor:
    return torch.tensor(entries, dtype=torch.float64)


def custom(forward: Op, backward: Op, jvp: Op | None = None) -> Op:
    """An op whose backward is `backward(gradient, *inputs)`, and whose jvp is `jvp(*tangents, *inputs)`."""

    class Custom(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *inputs: Tensor) -> Tensor:
            ctx.save_for_backward(*inputs)
            ctx.save_for_forward(*inputs)
            return forward(*inputs)

        @staticmethod
        def backward(ctx: Any, gradient: Tensor) -> Any:
            return backward(gradient, *ctx.saved_tensors)

    if jvp:
        Custom.jvp = staticmethod(lambda ctx, *tangents: jvp(*tangents, *ctx.saved_tensors))
    return Custom.apply


def tampered(x: Tensor, change: Callable[[Tensor], Tensor]) -> Tensor:
    """The identity, with `change` applied to its gradient."""
    return custom(torch.clone, lambda gradient, _: change(gradient))(x)


def skewed(x: Tensor, factor: float, entry: int | slice = slice(None)) -> Tensor:
    scale = torch.ones(x.numel(), dtype=x.dtype, device=x.device)
    scale[entry] = factor
    return tampered(x, lambda gradient: gradient * scale.view(x.shape))


def text_of(result: GradientResult) -> str:
    return "\n".join((result.headline, *result.details, *result.notes))


@dataclass
class Checker:
    """Inputs are named x, y and z, and a module's parameters by their own names."""

    seed: int

    def __call__(
        self, op: Op, *inputs: Tensor, second: bool = False, symmetric: bool = False, **settings: Any
    ) -> GradientResult:
        operands = [Operand(name, x, symmetric=symmetric) for name, x in zip("xyz", inputs, strict=False)]
        modules = [op] if isinstance(op, nn.Module) else []
        for module in modules:
            state = (*module.named_parameters(), *module.named_buffers())
            operands += [Operand(name, tensor, tensor.requires_grad, held=True) for name, tensor in state]
        outputs = OutputTensors()
        function = ModuleFunction(
            lambda tensors: outputs(op(*tensors[: len(inputs)])), Slots(modules, operands)
        )
        method = check_second_gradients if second else check_gradients
        return method(function, operands, Settings(seed=self.seed, **{"error_maps": False} | settings))

    def passes(self, op: Op, *inputs: Tensor, says: str = "", **settings: Any) -> GradientResult:
        return self._ends("passed", says, op, *inputs, **settings)

    def fails(self, op: Op, *inputs: Tensor, says: str = "", **settings: Any) -> GradientResult:
        return self._ends("failed", says, op, *inputs, **settings)

    def has_no_verdict(self, op: Op, *inputs: Tensor, says: str = "", **settings: Any) -> GradientResult:
        return self._ends("undecided", says, op, *inputs, **settings)

    def tells_apart(self, op: Op, x: Tensor, *others: Tensor, factor: float = 1.05, **settings: Any) -> None:
        """The op passes, and is caught at the right place when one entry of x's gradient is off."""
        self.passes(op, x, *others, **settings)
        entry = _live_entry(op, x, *others)
        result = self.fails(lambda x, *rest: op(skewed(x, factor, entry), *rest), x, *others, **settings)
        index = tuple(int(i) for i in torch.unravel_index(torch.tensor(entry), x.shape))
        assert (result.worst[0].variable, result.worst[0].variable_index) == ("x", index), text_of(result)

    def _ends(self, verdict: str, says: str, op: Op, *inputs: Tensor, **settings: Any) -> GradientResult:
        result = self(op, *inputs, **settings)
        assert result.verdict == verdict, text_of(result)
        assert says in text_of(result)
        return result


def _live_entry(op: Op, x: Tensor, *others: Tensor) -> int:
    """Pick an entry of x from the half that moves the output most."""
    leaf = x.clone().requires_grad_()
    with torch.random.fork_rng(devices=[]):
        output = op(leaf.clone(), *(other.clone() for other in others))
        output = output if isinstance(output, Tensor) else output[0]
        (gradient,) = torch.autograd.grad(output, leaf, torch.randn_like(output).sgn())
        sizes = gradient.abs().flatten().double()
        live = (sizes >= sizes[sizes > 0].median()).nonzero().flatten()
        return int(live[torch.randint(len(live), ())])
