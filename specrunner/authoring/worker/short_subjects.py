"""Plain torch that builds a case's op and arguments."""

from __future__ import annotations

import inspect
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from specrunner.authoring.worker.sources import (
    Imports,
    NotShort,
    formula_source,
    parameter_list,
    same_bits,
    tensor_source,
    value_source,
)
from specrunner.core.values import Call, Chain, Formula, Name, Op, Value
from specrunner.runtime.inputs import Arguments, Values
from specrunner.runtime.names import resolve
from specrunner.runtime.nested import item_name
from specrunner.runtime.ops import function_signature
from specrunner.runtime.seeds import derived_seed
from specrunner.runtime.subject import Subject
from specrunner.runtime.tensors import is_inexact


def builder(name: str, values: Values, arguments: Arguments, imports: Imports, model: list[str]) -> str:
    """A function that returns the script's `Subject`. `model` is from `model_lines`."""
    seed = derived_seed(values.setup.seed, "<call>", values.maker.draw)
    setup = values.setup
    names = parameter_list(["model", *arguments.named])
    call = f"lambda {names}: {call_source(values, imports)}"
    if setup.settings.autocast:
        call = f"torch.autocast({setup.device_kind!r}, torch.{setup.settings.autocast})({call})"
    lines = [
        *model,
        f"values = {values_source(values, arguments)}",
        f"return Subject(model, values, {call}, seed={seed})",
    ]
    return f"def {name}():\n" + textwrap.indent("\n".join(lines), "    ") + "\n"


def builder_of(
    name: str, subject: Subject, imports: Imports, buffers: Mapping[str, Tensor] | None = None
) -> str:
    return builder(name, subject.values, subject.arguments, imports, model_lines(subject, imports, buffers))


def values_source(values: Values, arguments: Arguments) -> str:
    setup = values.setup
    described = {**setup.inputs, **setup.options, **setup.given}
    entries = (
        f"{key!r}: {value_source(x, described[key], key, values)}," for key, x in arguments.named.items()
    )
    return "{\n" + textwrap.indent("\n".join(entries), "    ") + "\n}" if described else "{}"


def call_source(values: Values, imports: Imports) -> str:
    setup = values.setup
    names = ["model", *setup.inputs, *setup.options, *setup.given]
    if formula := setup.call or (setup.op if isinstance(setup.op, Formula) else None):
        call = formula_source(formula, names, values, imports)
    elif isinstance(setup.op, Name) and _is_function_class(op := resolve(setup.op.dotted)):
        # `apply` takes nothing by name.
        bound = function_signature(op).bind(*setup.inputs, **{name: name for name in setup.options})
        if bound.kwargs:
            raise NotShort
        call = f"model.apply({', '.join(bound.args)})"
    else:
        call = f"model({', '.join([*setup.inputs, *(f'{name}={name}' for name in setup.options)])})"
    return call


def construction(values: Values, imports: Imports, seed: str | None = None) -> list[str]:
    setup = values.setup
    if isinstance(setup.op, Formula):
        return ["model = None"]
    source = op_source(setup.op, Values(setup, values.maker.device, 0), imports, "op")
    return [f"seed_all({seed or setup.seed % 2**32})"] * ("(" in source) + [f"model = {source}"]


def model_lines(
    subject: Subject, imports: Imports, buffers: Mapping[str, Tensor] | None = None, seed: str | None = None
) -> list[str]:
    """Builds the op from its seed, and then sets whatever state that does not give."""
    lines = construction(subject.values, imports, seed)
    if not isinstance(subject.model, nn.Module):
        return lines
    if "(" not in lines[-1]:
        lines[-1] = f"model = copy.deepcopy({lines[-1].removeprefix('model = ')})"
        imports.name("copy")
    dtype = subject.values.maker.dtype
    lines.append(f"model.to({subject.device.type!r}{f', {dtype}' * is_inexact(dtype)})")
    lines += ["model.eval()"] * (not subject.model.training)
    namespace: dict[str, Any] = imports.namespace() | {"rank": 0}
    exec("\n".join(lines), namespace)
    return [*lines, *_corrections(namespace["model"], subject.model, buffers or {})]


def _corrections(built: nn.Module, wanted: nn.Module, buffers: Mapping[str, Tensor]) -> Iterator[str]:
    for kind, state in (("parameter", wanted.named_parameters()), ("buffer", wanted.named_buffers())):
        for name, own in state:
            tensor, found = buffers.get(name, own), getattr(built, f"get_{kind}")(name)
            if nn.parameter.is_lazy(found) or found.dtype is not tensor.dtype:
                raise NotShort
            if not same_bits(found, tensor):
                yield f"model.get_{kind}({name!r}).data.copy_({tensor_source(tensor.detach().contiguous())})"


def op_source(op: Op, values: Values, imports: Imports, name: str) -> str:
    if isinstance(op, Chain):
        links = [op_source(link, values, imports, f"{name}[{i}]") for i, link in enumerate(op.links)]
        return f"nn.Sequential({', '.join(links)})"
    if isinstance(op, Formula):
        raise NotShort
    if isinstance(op, Call):
        return f"{imports.name(op.dotted)}({', '.join(argument_sources(op, values, imports, name))})"
    target = resolve(op.dotted)
    is_module_class = inspect.isclass(target) and issubclass(target, nn.Module)
    if name != "op" and not is_module_class:
        raise NotShort
    return imports.name(op.dotted) + "()" * is_module_class


def argument_sources(call: Call, values: Values, imports: Imports, name: str) -> list[str]:
    def source(value: Value, part: str) -> str:
        if isinstance(value, Call):
            return op_source(value, values, imports, part)
        return value_source(values.build(value, part), value, part, values)

    parameter_list(call.kwargs)
    by_position = [source(item, item_name(name, index)) for index, item in enumerate(call.args)]
    return [*by_position, *(f"{key}={source(item, f'{name}.{key}')}" for key, item in call.kwargs.items())]


def _is_function_class(op: object) -> bool:
    return inspect.isclass(op) and issubclass(op, torch.autograd.Function)
