"""Reads one entry of `checks`, whether the check is built in or comes from another package."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from specrunner.core import checks as manifests
from specrunner.core.checks import BUILT_IN, Manifest
from specrunner.spec.collection_readers import no_value
from specrunner.spec.nodes import Entries, Node, Problem, Reported, Scalar
from specrunner.spec.rules import Language, Rule
from specrunner.spec.scalars import text_of
from specrunner.spec.schema import Schema
from specrunner.spec.scope import Scope
from specrunner.spec.simple_readers import spelling
from specrunner.spec.wording import closest, quoted, shown, suggestion

_BUILT_IN = {spelling(manifest.name): manifest for manifest in BUILT_IN.values()}


@dataclass(frozen=True, slots=True)
class WrittenCheck:
    manifest: Manifest
    settings: dict[str, Any]
    tolerance: Mapping[str, Mapping[str, float]]
    place: Node
    doubts: tuple[Problem, ...]


def read_check(node: Node, scope: Scope, rule: Rule) -> WrittenCheck:
    name, written = _name_and_settings(node, scope, rule)
    manifest = _manifest(name, rule)
    settings_rule = rule.language["checkSettings"].properties.get(manifest.name) or _foreign_rule(
        manifest, rule
    )
    if written is None:
        written = Entries(name.source, name.line, name.column, name.width, keys={}, values={})

    doubts_before = len(scope.doubts)
    settings = settings_rule.read(written, scope)
    tolerance = settings.pop("tolerance", {})
    if manifest.settings_schema is not None:
        _validate_foreign(settings, manifest.settings_schema, name, scope, rule.language)
    if "compile" in settings and settings["compile"] is None:
        del settings["compile"]
    scope.doubts += (Problem(name, message) for message in _contradictions(manifest.name, settings))
    doubts = tuple(scope.doubts[doubts_before:])
    del scope.doubts[doubts_before:]
    return WrittenCheck(manifest, settings, tolerance, name, doubts)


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
        raise Reported


def _as_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_json(each) for key, each in value.items()}
    return [_as_json(each) for each in value] if isinstance(value, tuple | list) else value
