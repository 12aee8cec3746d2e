"""Plain torch that builds a case's op and its arguments.

The source of each tensor is run, and compared with the case's own tensor bit for bit.
"""

from __future__ import annotations

import ast
import base64
import inspect
import keyword
import math
import re
import sys
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from specrunner.authoring.worker import script_library
from specrunner.core.setups import Setup
from specrunner.core.values import Call, Chain, Dict, Filled, Formula, Name, Op, Saved, Value, item_name
from specrunner.runtime.inputs import Arguments, Values
from specrunner.runtime.names import PREDEFINED, resolve
from specrunner.runtime.ops import function_signature
from specrunner.runtime.seeds import derived_seed
from specrunner.runtime.subject import Subject
from specrunner.runtime.tensors import is_inexact
from specrunner.spec.spelling import with_variables

_MOST_LITERAL_ENTRIES = 200


class NoPlainForm(Exception):
    """The case has something that a few lines of plain torch cannot say."""


class Imports:
    """Collects the modules that a case's code names, for the script to import."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self.modules = tuple(module.dotted for module in setup.imports)

    @property
    def folders(self) -> tuple[str, ...]:
        """Those of the spec's import folders that any module has come from."""
        files = {
            Path(file).parent if Path(file).stem == "__init__" else Path(file)
            for name, module in list(sys.modules.items())
            if "." not in name and name != "specrunner"
            for file in [getattr(module, "__file__", None), *getattr(module, "__path__", ())]
            if isinstance(file, str)
        }
        homes = {str(file.parent) for file in files}
        return tuple(folder for folder in self._setup.import_paths if folder in homes)

    def name(self, dotted: str) -> str:
        """Notes the module that a dotted name is in, and returns the name."""
        words = dotted.split(".")
        prefixes = [".".join(words[: count + 1]) for count in range(len(words))]
        modules = [each for each in prefixes if inspect.ismodule(resolve(each)) and each in sys.modules]
        if modules and modules[-1] not in PREDEFINED:
            self.modules += (modules[-1],)
        return dotted

    def namespace(self) -> dict[str, Any]:
        """The globals that the case's code will have in the script."""
        own = {module.partition(".")[0] for module in self.modules}
        return {**vars(script_library), **PREDEFINED, **{name: sys.modules[name] for name in own}}


def formula_source(formula: Formula, bound: Iterable[str], values: Values, imports: Imports) -> str:
    """A formula as Python, with its variables filled in. `bound` are the names that need no import."""

    def variable(name: str, value: Value) -> ast.expr:
        return ast.parse(value_source(values.build(value, name)), mode="eval").body

    free = formula.names.difference(bound)
    for node in ast.walk(ast.parse(formula.code.strip(), mode="eval")):
        path = ast.unparse(node) if isinstance(node, ast.Name | ast.Attribute) else ""
        if re.fullmatch(r"[\w.]+", path) and path.partition(".")[0] in free:
            imports.name(path)
    return with_variables(formula, variable)


def parameter_list(names: Iterable[str]) -> str:
    """The names as a function's parameters, if Python allows them there."""
    names = list(names)
    if len(set(names)) < len(names) or any(keyword.iskeyword(x) or not x.isidentifier() for x in names):
        raise NoPlainForm
    return ", ".join(names)


def value_source(live: Any, described: Value = None, name: str = "", values: Values | None = None) -> str:
    """Python that gives `live`. With its description, a random tensor is drawn again and not spelt out."""
    if isinstance(live, Tensor):
        seed = values.maker.seed_of(name, described.traits) if values and isinstance(described, Filled) else 0
        return tensor_source(live, _recipes(described, seed) if isinstance(described, Filled) else ())
    if type(live) is dict:
        entries = described.entries if isinstance(described, Dict) else {}
        parts = (
            f"{k!r}: {value_source(x, entries.get(k), item_name(name, k), values)}" for k, x in live.items()
        )
        return f"{{{', '.join(parts)}}}"
    if type(live) in (list, tuple):
        known = described if isinstance(described, list | tuple) else [None] * len(live)
        items = [value_source(x, known[i], item_name(name, i), values) for i, x in enumerate(live)]
        return (
            f"[{', '.join(items)}]" if type(live) is list else f"({', '.join(items)}{',' * (len(live) == 1)})"
        )
    if isinstance(live, torch.device):
        return f"torch.device({str(live)!r})"
    if isinstance(live, float) and not math.isfinite(live):
        return f"float({str(live)!r})"
    if isinstance(live, torch.dtype) or type(live) in (bool, int, float, complex, str, type(None)):
        return repr(live)
    raise NoPlainForm


def tensor_source(tensor: Tensor, recipes: Iterable[str] = ()) -> str:
    """Python that gives this very tensor: one of `recipes` if any does, and otherwise its entries."""
    if tensor.is_nested or tensor.is_quantized or tensor.is_meta:
        raise NoPlainForm
    dense = tensor.detach().to_dense().cpu()
    source = next(each for each in _spellings(dense, recipes) if same_bits(_evaluated(each), dense))
    if tensor.device.type != "cpu":
        source += f".to({tensor.device.type!r})"
    if tensor.layout is not torch.strided:
        source += f".to_sparse(layout={tensor.layout})"
    elif not tensor.is_contiguous():
        source = f"with_strides({source}, {tensor.stride()})"
    return source + ".requires_grad_()" * tensor.requires_grad


def same_bits(first: Tensor, second: Tensor) -> bool:
    """Whether dtype, shape and every byte of the entries are equal."""
    return (first.dtype, first.shape) == (second.dtype, second.shape) and _bytes(first) == _bytes(second)


def _bytes(tensor: Tensor) -> bytes:
    flat = (
        tensor.detach()
        .to_dense()
        .cpu()
        .resolve_conj()
        .reshape(-1)
        .clone(memory_format=torch.contiguous_format)
    )
    return flat.view(torch.uint8).numpy().tobytes()


def _evaluated(source: str) -> Tensor:
    tensor: Tensor = eval(source, {"torch": torch, "np": np, "decoded": script_library.decoded})
    return tensor


def _spellings(dense: Tensor, recipes: Iterable[str]) -> Iterator[str]:
    for recipe in recipes:
        yield recipe
        yield f"{recipe}.to({dense.dtype})"
        # Both sides of a comparison hold only the numbers that the less precise one can.
        yield from (f"{recipe}.{cast}().to({dense.dtype})" for cast in ("float", "bfloat16", "half"))
    if not dense.numel():
        yield f"torch.zeros({tuple(dense.shape)}, dtype={dense.dtype})"
    elif dense.numel() <= _MOST_LITERAL_ENTRIES:
        yield f"torch.tensor({_wrapped(value_source(dense.tolist()))}, dtype={dense.dtype})"
    else:
        first = value_source(dense.flatten()[0].item())
        yield f"torch.full({tuple(dense.shape)}, {first}, dtype={dense.dtype})"
    yield f"decoded({dense.dtype}, {tuple(dense.shape)}, {base64.b64encode(_bytes(dense)).decode()!r})"


def _wrapped(literal: str) -> str:
    return "\n    ".join(textwrap.wrap(literal, 84, break_on_hyphens=False))


def _recipes(described: Filled, seed: int) -> Iterator[str]:
    shape, random = described.shape, f"np.random.RandomState({seed})"
    given: Mapping[str, float] = described.parameters
    low, high = given.get("low", 0), given.get("high", 1)
    scaled = f"{given.get('mean', 0)} + {given.get('std', 1)} * " if given else ""
    draws = {
        "normal": f"{scaled}{random}.standard_normal({shape})",
        "uniform": f"{random}.uniform({low}, {high}, {shape})",
        "integers": f"{random}.randint({int(low)}, {int(high)}, {shape}, dtype=np.int64)",
        "bernoulli": f"{random}.random_sample({shape}) < {given.get('p', 0.5)}",
    }
    if described.fill in draws and shape:
        yield f"torch.from_numpy({draws[str(described.fill)]})"


def builder(name: str, values: Values, arguments: Arguments, imports: Imports, model: list[str]) -> str:
    """A function that returns the script's `BoundOp`. `model` are the lines that build the op."""
    seed = derived_seed(values.setup.seed, "<call>", values.maker.draw)
    setup = values.setup
    names = parameter_list(["model", *arguments.named])
    call = f"lambda {names}: {call_source(values, imports)}"
    if setup.settings.autocast:
        call = f"torch.autocast({setup.device_kind!r}, torch.{setup.settings.autocast})({call})"
    lines = [
        *model,
        f"values = {values_source(values, arguments)}",
        f"return BoundOp(model, values, {call}, seed={seed})",
    ]
    return f"def {name}():\n" + textwrap.indent("\n".join(lines), "    ") + "\n"


def builder_of(
    name: str, subject: Subject, imports: Imports, buffers: Mapping[str, Tensor] | None = None
) -> str:
    """`builder` for an op that has been built. `buffers` replace those of its own."""
    if not set(subject.arguments.layouts.values()) <= {"transposed", "permuted", "sliced"}:
        raise NoPlainForm
    arguments = subject.arguments.laid_out()
    return builder(name, subject.values, arguments, imports, model_lines(subject, imports, buffers))


def values_source(values: Values, arguments: Arguments) -> str:
    """A dict of the inputs, options and given values."""
    setup = values.setup
    described = {**setup.inputs, **setup.options, **setup.given}
    entries = (
        f"{key!r}: {value_source(x, described[key], key, values)}," for key, x in arguments.named.items()
    )
    return "{\n" + textwrap.indent("\n".join(entries), "    ") + "\n}" if described else "{}"


def call_source(values: Values, imports: Imports) -> str:
    """The expression that calls `model` on the named values."""
    setup = values.setup
    names = ["model", *setup.inputs, *setup.options, *setup.given]
    if formula := setup.call or (setup.op if isinstance(setup.op, Formula) else None):
        call = formula_source(formula, names, values, imports)
    elif isinstance(setup.op, Name) and _is_function_class(op := resolve(setup.op.dotted)):
        # `apply` takes nothing by name.
        bound = function_signature(op).bind(*setup.inputs, **{name: name for name in setup.options})
        if bound.kwargs:
            raise NoPlainForm
        call = f"model.apply({', '.join(bound.args)})"
    else:
        call = f"model({', '.join([*setup.inputs, *(f'{name}={name}' for name in setup.options)])})"
    return call


def construction(values: Values, imports: Imports, seed: str | None = None) -> list[str]:
    """The lines that seed the generators and assign `model`."""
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
                raise NoPlainForm
            if not same_bits(found, tensor):
                yield f"model.get_{kind}({name!r}).data.copy_({tensor_source(tensor.detach().contiguous())})"


def op_source(op: Op, values: Values, imports: Imports, name: str) -> str:
    """The expression that gives an op. `name` is its place in the test, from which its tensors are seeded."""
    if isinstance(op, Chain):
        links = [op_source(link, values, imports, f"{name}[{i}]") for i, link in enumerate(op.links)]
        return f"nn.Sequential({', '.join(links)})"
    if isinstance(op, Formula | Saved):
        raise NoPlainForm
    if isinstance(op, Call):
        return f"{imports.name(op.dotted)}({', '.join(argument_sources(op, values, imports, name))})"
    target = resolve(op.dotted)
    is_module_class = inspect.isclass(target) and issubclass(target, nn.Module)
    if name != "op" and not is_module_class:
        raise NoPlainForm
    return imports.name(op.dotted) + "()" * is_module_class


def argument_sources(call: Call, values: Values, imports: Imports, name: str) -> list[str]:
    """The arguments of a constructor, each as Python."""

    def source(value: Value, part: str) -> str:
        if isinstance(value, Call):
            return op_source(value, values, imports, part)
        return value_source(values.build(value, part), value, part, values)

    parameter_list(call.kwargs)
    by_position = [source(item, item_name(name, index)) for index, item in enumerate(call.args)]
    return [*by_position, *(f"{key}={source(item, f'{name}.{key}')}" for key, item in call.kwargs.items())]


def _is_function_class(op: object) -> bool:
    return inspect.isclass(op) and issubclass(op, torch.autograd.Function)
