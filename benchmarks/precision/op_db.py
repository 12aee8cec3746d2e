"""Samples of torch's operator database as plain functions of tensors, and their decompositions."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode


@dataclass
class Call:
    """An op with all of a sample's arguments but its tensors. It loads without the slow database."""

    function: Callable[..., Any]
    arguments: Any
    places: list[int]

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        """The op under test is torch's function, as if a spec had named it and given it `options`."""
        return self.function

    def __call__(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        leaves, structure = pytree.tree_flatten(self.arguments)
        for place, tensor in zip(self.places, tensors, strict=True):
            leaves[place] = tensor
        args, kwargs = pytree.tree_unflatten(leaves, structure)
        return tuple(pytree.tree_leaves(self.function(*args, **kwargs)))

    def save(self, path: Path) -> str:
        path.write_bytes(pickle.dumps(self))
        return str(path)


def load(path: str) -> Call:
    return pickle.loads(Path(path).read_bytes())


def load_decomposed(path: str) -> Callable[..., tuple[Tensor, ...]]:
    call = load(path)
    return lambda *tensors: Decomposed.apply(call, *tensors)


def database() -> dict[str, Any]:
    from torch.testing._internal.common_methods_invocations import op_db

    return {op.full_name.removeprefix("nn.functional."): op for op in op_db}


def samples(op: Any, dtype: torch.dtype, seed: int) -> Iterator[tuple[Call, list[Tensor]]]:
    """The op's samples with their tensors. Those that the op can be differentiated by require a gradient."""
    torch.manual_seed(seed)
    for sample in op.sample_inputs("cpu", dtype, requires_grad=op.supports_autograd, set_seed=False):
        leaves, structure = pytree.tree_flatten(((sample.input, *sample.args), sample.kwargs))
        places = [place for place, leaf in enumerate(leaves) if isinstance(leaf, Tensor)]
        rest = [None if isinstance(leaf, Tensor) else leaf for leaf in leaves]
        # A `dtype` argument would pin the precision, whatever the case's is.
        if places and not any(isinstance(leaf, torch.dtype) for leaf in rest):
            yield Call(op.op, pytree.tree_unflatten(rest, structure), places), [leaves[i] for i in places]


class Decomposing(TorchDispatchMode):
    """Replaces each operator by its decomposition, one level deep."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        # The decompositions of views and in-place operators do not keep aliases.
        aliases = any(result.alias_info for result in func._schema.returns)
        if not aliases and func in decomposition_table:
            result = decomposition_table[func](*args, **(kwargs or {}))
            if result is not NotImplemented:
                return result
        return func(*args, **(kwargs or {}))


class Decomposed(torch.autograd.Function):
    """Runs a call's forward and its backward through the decompositions."""

    @staticmethod
    def forward(ctx, call, *tensors):
        ctx.inputs = [tensor.detach().requires_grad_(tensor.requires_grad) for tensor in tensors]
        with torch.enable_grad(), Decomposing():
            ctx.outputs = call(*ctx.inputs)
        results = tuple(output.detach() for output in ctx.outputs)
        ctx.mark_non_differentiable(*(results[i] for i, y in enumerate(ctx.outputs) if not y.requires_grad))
        return results

    @staticmethod
    def backward(ctx, *grads):
        outputs, grads = zip(
            *(pair for pair in zip(ctx.outputs, grads, strict=True) if pair[0].requires_grad), strict=True
        )
        wanted = [tensor for tensor in ctx.inputs if tensor.requires_grad]
        with Decomposing():
            found = iter(torch.autograd.grad(outputs, wanted, grads, retain_graph=True, allow_unused=True))
        return None, *(next(found) if tensor.requires_grad else None for tensor in ctx.inputs)
