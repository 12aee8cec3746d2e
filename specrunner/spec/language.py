"""The spec language: a reader for each definition of the schema, and the readers of checks and test keys."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal

from specrunner.core.checks import ANY_DTYPE, BUILT_IN, Manifest, plugins
from specrunner.core.setups import Weights
from specrunner.core.values import Formula, Stored
from specrunner.spec import data_files, expressions, rules, scalar_readers, values, words
from specrunner.spec.expressions import boolean_in, text_of
from specrunner.spec.nodes import AlreadyReported, Entries, Node, Problem, Scalar
from specrunner.spec.normal_form import normalised, report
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
from specrunner.spec.schema import Violation, plugin_violations, spec_schema, written_modes
from specrunner.spec.scope import FAILED, Scope
from specrunner.spec.values import read_named_values, read_value
from specrunner.spec.wording import closest, quoted, shown, suggestion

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


@dataclass(frozen=True, slots=True)
class WrittenCheck:
    """One entry of `checks`, before the test's own tolerance is added."""

    manifest: Manifest
    place: Node
    normal_form: Any
    settings: Mapping[str, Any] = field(default_factory=dict)
    tolerance: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    case_errors: tuple[Problem, ...] = ()


def read_check(node: Node, scope: Scope, rule: Rule) -> WrittenCheck:
    """Reads one entry of `checks`, whether the check is built in or comes from a plugin."""
    name, written = _name_and_settings(node, scope, rule)
    manifest = _manifest(name, rule)
    is_built_in = manifest is BUILT_IN.get(manifest.name)
    settings_rule = (
        rule.language["checkSettings"].properties[manifest.name] if is_built_in else _plugin_rule(manifest)
    )
    if written is None:
        written = Entries(name.source, name.line, name.column, name.width, keys={}, values={})
    elif manifest is BUILT_IN["expect"] and isinstance(followed := scope.follow(written), Scalar):
        written = _with_condition(followed)

    errors_before = len(scope.case_errors)
    settings = settings_rule.read(written, scope)
    if is_built_in and {"decimals", "tolerance"} <= settings.keys() and not settings.keys() & {"min", "max"}:
        scope.case_errors.append(Problem(name, "`tolerance` has no effect beside `decimals`. Keep one."))
    normal_form = normalised(settings, settings_rule)
    tolerance = settings.pop("tolerance", {})
    if not is_built_in and manifest.settings_schema is not None:
        _validate_plugin_settings(normal_form, manifest, node, scope)
    for key, part in settings_rule.properties.items():
        if part.kind == "compiler" and settings.get(key, True) is None:
            # `false` here is the same as leaving the key out.
            del settings[key]
    if manifest.conflicts:
        scope.case_errors += (Problem(name, message) for message in manifest.conflicts(settings))
    case_errors = tuple(scope.case_errors[errors_before:])
    del scope.case_errors[errors_before:]
    # By name alone for a plugin, to which the settings of a built-in check of that name must not apply.
    entry = {manifest.name: normal_form} if is_built_in else manifest.name
    return WrittenCheck(manifest, name, entry, settings, tolerance, case_errors)


def _with_condition(node: Scalar) -> Node:
    """`expect: output > 0` in its long form. Other text is left for the mapping's reader to explain."""
    if not re.search(r"[<>=]|[\w)]\(", node.text) or re.match(r"(?!output\b)\w+(?::| ?=(?!=))", node.text):
        return node
    place = (node.source, node.line, node.column, node.width, node.has_dollar)
    return Entries(*place, keys={"holds": node.piece("holds")}, values={"holds": node})


def named_check(node: Node, scope: Scope) -> WrittenCheck:
    """One entry of `checks` without its settings, for a case that cannot run."""
    rule = language()["check"]
    name, _ = _name_and_settings(scope.follow(node), scope, rule)
    manifest = _manifest(name, rule)
    return WrittenCheck(manifest, name, manifest.name)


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
    if spelling(other.text) in _checks_by_spelling():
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
    found = _checks_by_spelling().get(spelling(text))
    if isinstance(found, Manifest):
        return found
    if found:
        raise Problem(name, found)
    known = BUILT_IN | dict(plugins().manifests)
    owners = [
        each for each, check in rule.language["checkSettings"].properties.items() if text in check.properties
    ]
    if owners and not closest(text, known):
        raise Problem(name, f"`{text}` is not a check, but a setting of one:\n- {owners[0]}: {{{text}: ...}}")
    # An entry point need not have the name of its check, so any broken one may be the cause.
    broken = "".join(f" {cause}" for cause in plugins().broken.values())
    raise Problem(name, f"{quoted(text)} is not a check. {suggestion(text, known)}{broken}")


@cache
def _checks_by_spelling() -> dict[str, Manifest | str]:
    """Each check, or why its plugin cannot be loaded. A plugin, even a broken one, hides a built-in check."""
    layers = BUILT_IN, plugins().broken, plugins().manifests
    return {spelling(name): layer[name] for layer in layers for name in layer}


def _plugin_rule(manifest: Manifest) -> Rule:
    """A plugin's schema may point at the spec's definitions, as in `{"$ref": "#/$defs/op"}`."""
    own, spec = manifest.settings_schema or {}, spec_schema()
    both = Language({**spec, "$defs": {**own.get("$defs", {}), **spec["$defs"]}}, _READERS)
    properties = {**own.get("properties", {}), "tolerance": {"$ref": "#/$defs/tolerance"}}
    label = f"`{manifest.name}`"
    return Rule({**own, "type": "object", "title": label, "properties": properties}, label, both)


def _validate_plugin_settings(settings: dict[str, Any], manifest: Manifest, node: Node, scope: Scope) -> None:
    own = {key: value for key, value in settings.items() if key != "tolerance"}
    if found := plugin_violations(own, manifest.settings_schema or {}):
        report((Violation((manifest.name, *path), message) for path, message in found), node, scope)
        raise AlreadyReported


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
    "fill": values.read_fill,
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
    "numbers": values.read_numbers,
    "op": values.read_op,
    "package": scalar_readers.read_package,
    "prose": scalar_readers.read_prose,
    "referenceWeights": read_reference_weights,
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
    """The rules of the spec language."""
    return Language(spec_schema(), _READERS)
