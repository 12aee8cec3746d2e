"""A Python call, as a function of all the tensors in its arguments and in the module that it runs."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from specrunner.gradients.interface import Operand
from specrunner.gradients.randomness import RandomState
from specrunner.gradients.subject import dense


class PythonCall:
    def __init__(self, func: Callable[..., Any], inputs: Any) -> None:
        self._func = func
        arguments = tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,)
        self._structure = None
        found = [(f"inputs[{number}]", value) for number, value in enumerate(arguments)]
        if not all(isinstance(value, Tensor) for value in arguments):
            paths, self._structure = pytree.tree_flatten_with_path(arguments)
            found = [(f"inputs{pytree.keystr(path)}", value) for path, value in paths]
        self._leaves = [value for _, value in found]
        state: dict[str, Tensor] = {}
        if isinstance(func, torch.nn.Module):
            state = dict((*func.named_parameters(), *func.named_buffers()))
        self._state = {name: id(tensor) for name, tensor in state.items()}
        # A tensor that is passed twice is one variable, as it is for torch.
        operands: dict[int, Operand] = {}
        for name, value in (*found, *state.items()):
            if isinstance(value, Tensor) and id(value) not in operands:
                operands[id(value)] = Operand(name, value, value.requires_grad, held=name in state)
        self._ids = list(operands)
        self.operands = list(operands.values())
        if not any(operand.differentiate for operand in self.operands):
            raise ValueError(
                "gradcheck expects at least one input tensor to require gradient, but none does."
            )

    def __call__(self, tensors: Sequence[Tensor]) -> Mapping[str, Tensor]:
        swapped = dict(zip(self._ids, tensors, strict=True))
        arguments = tuple(swapped.get(id(value), value) for value in self._leaves)
        if self._structure is not None:
            arguments = pytree.tree_unflatten(arguments, self._structure)
        if isinstance(self._func, torch.nn.Module):
            state = {name: swapped[key] for name, key in self._state.items()}
            output = torch.func.functional_call(self._func, state, arguments)
        else:
            output = self._func(*arguments)
        if isinstance(output, Tensor):
            return {"output": output}
        found, _ = pytree.tree_flatten_with_path(output)
        return {f"output{pytree.keystr(path)}": value for path, value in found if isinstance(value, Tensor)}

    def reads_originals(self, names: Collection[str]) -> bool:
        """Say whether the function reads these inputs through a closure, and not from its arguments.

        Torch moves the inputs in place, so `lambda *parameters: model(x)` works there.
        """
        originals = [o.tensor for o in self.operands if o.name in names and o.tensor.layout == torch.strided]
        if not originals:
            return False
        copies = [operand.tensor.detach().clone() for operand in self.operands]
        data = [tensor.data for tensor in originals]
        random_state = RandomState()

        def outputs() -> list[Tensor]:
            random_state.restore()
            fresh = [
                c.clone().requires_grad_(o.differentiate).clone()
                for c, o in zip(copies, self.operands, strict=True)
            ]
            return [dense(y.detach()).nan_to_num() for y in self(fresh).values()]

        before = outputs()
        try:
            for tensor in originals:
                tensor.data = tensor.data * 1.001 + 1e-6
            return not all(map(torch.equal, before, outputs()))
        finally:
            for tensor, kept in zip(originals, data, strict=True):
                tensor.data = kept
