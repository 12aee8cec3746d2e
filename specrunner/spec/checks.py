"""Reads the entries of `checks`, for built-in checks and for those from other packages."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from specrunner.core.checks import BUILT_IN, Manifest, plugins
from specrunner.spec.expressions import text_of
from specrunner.spec.nodes import AlreadyReported, Entries, Node, Problem, Scalar
from specrunner.spec.normal_form import normalised, report
from specrunner.spec.rules import (
    Language,
    Rule,
    no_value,
)
from specrunner.spec.scalar_readers import bare_word
from specrunner.spec.schema import Violation, plugin_violations, spec_schema
from specrunner.spec.scope import Scope
from specrunner.spec.wording import closest, likeliest_or_all, quoted, shown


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
        rule.language["checkSettings"].properties[manifest.name]
        if is_built_in
        else _plugin_rule(manifest, rule.language)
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


def named_check(node: Node, scope: Scope, rule: Rule) -> WrittenCheck:
    """One entry of `checks` without its settings, for a case that cannot run."""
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
    if bare_word(other.text) in _checks_by_bare_word():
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
    found = _checks_by_bare_word().get(bare_word(text))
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
    raise Problem(name, f"{quoted(text)} is not a check. {likeliest_or_all(text, known)}{broken}")


@cache
def _checks_by_bare_word() -> dict[str, Manifest | str]:
    """Each check, or why its plugin cannot be loaded. A plugin, even a broken one, hides a built-in check."""
    layers = BUILT_IN, plugins().broken, plugins().manifests
    return {bare_word(name): layer[name] for layer in layers for name in layer}


def _plugin_rule(manifest: Manifest, language: Language) -> Rule:
    """A plugin's schema may point at the spec's definitions, as in `{"$ref": "#/$defs/op"}`."""
    own, spec = manifest.settings_schema or {}, spec_schema()
    both = Language({**spec, "$defs": {**own.get("$defs", {}), **spec["$defs"]}}, language.readers)
    properties = {**own.get("properties", {}), "tolerance": {"$ref": "#/$defs/tolerance"}}
    label = f"`{manifest.name}`"
    return Rule({**own, "type": "object", "title": label, "properties": properties}, label, both)


def _validate_plugin_settings(settings: dict[str, Any], manifest: Manifest, node: Node, scope: Scope) -> None:
    own = {key: value for key, value in settings.items() if key != "tolerance"}
    if found := plugin_violations(own, manifest.settings_schema or {}):
        report((Violation((manifest.name, *path), message) for path, message in found), node, scope)
        raise AlreadyReported
