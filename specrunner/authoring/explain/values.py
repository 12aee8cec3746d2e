"""Ops, formulas and values in plain words."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping

from specrunner.authoring.formula_code import with_variables
from specrunner.authoring.spelling import spelled
from specrunner.core.setups import Setup
from specrunner.core.values import (
    Call,
    Chain,
    Computed,
    DeviceName,
    Dict,
    Filled,
    Formula,
    Name,
    Op,
    Stored,
    TensorValue,
    Value,
    Written,
)
from specrunner.report.text import shorten

_FILLS = {
    "normal": "drawn from a normal distribution with mean {mean:g} and std {std:g}",
    "uniform": "drawn evenly from {low:g} up to {high:g}",
    "integers": "of whole numbers drawn from {low:g} up to, and not including, {high:g}",
    "bernoulli": "of zeros and ones, each a one with chance {p:g}",
    "edges": "of zeros, ones, minus ones and ties",
    "zeros": "of zeros",
    "ones": "of ones",
    "eye": "that is the identity on its last two axes",
    "arange": "that counts 0, 1, 2 and so on",
    "linspace": "in even steps from {low:g} to {high:g}",
    "symmetric": "that is random and symmetric",
    "positive_definite": "that is random, symmetric and positive definite",
    "orthogonal": "that is random and orthogonal",
    "unit": "of random vectors of length 1",
    "simplex": "of random positive numbers that sum to 1 along the last axis",
}
_FILL_DEFAULTS = {"mean": 0.0, "std": 1.0, "low": 0.0, "high": 1.0, "p": 0.5}


def op_in_words(op: Op, setup: Setup) -> str:
    match op:
        case Name(dotted):
            return dotted
        case Call():
            return _inline(op, setup)
        case Chain(links):
            return ", then ".join(op_in_words(link, setup) for link in links)
    return formula_in_words(op, setup)


def formula_in_words(formula: Formula, setup: Setup) -> str:
    if not formula.variables:
        return " ".join(formula.text.split())
    return with_variables(formula, lambda _, value: ast.Name(_inline(value, setup)))


def value_in_words(value: Value, setup: Setup, *, is_input: bool = False) -> str:
    match value:
        case Filled() | Written() | Stored() | Computed():
            return "; ".join(_tensor(value, setup, is_input))
        case Dict(entries):
            parts = (f"{key} ({value_in_words(x, setup, is_input=is_input)})" for key, x in entries.items())
            return f"a dict of {', '.join(parts) or 'nothing'}"
        case list() | tuple() if any(isinstance(item, TensorValue | Dict) for item in value):
            parts = (f"({value_in_words(item, setup, is_input=is_input)})" for item in value)
            return f"a list of {', '.join(parts)}"
    return shorten(_inline(value, setup), 300)


def _inline(value: Value, setup: Setup) -> str:
    if isinstance(value, Call):
        arguments = [_inline(item, setup) for item in value.args]
        arguments += (f"{key}={_inline(item, setup)}" for key, item in value.kwargs.items())
        return f"{value.dotted}({', '.join(arguments)})"
    if isinstance(value, DeviceName):
        return str(value)
    return f'"{value}"' if type(value) is str else spelled(value)


def _tensor(value: TensorValue, setup: Setup, is_input: bool) -> Iterator[str]:
    traits = value.traits
    dtype = traits.dtype
    match value:
        case Filled(shape, fill, parameters):
            dtype = dtype or ("int64" if fill == "integers" else setup.dtype)
            yield f"{_a(dtype)} tensor of shape {list(shape)}, {_fill(fill, parameters)}"
        case Written(values):
            yield f"the tensor {shorten(spelled(values), 200)}" + (f" in {dtype}" if dtype else "")
        case Stored(path, key):
            yield f"the tensor {f'`{key}` ' if key else ''}in {path}" + (f", as {dtype}" if dtype else "")
        case Computed(formula):
            yield f"worked out as {formula_in_words(formula, setup)}" + (f", in {dtype}" if dtype else "")
    if traits.seed is not None:
        yield f"with its own seed, {traits.seed}"
    if traits.device:
        yield f"on {traits.device}"
    if traits.layout:
        yield f"laid out as {traits.layout}"
    if traits.density is not None:
        yield f"with a share of {traits.density:g} of its entries kept"
    if traits.split != 0:
        yield "whole on every rank" if traits.split is None else f"shared out along axis {traits.split}"
    if traits.requires_grad is False:
        yield "has no gradient"
    elif traits.requires_grad or (is_input and (dtype is None or "float" in dtype or "complex" in dtype)):
        yield "has a gradient" if dtype else "has a gradient, if it is floating"


def _fill(fill: str | float, parameters: Mapping[str, float]) -> str:
    if fill not in _FILLS:
        return f"filled with {fill}"
    return _FILLS[str(fill)].format(**_FILL_DEFAULTS | dict(parameters))


def _a(dtype: str) -> str:
    return f"an {dtype}" if dtype.startswith("int") else f"a {dtype}"
