"""An op with its arguments, and the tensors that it is built from."""

from __future__ import annotations

import base64
import math
import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree


def seed_all(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def decoded(dtype: torch.dtype, shape: Sequence[int], data: str) -> Tensor:
    return torch.frombuffer(bytearray(base64.b64decode(data)), dtype=dtype).reshape(tuple(shape))


def with_strides(tensor: Tensor, strides: Sequence[int]) -> Tensor:
    """A copy. Any gaps between its entries hold NaN, which code that ignores strides will read."""
    span = 1 + sum(max(size - 1, 0) * stride for size, stride in zip(tensor.shape, strides, strict=True))
    memory = tensor.new_full((span,), math.nan if tensor.is_floating_point() else 0)
    return memory.as_strided(tensor.shape, strides).detach().copy_(tensor)


def copy_of(tensor: Tensor) -> Tensor:
    is_plain = tensor.layout is not torch.strided or tensor.is_contiguous()
    return tensor.clone() if is_plain else with_strides(tensor, tensor.stride())


def tensors_in(value: Any, name: str) -> dict[str, Tensor]:
    found, _ = pytree.tree_flatten_with_path(value)
    return {name + pytree.keystr(path).replace("'", '"'): x for path, x in found if isinstance(x, Tensor)}


class Subject:
    """An op and its arguments. `call` takes the op, and then the values."""

    def __init__(self, model: Any, values: dict[str, Any], call: Callable[..., Any], seed: int) -> None:
        self.model, self.values, self.call, self.seed = model, values, call, seed

    def variables(self) -> dict[str, Tensor]:
        """The arguments and parameters that have gradients."""
        found = {
            full: x for name, value in self.values.items() for full, x in tensors_in(value, name).items()
        }
        if isinstance(self.model, nn.Module):
            found |= {f"model.{n}" if n in found else n: x for n, x in self.model.named_parameters()}
        return {name: x for name, x in found.items() if x.requires_grad}

    def forward(self, prepare: Callable[[Tensor], Any] = copy_of) -> Any:
        """By default on copies, so that the op may work in place. Each call draws the same random numbers."""
        seed_all(self.seed)
        return self.call(self.model, *pytree.tree_map_only(Tensor, prepare, list(self.values.values())))

    def backward(self, output: Any, incoming: Callable[[Tensor], Tensor]) -> dict[str, Any]:
        """The gradient of each variable, when `incoming` gives that of each output."""
        variables = self.variables()
        for variable in variables.values():
            variable.grad = None
        if outputs := [y for y in tensors_in(output, "output").values() if y.requires_grad]:
            torch.autograd.backward(outputs, [incoming(y) for y in outputs])
        return {name: variable.grad for name, variable in variables.items()}


def random_like(tensor: Tensor) -> Tensor:
    """Sixteenths between -1 and 1, which every dtype holds exactly."""
    return torch.as_tensor(np.random.RandomState(0).randint(1, 17, tensor.shape) / 8 - 1.0625).to(tensor)
