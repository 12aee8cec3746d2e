"""The spec language: a reader for each definition of the schema, and the readers of a test's other keys."""

from __future__ import annotations

import re
from functools import cache
from typing import Any, Literal

from specrunner.core.checks import ANY_DTYPE
from specrunner.core.setups import Weights
from specrunner.core.values import Formula, Stored
from specrunner.spec import data_files, expressions, rules, scalar_readers, tensors, values, words
from specrunner.spec.checks import read_check
from specrunner.spec.expressions import boolean_in
from specrunner.spec.nodes import Entries, Node, Problem, Scalar
from specrunner.spec.rules import (
    Language,
    Reader,
    Rule,
    complete,
    mapping,
    read_entry,
    read_object,
    unknown_key,
)
from specrunner.spec.scalar_readers import read_dtype, read_prose, read_text, scalar
from specrunner.spec.schema import spec_schema, written_modes
from specrunner.spec.scope import FAILED, Scope
from specrunner.spec.values import read_named_values, read_value
from specrunner.spec.wording import quoted, shown

_COMPARISON = re.compile(r"^(?:not +)?\$\w[\w.]* *(?:[=!<>]=|[<>=%]|in\b|not\b|and\b|or\b)|^not +\$")


def read_tolerance(node: Node, scope: Scope, rule: Rule) -> dict[str, dict[str, float]]:
    """Bounds by dtype name, or `ANY_DTYPE`."""
    if isinstance(node, Scalar) and expressions.number_of(node, scope) is not None:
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
    if re.search(r"\d", key.text):
        return Problem(key, words.not_a_dtype(key.text))
    return unknown_key(key, rule)


def read_mark(node: Node, scope: Scope, rule: Rule) -> dict[str, Any]:
    """Reads `skip` or `known_failure` into its long form, the mapping with `reason` and `when`."""
    if isinstance(node, Entries):
        return read_object(node, scope, rule)
    node = scalar(node, rule, "`true`, `false`, a reason, or a mapping with `reason` and `when`")
    if (applies := boolean_in(node)) is not None:
        return {"when": applies}
    if _COMPARISON.match(node.text):
        raise Problem(
            node,
            "This would be taken as a reason, and always apply. "
            f"A condition goes under `when`:\nwhen: {node.text}",
        )
    if node.text.strip() in ("", *words.NULLS) or words.number_in(node.text) is not None:
        raise rule.mismatch(node, "`true`, `false` or a reason")
    return {"reason": read_prose(node, scope, rule)}


def read_hunt(node: Node, scope: Scope, rule: Rule) -> dict[str, Any] | None:
    """Reads `hunt` into its long form, or `None` for `false`."""
    if isinstance(node, Entries):
        return read_object(node, scope, rule)
    if (enabled := boolean_in(node)) is None:
        raise rule.mismatch(node, "`true`, `false` or a mapping, such as `{vary: [sizes, values]}`")
    return {} if enabled else None


def read_input_change(node: Node, scope: Scope, rule: Rule) -> Formula | dict[str, Any] | str:
    """Reads an entry of `change` under `invariant`: a formula, `mirror`, or a mapping of named changes."""
    if isinstance(node, Entries):
        return read_object(node, scope, rule)
    if isinstance(node, Scalar) and node.text.lower() == "mirror" and not scope.is_named_value(node.text):
        return "mirror"
    return values.read_formula(node, scope, rule)


def read_mode(node: Node, scope: Scope, rule: Rule) -> str:
    """Reads `parallel.mode`."""
    mode: str = scalar_readers.choice(node, scope, rule, list(written_modes()))
    return mode


def read_condition(node: Node, scope: Scope, rule: Rule) -> bool:
    """Evaluates a condition, such as the one under `when`."""
    node = scalar(node, rule, "a condition, such as `$batch > 1`")
    holds = expressions.evaluate(node, scope)
    if not isinstance(holds, int):
        raise rule.mismatch(node, 'a condition that is true or false, such as `$device == "cuda"`')
    return bool(holds)


def read_weights(node: Node, scope: Scope, rule: Rule) -> Weights:
    """Reads `weights`: a file, `random`, or values by parameter name."""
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


def read_reference_weights(node: Node, scope: Scope, rule: Rule) -> str | Stored:
    """Reads `weights` under `matches`."""
    weights = read_weights(node, scope, rule)
    if not isinstance(weights, Stored):
        raise rule.mismatch(node, "`own`, `copy` or a file")
    return weights.path.lower() if weights.path.lower() in ("own", "copy") else weights


def read_environment(node: Node, scope: Scope, rule: Rule) -> dict[str, str]:
    """Reads `env` into names and texts that a process's environment can hold."""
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
    """The dtype to cast to, or `None` for `false`. `true` is torch's default for the device."""
    if (enabled := boolean_in(node)) is None:
        if (dtype := read_dtype(node, scope, rule)) not in rule.schema["anyOf"][0]["enum"]:
            raise rule.mismatch(node, "`bfloat16`, `float16`, `true` or `false`")
        return dtype
    if not enabled:
        return None
    device = scope.lookup("device", node)
    return "bfloat16" if isinstance(device, Scalar) and device.text == "cpu" else "float16"


def read_compiler(node: Node, scope: Scope, rule: Rule) -> Literal[True] | str | None:
    """Reads `compile`: a backend's name, `True` for the default one, or `None` for `false`."""
    enabled = boolean_in(node)
    return read_text(node, scope, rule) if enabled is None else enabled or None


_READERS: dict[str, Reader] = {
    # JSON Schema's own types and keywords.
    "anyOf": rules.read_any_of,
    "array": rules.read_array,
    "object": rules.read_object,
    "boolean": scalar_readers.read_boolean,
    "enum": scalar_readers.read_enum,
    "integer": scalar_readers.read_integer,
    "number": scalar_readers.read_number,
    "string": scalar_readers.read_text,
    # Entries of `$defs`.
    "autocast": read_autocast,
    "axis": tensors.read_axis,
    "bound": scalar_readers.read_bound,
    "check": read_check,
    "compiler": read_compiler,
    "condition": read_condition,
    "delay": scalar_readers.read_duration,
    "device": scalar_readers.read_device,
    "dottedName": values.read_dotted_name,
    "dtype": scalar_readers.read_dtype,
    "duration": scalar_readers.read_duration,
    "environment": read_environment,
    "expected": values.read_expected,
    "factory": values.read_factory,
    "factoryOrFormula": values.read_factory_or_formula,
    "functionOrFormula": values.read_function_or_formula,
    "fill": tensors.read_fill,
    "formula": values.read_formula,
    "headers": data_files.read_headers,
    "hunt": read_hunt,
    "inputChange": read_input_change,
    "inputs": values.read_named_values,
    "knownFailure": read_mark,
    "mark": read_mark,
    "mode": read_mode,
    "namedValues": values.read_named_values,
    "normalization": data_files.read_normalization,
    "numbers": tensors.read_numbers,
    "op": values.read_op,
    "package": scalar_readers.read_package,
    "prose": scalar_readers.read_prose,
    "referenceWeights": read_reference_weights,
    "setting": read_setting,
    "shape": tensors.read_shape,
    "size": scalar_readers.read_size,
    "tolerance": read_tolerance,
    "value": values.read_value,
    "versions": scalar_readers.read_versions,
    "weights": read_weights,
}


@cache
def language() -> Language:
    """The rules of the spec language."""
    return Language(spec_schema(), _READERS)
