"""Python source that gives the very values of a case. Each tensor's is run and compared, bit for bit."""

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
from torch import Tensor

from specrunner.authoring.formula_code import with_variables
from specrunner.authoring.standalone import subjects
from specrunner.core.setups import Setup
from specrunner.core.values import Dict, Filled, Formula, Value
from specrunner.runtime.inputs import Values
from specrunner.runtime.names import PREDEFINED, resolve
from specrunner.runtime.nested import item_name

_MOST_LITERAL_ENTRIES = 200


class NotShort(Exception):
    """The case has something that a few lines of plain torch cannot say."""


class Imports:
    """The modules that a case's code names."""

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
        words = dotted.split(".")
        prefixes = [".".join(words[: count + 1]) for count in range(len(words))]
        modules = [each for each in prefixes if inspect.ismodule(resolve(each)) and each in sys.modules]
        if modules and modules[-1] not in PREDEFINED:
            self.modules += (modules[-1],)
        return dotted

    def namespace(self) -> dict[str, Any]:
        own = {module.partition(".")[0] for module in self.modules}
        return {**vars(subjects), **PREDEFINED, **{name: sys.modules[name] for name in own}}


def formula_source(formula: Formula, bound: Iterable[str], values: Values, imports: Imports) -> str:
    def variable(name: str, value: Value) -> ast.expr:
        return ast.parse(value_source(values.build(value, name)), mode="eval").body

    free = formula.names.difference(bound)
    for node in ast.walk(ast.parse(formula.code.strip(), mode="eval")):
        path = ast.unparse(node) if isinstance(node, ast.Name | ast.Attribute) else ""
        if re.fullmatch(r"[\w.]+", path) and path.partition(".")[0] in free:
            imports.name(path)
    return with_variables(formula, variable)


def parameter_list(names: Iterable[str]) -> str:
    names = list(names)
    if len(set(names)) < len(names) or any(keyword.iskeyword(x) or not x.isidentifier() for x in names):
        raise NotShort
    return ", ".join(names)


def value_source(live: Any, described: Value = None, name: str = "", values: Values | None = None) -> str:
    """With a description, a random tensor can be drawn again, and need not be spelt out."""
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
    raise NotShort


def tensor_source(tensor: Tensor, recipes: Iterable[str] = ()) -> str:
    if tensor.is_nested or tensor.is_quantized or tensor.is_meta:
        raise NotShort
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
    tensor: Tensor = eval(source, {"torch": torch, "np": np, "decoded": subjects.decoded})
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
