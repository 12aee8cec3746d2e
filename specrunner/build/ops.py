"""Op descriptions to callables."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from specrunner.build.errors import BuildError, op_code, spec_code
from specrunner.build.modules import place
from specrunner.build.names import resolve
from specrunner.build.signatures import check_positions, function_signature
from specrunner.build.values import Values
from specrunner.model.values import Call, Chain, Formula, Name, Op


class FunctionLayer(nn.Module):
    """A plain function as a link of a chain."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, value: Any) -> Any:
        return self.function(value)


def build_op(op: Op, values: Values) -> Callable[..., Any]:
    """A formula becomes a function of the values that it uses. A module is put on the case's device."""
    setup = values.setup
    if isinstance(op, Formula):
        return values.function(op, [*setup.inputs, *setup.options, *setup.given])
    built = _build(op, values, "op")
    if setup.call is None:
        check_positions(built, list(setup.inputs))
    if isinstance(built, nn.Module):
        with spec_code(f"Moving the module to {values.maker.device} and {setup.dtype}"):
            return place(built, values.maker.device, values.maker.dtype)
    return _callable(built)


def _build(op: Op, values: Values, name: str) -> Any:
    if isinstance(op, Formula):
        raise BuildError(f"A chain's links are names and calls, so `{op.text}` cannot be one. Use `call:`.")
    if isinstance(op, Chain):
        links = [_build(link, values, f"{name}[{index}]") for index, link in enumerate(op.links)]
        return nn.Sequential(*(x if isinstance(x, nn.Module) else FunctionLayer(_callable(x)) for x in links))
    built = _construct(op, values, name)
    if not callable(built) and values.setup.call is None:
        made = "returns" if isinstance(op, Call) else "is"
        raise BuildError(
            f"`{op.dotted}` {made} a {type(built).__name__}, which cannot be called as an op.",
            "To test a function, write `op: NAME` and put its arguments under `inputs` and `options`.",
        )
    return built


def _construct(op: Name | Call, values: Values, name: str) -> Any:
    target = resolve(op.dotted)
    if isinstance(op, Call):
        args, kwargs = values.arguments_of(op, name)
    elif inspect.isclass(target) and issubclass(target, nn.Module):
        args, kwargs = [], {}
    else:
        # A module that lives in the user's file outlasts the case, which casts and trains its own copy.
        with spec_code(f"Copying `{op.dotted}`"):
            return copy.deepcopy(target) if isinstance(target, nn.Module) else target
    with op_code("constructor"):
        return target(*args, **kwargs)


def _callable(op: Any) -> Callable[..., Any]:
    if not (inspect.isclass(op) and issubclass(op, torch.autograd.Function)):
        function: Callable[..., Any] = op
        return function

    def apply(*args: Any, **kwargs: Any) -> Any:
        """`Function.apply` takes nothing by name, so options are put in their places."""
        if kwargs:
            try:
                bound = function_signature(op).bind(*args, **kwargs)
            except TypeError as error:
                raise BuildError(f"The arguments do not fit `{op.__name__}.forward`: {error}.") from error
            if bound.kwargs:
                bound.apply_defaults()
            args, kwargs = bound.args, bound.kwargs
        return op.apply(*args, **kwargs)

    return apply
