"""Catching an input that would land on another parameter than the one it is named after."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
from torch import nn

from specrunner.build.errors import BuildError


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
    if isinstance(op, nn.Sequential):
        return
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
                f"({', '.join(parameters.positional)}). Inputs are passed in the order written: "
                "reorder it, or move it to `options`."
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


def operator_schemas(op: Any) -> list[Any]:
    """torch offers no public way to an operator's schemas, so their absence is tolerated."""
    if inspect.isbuiltin(op) and (op.__module__ or "").startswith("torch"):
        op = getattr(torch.ops.aten, op.__name__, None)
    op = getattr(op, "_opoverload", op)
    if not type(op).__module__.startswith("torch."):
        return []
    if hasattr(type(op), "overloads"):
        return [getattr(op, name)._schema for name in op.overloads()]
    return [op._schema] if hasattr(op, "_schema") else []


def python_names(schema: Any) -> list[str]:
    """Python's bindings call `self` `input`."""
    names = [argument.name for argument in schema.arguments]
    return names if "input" in names else ["input" if name == "self" else name for name in names]


def _from_schema(schema: Any) -> _Parameters:
    spelled = python_names(schema)
    count = sum(not argument.kwarg_only for argument in schema.arguments)
    return _Parameters(tuple(spelled[:count]), tuple(spelled[count:]), count)
