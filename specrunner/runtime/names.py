"""Resolves dotted names to objects, and compiles formulas to functions."""

from __future__ import annotations

import ast
import copy
import importlib
import math
import os
import pkgutil
import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from importlib.machinery import PathFinder
from types import CodeType, ModuleType
from typing import Any

import numpy as np
import torch

from specrunner.core.values import Formula
from specrunner.core.wording import suggestion
from specrunner.runtime.errors import FORMULA_FILE, BuildError, spec_code
from specrunner.runtime.global_caches import note_imported
from specrunner.runtime.nested import leaves

PREDEFINED: dict[str, Any] = {
    "torch": torch,
    "nn": torch.nn,
    "F": torch.nn.functional,
    "optim": torch.optim,
    "np": np,
    "math": math,
    **{function.__name__: function for function in (len, abs, min, max, sum)},
    **{kind.__name__: kind for kind in (int, float, list)},
}

_SPREADSHEET_WORDS = {
    "AVERAGE": "mean",
    "PRODUCT": "prod",
    "POWER": "pow",
    "LN": "log",
    "LOG": "log10",
    "IF": "where",
    "STDEV": "std",
    "COUNT": "numel",
}

SET_BY_IMPORTS: dict[str, str] = {}
"""Environment variables that modules set as they loaded. A module loads once, so these outlast a case."""


def resolve(dotted: str, values: Iterable[str] = ()) -> Any:
    """Imports what `dotted` needs. `values` are other words that its first one may be a typo for."""
    first, *rest = dotted.split(".")
    found = PREDEFINED[first] if first in PREDEFINED else _import(first)
    if found is None and rest[-1:] in (["pt2"], ["pt"], ["pth"], ["onnx"]):
        raise BuildError(f"`{dotted}` cannot be imported. A saved model is written `op: {{file: {dotted}}}`.")
    if found is None:
        raise BuildError(_unknown_first_word(first, values))
    path = first
    for word in rest:
        found = _member(found, path, word)
        path += f".{word}"
    return found


def unshared(factory: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Calls a factory. If it hands everyone the same module, as a cached one does, returns a copy.

    A case casts and trains its module, and an op must never be compared with itself.
    """

    def with_references(make: Callable[[], Any]) -> tuple[Any, int]:
        made = make()
        return made, sys.getrefcount(made)

    made, references = with_references(lambda: factory(*args, **kwargs))
    # Loading a model can be slow, so the factory is only called again if something else holds the module.
    if not isinstance(made, torch.nn.Module) or references <= with_references(object)[1]:
        return made
    if any(isinstance(leaf, torch.nn.Module) for _, leaf in leaves([args, kwargs], "")):
        # It wraps or changes a module that was just built, and must not do that twice.
        return made
    with torch.random.fork_rng(devices=[]):
        if factory(*args, **kwargs) is not made:
            return made
    with spec_code("Copying a cached module"):
        return copy.deepcopy(made)


def _member(owner: Any, path: str, word: str) -> Any:
    with spec_code(f"Looking up `{path}.{word}`"):
        if hasattr(owner, word):
            return getattr(owner, word)
    known = list(dir(owner))
    if isinstance(owner, ModuleType) and hasattr(owner, "__path__"):
        if (submodule := _import(f"{owner.__name__}.{word}")) is not None:
            return submodule
        known += [module.name for module in pkgutil.iter_modules(owner.__path__)]
    advice = suggestion(word, known, f"{path}.")
    if path.startswith("torch.ops.") and not advice:
        advice = " If a module of yours registers it, name that module under `imports`."
    if hidden := _hidden_file(owner):
        advice = f" That name is taken by {owner.__file__}, which hides your {hidden}. Rename your file."
    raise BuildError(f"`{path}` has no `{word}`.{advice}")


def _hidden_file(owner: Any) -> str | None:
    """The file that an import would find, had another module of its name not been loaded before."""
    if not isinstance(owner, ModuleType) or "." in owner.__name__ or not getattr(owner, "__file__", None):
        return None
    found = PathFinder.find_spec(owner.__name__)
    return found.origin if found and found.origin != owner.__file__ else None


def _import(module: str) -> ModuleType | None:
    """`None` when the module does not exist, as opposed to failing while it loads."""
    if module in sys.modules:
        return sys.modules[module]
    before, loaded = dict(os.environ), set(sys.modules)
    with spec_code(f"Importing `{module}`"):
        try:
            return importlib.import_module(module)
        except ModuleNotFoundError as error:
            if error.name != module:
                raise
        finally:
            SET_BY_IMPORTS.update(os.environ.items() - before.items())
            note_imported(sys.modules.keys() - loaded)
    return None


def _unknown_first_word(word: str, values: Iterable[str]) -> str:
    problem = f"`{word}` is not a named value, and no module of that name can be imported."
    function = _SPREADSHEET_WORDS.get(word, word.lower())
    if word.isupper() and len(word) > 1 and callable(getattr(torch, function, None)):
        return f"{problem} Did you mean `torch.{function}`?"
    for home in ("torch", "F", "nn"):
        if hasattr(PREDEFINED[home], word):
            return f"{problem} Did you mean `{home}.{word}`?"
    importable = [module.name for module in pkgutil.iter_modules()]
    hint = suggestion(word, [*values, *PREDEFINED]) or suggestion(word, importable, closeness=0.8)
    return (
        f"{problem}{hint} A package must be installed, and a file of yours be beside the spec or in `paths`."
    )


def as_function(formula: Formula, names: Collection[str], variables: Mapping[str, Any]) -> Callable[..., Any]:
    """A function whose parameters are those of `names` that the formula uses.

    Every other name is looked up now, so that a misspelt one is never taken for an exception of the op.
    It is a true function, where `eval` would do, so that `torch.compile` can trace it.
    """
    parameters = tuple(name for name in names if name in formula.names)
    code, paths = _compile(formula.code, parameters, frozenset(variables))
    found = {placeholder: resolve(path, names) for path, placeholder in paths.items()}
    function: Callable[..., Any] = eval(code, {"__builtins__": __builtins__, **variables, **found})
    return function


def used_by(formula: Formula, scope: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments for the formula's function."""
    return {name: value for name, value in scope.items() if name in formula.names}


class _LiftPaths(ast.NodeTransformer):
    """Replaces each dotted path that starts outside the formula's own values with one placeholder."""

    def __init__(self, bound: Collection[str]) -> None:
        self.bound = bound
        self.paths: dict[str, str] = {}

    def visit(self, node: ast.AST) -> ast.AST:
        root = node
        while isinstance(root, ast.Attribute):
            root = root.value
        if not isinstance(root, ast.Name) or root.id in self.bound:
            return self.generic_visit(node)
        placeholder = self.paths.setdefault(ast.unparse(node), f"__path{len(self.paths)}")
        return ast.Name(placeholder, ast.Load())


@lru_cache(maxsize=1024)
def _compile(
    source: str, parameters: tuple[str, ...], variables: frozenset[str]
) -> tuple[CodeType, dict[str, str]]:
    lifter = _LiftPaths({*parameters, *variables})
    body = lifter.visit(ast.parse(source.strip(), mode="eval").body)
    function = f"lambda {', '.join(parameters)}: ({ast.unparse(body)})"
    return compile(function, FORMULA_FILE, "eval"), lifter.paths
