"""The spec language: a reader for each definition of the schema, and the readers of checks and test keys."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

from specrunner.core import checks as manifests
from specrunner.core.checks import ANY_DTYPE, BUILT_IN, Manifest
from specrunner.core.setups import Weights
from specrunner.core.values import Stored
from specrunner.spec import expressions, rules, scalar_readers, values, words
from specrunner.spec.expressions import boolean_in, text_of
from specrunner.spec.nodes import AlreadyReported, Entries, Node, Problem, Scalar
from specrunner.spec.rules import (
    Language,
    Reader,
    Rule,
    complete,
    mapping,
    no_value,
    read_entry,
    read_object,
    unknown_key,
)
from specrunner.spec.scalar_readers import read_dtype, read_prose, read_text, scalar, spelling
from specrunner.spec.schema import Schema, spec_schema
from specrunner.spec.scope import FAILED, Scope
from specrunner.spec.values import read_named_values, read_value
from specrunner.spec.wording import closest, quoted, shown, suggestion

NO_REASON = "no reason given"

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
    holds = expressions.evaluate(node, scope)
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


_BUILT_IN = {spelling(manifest.name): manifest for manifest in BUILT_IN.values()}


@dataclass(frozen=True, slots=True)
class WrittenCheck:
    manifest: Manifest
    settings: dict[str, Any]
    tolerance: Mapping[str, Mapping[str, float]]
    place: Node
    case_errors: tuple[Problem, ...]


def read_check(node: Node, scope: Scope, rule: Rule) -> WrittenCheck:
    name, written = _name_and_settings(node, scope, rule)
    manifest = _manifest(name, rule)
    settings_rule = rule.language["checkSettings"].properties.get(manifest.name) or _foreign_rule(
        manifest, rule
    )
    if written is None:
        written = Entries(name.source, name.line, name.column, name.width, keys={}, values={})

    errors_before = len(scope.case_errors)
    settings = settings_rule.read(written, scope)
    tolerance = settings.pop("tolerance", {})
    if manifest.settings_schema is not None:
        _validate_foreign(settings, manifest.settings_schema, name, scope, rule.language)
    if "compile" in settings and settings["compile"] is None:
        del settings["compile"]
    scope.case_errors += (Problem(name, message) for message in _contradictions(manifest.name, settings))
    case_errors = tuple(scope.case_errors[errors_before:])
    del scope.case_errors[errors_before:]
    return WrittenCheck(manifest, settings, tolerance, name, case_errors)


def _name_and_settings(node: Node, scope: Scope, rule: Rule) -> tuple[Scalar, Node | None]:
    if isinstance(node, Scalar):
        return node, None
    if not isinstance(node, Entries) or not node.keys:
        raise rule.mismatch(node, "a check's name, or `name: settings`")
    (name, *others), (written, *_) = node.keys.values(), node.values.values()
    is_empty = isinstance(written, Scalar) and written.is_empty
    if not others and not is_empty:
        followed = scope.follow(name)
        return followed if isinstance(followed, Scalar) else name, written
    if not others:
        raise Problem(name, f"{no_value(name).message} With no settings, leave out the colon:\n- {name.text}")
    other = others[0]
    if spelling(other.text) in _BUILT_IN:
        raise Problem(other, f"Each check needs a dash of its own:\n- {name.text}: ...\n- {other.text}: ...")
    raise Problem(
        other,
        f"{shown(other)} is not indented under {shown(name)}, so it is not one of its settings. "
        f"Write:\n- {name.text}:\n    {other.text}: ...",
    )


def _manifest(name: Scalar, rule: Rule) -> Manifest:
    text = text_of(name)
    if re.match(r"-\w", text):
        raise Problem(name, f"A list's dash needs a space after it. Write:\n- {text[1:].split()[0]}")
    if built_in := _BUILT_IN.get(spelling(text)):
        return built_in
    known = manifests.manifests()
    for manifest in known.values():
        if spelling(manifest.name) == spelling(text):
            return manifest
    owners = [
        each for each, check in rule.language["checkSettings"].properties.items() if text in check.properties
    ]
    if owners and not closest(text, known):
        raise Problem(name, f"`{text}` is not a check, but a setting of one:\n- {owners[0]}: {{{text}: ...}}")
    raise Problem(name, f"{quoted(text)} is not a check. {suggestion(text, known)}")


def _contradictions(name: str, settings: Mapping[str, Any]) -> Iterator[str]:
    """Settings of built-in checks that can have no effect, or that cancel each other."""
    if (
        name in ("gradcheck", "gradgradcheck")
        and "linear" in settings
        and settings.get("method", "auto") != "auto"
    ):
        yield "`linear` has no effect with torch's own method. Remove it, or use `method: auto`."
    if name == "runs" and settings.get("every_parameter") and settings.get("backward") is False:
        yield "`every_parameter` has no effect with `backward: false`, since no gradient is computed."
    if name == "expect" and settings.get("min", 0) > settings.get("max", 0) and {"min", "max"} <= {*settings}:
        yield "`min` is above `max`, so no value can pass. Swap them."
    if name == "matches" and settings.get("numpy") and settings.get("gradients"):
        yield "`gradients: true` has no effect with `numpy: true`, since numpy computes no gradients."
    if name == "matches" and not settings.keys() - {"numpy", "gradients"}:
        yield "With `compile: false`, nothing differs in the reference, so `matches` would compare nothing."


def _foreign_rule(manifest: Manifest, rule: Rule) -> Rule:
    """A check's own schema may point at the spec's definitions, as in `{"$ref": "#/$defs/op"}`."""
    own = manifest.settings_schema or {}
    spec = rule.language
    language = Language(
        {**spec.schema, "$defs": {**own.get("$defs", {}), **spec.schema["$defs"]}}, spec.readers
    )
    properties = {**own.get("properties", {}), "tolerance": {"$ref": "#/$defs/tolerance"}}
    label = f"`{manifest.name}`"
    return Rule({**own, "type": "object", "title": label, "properties": properties}, label, language)


def _validate_foreign(
    settings: dict[str, Any], schema: Schema, name: Scalar, scope: Scope, spec: Language
) -> None:
    """Our rules know only the keywords that the spec schema uses, so jsonschema checks the rest."""
    from jsonschema import Draft202012Validator

    already_read = dict.fromkeys(spec.schema["$defs"], True)
    validator = Draft202012Validator({**schema, "$defs": {**schema.get("$defs", {}), **already_read}})
    errors = list(validator.iter_errors(_as_json(settings)))
    for error in errors:
        where = ".".join(map(str, [name.text, *error.absolute_path]))
        scope.problems.append(Problem(name, f"{quoted(where)} is not valid: {error.message}."))
    if errors:
        raise AlreadyReported


def _as_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_json(each) for key, each in value.items()}
    return [_as_json(each) for each in value] if isinstance(value, tuple | list) else value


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
    "axis": values.read_axis,
    "bound": scalar_readers.read_bound,
    "check": read_check,
    "compiler": read_compiler,
    "condition": read_condition,
    "device": scalar_readers.read_device,
    "dottedName": values.read_dotted_name,
    "dtype": scalar_readers.read_dtype,
    "duration": scalar_readers.read_duration,
    "environment": read_environment,
    "expected": values.read_expected,
    "factory": values.read_factory,
    "fill": values.read_fill,
    "formula": values.read_formula,
    "inputs": values.read_named_values,
    "mark": read_mark,
    "namedValues": values.read_named_values,
    "numbers": values.read_numbers,
    "op": values.read_op,
    "package": scalar_readers.read_package,
    "prose": scalar_readers.read_prose,
    "setting": read_setting,
    "shape": values.read_shape,
    "size": scalar_readers.read_size,
    "tolerance": read_tolerance,
    "value": values.read_value,
    "versions": scalar_readers.read_versions,
    "weights": read_weights,
}


@cache
def language() -> Language:
    return Language(spec_schema(), _READERS)
