"""Turns what the readers gave back into plain data, and has jsonschema validate that.

In the normal form variables are filled in, arithmetic is evaluated, each word has its usual spelling, and a
list is a list even if it has one entry. The readers word the mistakes that they know, so jsonschema speaks
only for a keyword that they ignore, such as `maxLength`.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from specrunner.core.checks import ANY_DTYPE
from specrunner.core.values import (
    Call,
    Chain,
    Computed,
    Dict,
    Filled,
    Formula,
    Name,
    Saved,
    Stored,
    Traits,
    Written,
)
from specrunner.core.wording import abridged
from specrunner.spec.nodes import AlreadyReported, Entries, Items, Node, Problem
from specrunner.spec.rules import Rule
from specrunner.spec.schema import Violation
from specrunner.spec.scope import Scope
from specrunner.spec.wording import quoted

# The readers of these give `None` for `false`.
_SWITCHES = ("autocast", "axis", "compiler", "hunt")
_PLAIN = frozenset({str, int, float, bool, type(None)})
_NO_TRAITS = Traits()
_LONGEST_MESSAGE = 400


def normalised(value: Any, rule: Rule) -> Any:
    """The normal form of a value that `rule` has read."""
    if value is None:
        return False if rule.kind in _SWITCHES else None
    match rule.kind:
        case "object":
            parts = ((key, rule.properties.get(key) or rule.other_keys or rule) for key in value)
            return {key: normalised(value[key], part) for key, part in parts}
        case "array":
            return [normalised(each, rule.item) for each in value]
        case "check":
            return value.normal_form
        case "tolerance":
            by_dtype = dict(value)
            return by_dtype.pop(ANY_DTYPE, {}) | by_dtype
    return plain(value)


def plain(value: Any) -> Any:
    """An op or a value, as plain data that a spec could hold."""
    if type(value) in _PLAIN:
        return value
    match value:
        case list() | tuple():
            return [plain(each) for each in value]
        case dict():
            return {key: plain(each) for key, each in value.items()}
        case Filled() | Written() | Stored() | Computed():
            return _tensor(value)
        case Name(dotted=text) | Formula(text=text):
            return text
        case Call(dotted=name, args=args, kwargs=kwargs):
            return {name: plain({"args": args, **kwargs} if kwargs else args)}
        case Saved(path=path, trusted=trusted):
            return {"file": path, "trusted": trusted}
        case Chain(links=links):
            return plain(links)
        case Dict(entries=entries):
            return {"dict": plain(entries)}
    return str(value)


def _tensor(tensor: Filled | Written | Stored | Computed) -> dict[str, Any]:
    keys: dict[str, Any]
    match tensor:
        case Filled():
            keys = {"shape": list(tensor.shape), "fill": tensor.fill, **tensor.parameters}
        case Written():
            keys = {"values": plain(tensor.values)}
        case Stored():
            keys = {"file": tensor.path} | ({} if tensor.key is None else {"key": tensor.key})
            keys |= plain(tensor.reading)
        case Computed():
            keys = {"formula": tensor.formula.text}
    if tensor.traits != _NO_TRAITS:
        for name in Traits.__slots__:
            if (trait := getattr(tensor.traits, name)) != getattr(_NO_TRAITS, name):
                keys[name] = False if trait is None else trait
    return keys


def report(violations: Iterable[Violation], node: Node, scope: Scope) -> None:
    """Records a problem for each violation, at the part of `node` that its path leads to."""
    for path, message in violations:
        keys = [step for step in path if isinstance(step, str)]
        name = quoted(".".join(keys)) if keys else "This"
        text = f"{name} is not valid: {abridged(message, _LONGEST_MESSAGE)}."
        scope.problems.append(Problem(_locate(node, path, scope), text))


def _locate(node: Node, path: Iterable[str | int], scope: Scope) -> Node:
    """A step that the author left out, such as the list around one value, is passed over."""
    for step in path:
        if isinstance(node, Entries) and step in node.values:
            node = node.values[step]
        elif isinstance(node, Items) and isinstance(step, int) and step < len(node.items):
            node = node.items[step]
        try:
            node = scope.follow(node)
        except (Problem, AlreadyReported):
            break
    return node
