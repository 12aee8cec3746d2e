"""Readers of the test keys that have a form of their own."""

from __future__ import annotations

import re
from typing import Any, Literal

from specrunner.core.checks import ANY_DTYPE
from specrunner.core.setups import Weights
from specrunner.core.values import Stored
from specrunner.spec import scalars, words
from specrunner.spec.collection_readers import complete, mapping, read_entry, read_object
from specrunner.spec.nodes import Entries, Node, Problem, Scalar
from specrunner.spec.rules import Rule
from specrunner.spec.scope import FAILED, Scope
from specrunner.spec.simple_readers import boolean_in, read_dtype, read_prose, read_text, scalar
from specrunner.spec.unknown_keys import unknown_key
from specrunner.spec.values import read_named_values, read_value
from specrunner.spec.wording import quoted, shown

NO_REASON = "no reason given"

_COMPARISON = re.compile(r"^(?:not +)?\$\w[\w.]* *(?:[=!<>]=|[<>=%]|in\b|not\b|and\b|or\b)|^not +\$")


def read_tolerance(node: Node, scope: Scope, rule: Rule) -> dict[str, dict[str, float]]:
    """Bounds by dtype name, or `ANY_DTYPE`."""
    if isinstance(node, Scalar) and scalars.number_of(node, scope) is not None:
        bound = node.text
        raise Problem(node, f"Say which bound this is:\n{{atol: {bound}}} or {{rtol: {bound}}}")
    entries = mapping(node, rule)
    if not entries.keys:
        raise Problem(node, "`tolerance` is empty. Give it `rtol` or `atol`, or remove it.")
    by_dtype: dict[str, Any] = {}
    for key, place in entries.keys.items():
        if key in rule.properties:
            by_dtype.setdefault(ANY_DTYPE, {})[key] = read_entry(entries, key, rule.properties[key], scope)
        elif (dtype := words.dtype_named(key)) and dtype not in by_dtype:
            by_dtype[dtype] = read_entry(entries, key, rule.language["bounds"], scope)
        else:
            scope.problems.append(_bad_tolerance_key(place, rule))
            by_dtype[key] = FAILED
    complete([*by_dtype.values(), *by_dtype.get(ANY_DTYPE, {}).values()])
    return by_dtype


def _bad_tolerance_key(key: Scalar, rule: Rule) -> Problem:
    if dtype := words.dtype_named(key.text):
        return Problem(key, f"{shown(key)} is `{dtype}`, which has its bounds already. Keep one of them.")
    if isinstance(key.text, str) and re.search(r"\d", key.text):
        return Problem(key, words.not_a_dtype(key.text))
    return unknown_key(key, rule)


def read_mark(node: Node, scope: Scope, rule: Rule) -> str | None:
    """The reason, if the `skip` or `known_failure` applies."""
    if isinstance(node, Entries):
        fields = read_object(node, scope, rule)
        return (fields.get("reason") or NO_REASON) if fields.get("when", True) else None
    node = scalar(node, rule, "`true`, `false`, a reason, or a mapping with `reason` and `when`")
    if (applies := boolean_in(node)) is not None:
        return NO_REASON if applies else None
    if _COMPARISON.match(node.text):
        raise Problem(
            node,
            "This would be taken as a reason, and always apply. "
            f"A condition goes under `when`:\nwhen: {node.text}",
        )
    if node.text.strip() in ("", *words.NULLS) or words.number_in(node.text) is not None:
        raise rule.mismatch(node, "`true`, `false` or a reason")
    return read_prose(node, scope, rule)


def read_condition(node: Node, scope: Scope, rule: Rule) -> bool:
    node = scalar(node, rule, "a condition, such as `$batch > 1`")
    holds = scalars.evaluate(node, scope)
    if not isinstance(holds, int):
        raise rule.mismatch(node, 'a condition that is true or false, such as `$device == "cuda"`')
    return bool(holds)


def read_weights(node: Node, scope: Scope, rule: Rule) -> Weights:
    if not isinstance(node, Entries):
        text = read_text(scalar(node, rule, "a file, `random`, or values by parameter name"), scope, rule)
        return "random" if text.lower() == "random" else Stored(text)
    if not node.keys:
        raise Problem(node, "`weights` is empty. Give a parameter's name and value, or remove it.")
    if isinstance(node.values.get("file"), Scalar) and isinstance(
        stored := read_value(node, scope, rule), Stored
    ):
        return stored
    return read_named_values(node, scope, rule)


def read_environment(node: Node, scope: Scope, rule: Rule) -> dict[str, str]:
    entries = mapping(node, rule)
    values = complete([read_entry(entries, key, rule.language["setting"], scope) for key in entries.keys])
    for place, value in zip(entries.keys.values(), values, strict=True):
        if not re.fullmatch(r"[^=\0$]+", place.text) or "\0" in value:
            raise Problem(
                place, f"{quoted(place.text)} cannot be set in the environment. Write `NAME: value`."
            )
    return dict(zip(entries.keys, values, strict=True))


def read_setting(node: Node, scope: Scope, rule: Rule) -> str:
    """An environment variable's value, as typed. Unlike other text, it may be empty."""
    if not isinstance(node, Scalar):
        raise Problem(
            node, f'An environment variable holds text, not {shown(node)}. Quote it, as in `"0,1"`.'
        )
    return read_text(node, scope, rule) if node.text.strip() else node.text


def read_autocast(node: Node, scope: Scope, rule: Rule) -> str | None:
    if (enabled := boolean_in(node)) is None:
        if (dtype := read_dtype(node, scope, rule)) not in rule.schema["anyOf"][0]["enum"]:
            raise rule.mismatch(node, "`bfloat16`, `float16`, `true` or `false`")
        return dtype
    if not enabled:
        return None
    device = scope.lookup("device", node)
    return "bfloat16" if isinstance(device, Scalar) and device.text == "cpu" else "float16"


def read_compiler(node: Node, scope: Scope, rule: Rule) -> Literal[True] | str | None:
    enabled = boolean_in(node)
    return read_text(node, scope, rule) if enabled is None else enabled or None
