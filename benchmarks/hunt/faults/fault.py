"""How a fault is described: its op, its reference, the spec that misses it, and inputs that show it."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks.hunt.triggers import Trigger

WIDTH = 128
"""The value of the spec's variable `$width`, from which modules are built."""


@dataclass(frozen=True)
class Fault:
    name: str
    function: Callable[..., Any]
    reference: Callable[..., Any]
    """A spec names it only if its check is `matches`."""
    trigger: Trigger
    inputs: dict[str, dict[str, Any]]
    check: str
    dtype: str
    is_module: bool
    breaks_ties: bool
    """At a tie, the right twin and the reference may give different gradients, and both are right."""

    def build(self, bug: bool, **settings: int) -> Callable[..., Any]:
        """A function that takes `state` gets a dict, which lasts as long as the op does."""
        state = {"state": {}} if "state" in inspect.signature(self.function).parameters else {}
        function = partial(self.function, bug=bug, **state)
        return Affine(function, **settings) if self.is_module else lambda *inputs: function(*inputs)

    def build_reference(self, **settings: int) -> Callable[..., Any]:
        return Affine(self.reference, **settings) if self.is_module else self.reference

    def test(self, bug: bool) -> dict[str, Any]:
        """The test that an author who suspects nothing would write."""
        settings = {"name": self.name} | ({"width": "$width"} if self.is_module else {})
        matches = {"matches": {"op": {"benchmarks.hunt.faults.reference": settings}}}
        return {
            "name": self.name if bug else f"{self.name} (right twin)",
            "op": {"benchmarks.hunt.faults.op": settings | {"bug": bug}},
            "dtype": self.dtype,
            "inputs": self.inputs,
            "checks": [matches if self.check == "matches" else self.check],
        }


class Affine(nn.Module):
    """Calls a function with its input, a weight and a bias."""

    def __init__(self, function: Callable[..., Tensor], width: int) -> None:
        super().__init__()
        self.function = function
        self.weight = nn.Parameter(torch.linspace(0.5, 1.5, width))
        self.bias = nn.Parameter(torch.linspace(-1, 2, width))

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x, self.weight, self.bias)


FAULTS: dict[str, Fault] = {}


def fault(
    reference: Callable[..., Any],
    trigger: Trigger,
    check: str = "matches",
    dtype: str | None = None,
    is_module: bool = False,
    breaks_ties: bool = False,
    **inputs: list[int] | dict[str, Any],
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Register a fault. An input is a shape or a spec's tensor, and the default is `x` of [4, 128]."""
    default = {"x": [4, "$width" if is_module else 128]}
    tensors = {name: {"shape": x} if isinstance(x, list) else x for name, x in (inputs or default).items()}
    chosen = dtype or ("float64" if check == "gradcheck" else "float32")

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        name = function.__name__.replace("_", " ")
        FAULTS[name] = Fault(
            name, function, reference, trigger, tensors, check, chosen, is_module, breaks_ties
        )
        return function

    return register


def integers(*shape: int, high: int) -> dict[str, Any]:
    return {"shape": list(shape), "fill": "integers", "high": high}


def written(*values: int) -> dict[str, Any]:
    return {"values": list(values), "dtype": "int64"}


def mask(*shape: int) -> dict[str, Any]:
    return {"shape": list(shape), "fill": "bernoulli", "dtype": "bool"}
