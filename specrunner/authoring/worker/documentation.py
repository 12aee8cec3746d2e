"""What an op's docstring says about its parameters. Examples are read, and never run."""

from __future__ import annotations

import ast
import contextlib
import doctest
import re
from dataclasses import dataclass
from typing import Any

_ENTRY = re.compile(
    r"^(?P<indent> *)(?:- |:param )?[*`]*(?P<name>\w+)[*`]*(?: *\((?P<type>[^\n:]*(?::\w+:[^\n:]*)*)\))? *:"
    r"(?P<text>.*(?:\n(?P=indent) +\S.*)*)",
    re.MULTILINE,
)
_FACTORIES = frozenset({"rand", "randn", "ones", "zeros", "empty"})


@dataclass(frozen=True, slots=True)
class Note:
    type: str = ""
    text: str = ""


@dataclass(frozen=True, slots=True)
class ExampleTensor:
    shape: tuple[int, ...]


def notes(docstring: str) -> dict[str, Note]:
    """By name in lower case, from lists such as `Args:` and `Shape:`."""
    found: dict[str, Note] = {}
    for line in re.finditer(r"^", docstring, re.MULTILINE):
        if entry := _ENTRY.match(docstring, line.start()):
            earlier = found.get(name := entry["name"].lower(), Note())
            text = " ".join([*earlier.text.split(), *entry["text"].split()])
            found[name] = Note(earlier.type or entry["type"] or "", text)
    return found


def summary(docstring: str) -> str:
    """What stands before the first formula or list."""
    return " ".join(re.split(r"\n\s*(?:\.\. |Args:|Parameters|>>>)", docstring)[0].split())[:300]


def in_plain_words(text: str) -> str:
    """The first sentence, without markup."""
    sentence = re.split(r"(?<!e\.g)(?<!i\.e)\.(?: |$)", text)[0]
    return re.sub(r":\w+:|\\(?:text|mathrm|times)|[`{}\\~]", "", sentence).strip()


def quoted_words(text: str) -> list[str]:
    return list(dict.fromkeys(re.findall(r"""(?<!\w)['"]([A-Za-z][\w-]{0,24})['"]""", text)))


def example_calls(docstring: str, name: str) -> list[dict[int | str, Any]]:
    """For each call of `name`, the arguments that are literals or plain tensors, by position or keyword."""
    known: dict[str, Any] = {}
    calls = []
    for node in (node for tree in _examples(docstring) for node in ast.walk(tree)):
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            known[node.targets[0].id] = _value(node.value, known)
        elif isinstance(node, ast.Call) and _called(node) == name:
            written: list[tuple[int | str, ast.expr]] = [
                *enumerate(node.args),
                *((each.arg or "", each.value) for each in node.keywords),
            ]
            values = {place: _value(argument, known) for place, argument in written}
            calls.append({place: value for place, value in values.items() if value is not None})
    return calls


def _examples(docstring: str) -> list[ast.Module]:
    trees = []
    with contextlib.suppress(ValueError):
        for example in doctest.DocTestParser().get_examples(docstring):
            with contextlib.suppress(SyntaxError):
                trees.append(ast.parse(example.source))
    return trees


def _called(call: ast.Call) -> str:
    return ast.unparse(call.func).rpartition(".")[2]


def _value(node: ast.expr, known: dict[str, Any]) -> Any:
    if isinstance(node, ast.Name):
        return known.get(node.id)
    if not isinstance(node, ast.Call):
        try:
            literal = ast.literal_eval(node)
        except (ValueError, TypeError):
            return None
        return literal if isinstance(literal, int | float | str | tuple | list) else None
    arguments = [_value(argument, known) for argument in node.args]
    first = arguments[0] if arguments else None
    if _called(node) in _FACTORIES:
        sizes = first if isinstance(first, tuple | list) else arguments
        return ExampleTensor(tuple(sizes)) if all(type(size) is int for size in sizes) else None
    if _called(node) == "tensor" and isinstance(first, list):
        shape = []
        while isinstance(first, list) and first:
            shape.append(len(first))
            first = first[0]
        return ExampleTensor(tuple(shape))
    return None
