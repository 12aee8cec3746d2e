"""Builds an op from its description, and checks that the inputs fit its signature."""

from __future__ import annotations

import copy
import inspect
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeVar

import torch
from torch import nn

from specrunner.core.values import Call, Chain, Formula, Name, Op, Saved
from specrunner.runtime.device_maps import mapped_devices, move_at_borders, place_parts
from specrunner.runtime.errors import BuildError, op_code, spec_code
from specrunner.runtime.inputs import Values
from specrunner.runtime.names import resolve, unshared
from specrunner.runtime.onnx_models import OnnxModel
from specrunner.runtime.saved_models import saved_model
from specrunner.runtime.tensors import place
from specrunner.runtime.torch_internals import operator_schemas


class FunctionLayer(nn.Module):
    """A plain function as a link of a chain."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, value: Any) -> Any:
        """Calls the function."""
        return self.function(value)


def build_op(op: Op, values: Values) -> Callable[..., Any]:
    """Builds the op. A module is put on the case's device, and a formula becomes a function."""
    setup = values.setup
    if isinstance(op, Formula):
        built = values.function(op, [*setup.inputs, *setup.options, *setup.given])
    else:
        built = _build(op, values, "op")
        if setup.call is None:
            check_positions(built, list(setup.inputs))
    if isinstance(built, nn.Module):
        with spec_code(f"Moving the module to {values.maker.device} and {setup.dtype}"):
            return _placed(built, op, values)
    if setup.device_map:
        raise BuildError("`device_map` has no effect, since the op is not a module. Remove it.")
    return _callable(built)


def _placed(module: nn.Module, op: Op, values: Values) -> nn.Module:
    setup, home = values.setup, values.maker.device
    if setup.device_map:
        devices = mapped_devices(setup.device_map, home)
        move_at_borders(place_parts(module, home, values.maker.dtype, devices), home, devices)
        return module
    if isinstance(op, Saved) and saved_model(op, setup.folder, home).dtype == setup.dtype:
        # No cast, since some of its layers may have a dtype of their own.
        return module.to(home)
    if isinstance(module, OnnxModel):
        raise BuildError(f"`{module.shown}` runs only in the dtype that it was saved in. Remove `dtype`.")
    return place(module, home, values.maker.dtype)


def _build(op: Op, values: Values, name: str) -> Any:
    if isinstance(op, Formula):
        raise BuildError(f"A chain's links are names and calls, so `{op.text}` cannot be one. Use `call:`.")
    if isinstance(op, Chain):
        links = [_build(link, values, f"{name}[{index}]") for index, link in enumerate(op.links)]
        return nn.Sequential(*(x if isinstance(x, nn.Module) else FunctionLayer(_callable(x)) for x in links))
    if isinstance(op, Saved):
        return _loaded(op, values)
    built = _construct(op, values, name)
    if not callable(built) and values.setup.call is None:
        made = "returns" if isinstance(op, Call) else "is"
        raise BuildError(
            f"`{op.dotted}` {made} a {type(built).__name__}, which cannot be called as an op.",
            "To test a function, write `op: NAME` and put its arguments under `inputs` and `options`.",
        )
    return built


def _loaded(op: Saved, values: Values) -> nn.Module:
    model = saved_model(op, values.setup.folder, values.maker.device)
    if model.was_training:
        values.notes.add(
            f"`{op.path}` was saved in training mode, so its dropout or batch norm cannot be turned off. "
            "Call `model.eval()` before saving it."
        )
    return model.fresh()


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
        return unshared(target, args, kwargs)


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


@dataclass(frozen=True, slots=True)
class _Parameters:
    positional: tuple[str, ...]
    by_name_only: tuple[str, ...]
    capacity: int


def function_signature(function: type[torch.autograd.Function]) -> inspect.Signature:
    """The signature of `apply`: that of `forward`, less the `ctx` of the older style."""
    signature = inspect.signature(function.forward)
    has_ctx = function.setup_context is torch.autograd.Function.setup_context
    return signature.replace(parameters=list(signature.parameters.values())[has_ctx:])


def check_positions(op: Any, inputs: Sequence[str]) -> None:
    """Raises if an input has the name of one of the op's parameters, but stands in another position."""
    if isinstance(op, nn.Sequential):
        return
    if isinstance(op, OnnxModel):
        names = tuple(each.name for each in op.wanted)
        overloads: Sequence[_Parameters] = [_Parameters(names, (), len(names))]
    elif isinstance(op, torch.jit.ScriptModule):
        schema = getattr(getattr(op, "forward", None), "schema", None)
        names = tuple(argument.name for argument in schema.arguments[1:]) if schema else ()
        overloads = [_Parameters(names, (), len(names))]
    else:
        overloads = _overloads(type(op).forward, 1) if isinstance(op, nn.Module) else _known_overloads(op)
    fitting = [overload for overload in overloads if len(inputs) <= overload.capacity] or overloads
    problems = [_misplaced(overload, inputs) for overload in fitting]
    if problems and all(problems):
        raise BuildError(problems[0])


def _misplaced(parameters: _Parameters, inputs: Sequence[str]) -> str:
    for position, name in enumerate(inputs):
        if name in parameters.by_name_only:
            return f"The op takes `{name}` only by name. Move it from `inputs` to `options`."
        if name in parameters.positional and (wanted := parameters.positional.index(name)) != position:
            return (
                f"`{name}` is input {position + 1}, but it is the op's parameter {wanted + 1} "
                f"({', '.join(parameters.positional)}). Inputs are passed in the order written, so "
                "put them in the op's order, or move this one to `options`."
            )
    return ""


def _known_overloads(op: Any) -> tuple[_Parameters, ...]:
    # An instance may be unhashable, and caching it would keep it alive.
    lasting = inspect.isfunction(op) or inspect.isbuiltin(op) or inspect.isclass(op)
    return _overloads(op, 0) if lasting else _overloads.__wrapped__(op, 0)


@lru_cache(maxsize=512)
def _overloads(op: Callable[..., Any], skipped: int) -> tuple[_Parameters, ...]:
    """Every way to call the op, less its first `skipped` parameters; none when that cannot be known."""
    if inspect.isclass(op) and issubclass(op, torch.autograd.Function):
        return (_from_signature(function_signature(op), 0),)
    if schemas := operator_schemas(op):
        return tuple(map(_from_schema, schemas))
    try:
        return (_from_signature(inspect.signature(op), skipped),)
    except (TypeError, ValueError):
        return ()


def _from_signature(signature: inspect.Signature, skipped: int) -> _Parameters:
    parameters = list(signature.parameters.values())[skipped:]
    positional = tuple(p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD))
    by_name_only = tuple(p.name for p in parameters if p.kind is p.KEYWORD_ONLY)
    is_open = any(p.kind is p.VAR_POSITIONAL for p in parameters)
    return _Parameters(positional, by_name_only, sys.maxsize if is_open else len(positional))


def python_names(schema: Any) -> list[str]:
    """The names of an operator's arguments in Python, where `self` is called `input`."""
    names = [argument.name for argument in schema.arguments]
    return names if "input" in names else ["input" if name == "self" else name for name in names]


def _from_schema(schema: Any) -> _Parameters:
    spelled = python_names(schema)
    count = sum(not argument.kwarg_only for argument in schema.arguments)
    return _Parameters(tuple(spelled[:count]), tuple(spelled[count:]), count)


Made = TypeVar("Made")


def make(key: str, factory: Name | Call, first: Any, values: Values, kind: type[Made]) -> Made:
    """Calls an optimizer's, scheduler's or transform's factory on `first`, and checks what it returns."""
    target = resolve(factory.dotted)
    args, kwargs = values.arguments_of(factory, key) if isinstance(factory, Call) else ([], {})
    with spec_code(f"The {key} `{factory.dotted}`"):
        made = target(first, *args, **kwargs)
    if not isinstance(made, kind):
        found = "nothing" if made is None else f"a {type(made).__name__}"
        raise BuildError(f"The {key} `{factory.dotted}` returns {found}, which is no {kind.__name__}.")
    return made
