"""The live values that one call of an op works on."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from specrunner.build.layouts import copy_of
from specrunner.build.nested import map_tensors, tensors_in
from specrunner.build.values import Values


@dataclass(frozen=True, slots=True)
class Arguments:
    inputs: dict[str, Any]
    options: dict[str, Any]
    given: dict[str, Any]

    @classmethod
    def drawn(cls, values: Values) -> Arguments:
        setup = values.setup
        groups = (setup.inputs, setup.options, setup.given)
        return cls(*({name: values.named(name) for name in group} for group in groups))

    @property
    def named(self) -> dict[str, Any]:
        return {**self.inputs, **self.options, **self.given}

    def tensors(self) -> dict[str, Tensor]:
        """Every tensor by its full name, such as `frames["rgb"]`."""
        return {
            full: tensor
            for name, value in self.named.items()
            for full, tensor in tensors_in(value, name).items()
        }

    def map(self, change: Callable[[str, Tensor], Any]) -> Arguments:
        groups = (self.inputs, self.options, self.given)
        return Arguments(
            *({name: map_tensors(change, value, name) for name, value in g.items()} for g in groups)
        )

    def copies(self) -> Arguments:
        """Copies that an op may overwrite, and through which gradients reach the originals."""
        return self.map(lambda _, tensor: copy_of(tensor))
