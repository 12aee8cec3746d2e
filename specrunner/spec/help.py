"""The schema's descriptions, key by key: for `specrunner explain KEY` and the reference."""

from __future__ import annotations

import json
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from specrunner.core.checks import BUILT_IN, Manifest, plugins
from specrunner.core.diagnostics import UsageError
from specrunner.core.modes import ALL_MODES, ONE_PROCESS_MODES, TRAINING_MODES
from specrunner.spec.schema import (
    Schema,
    definition,
    described_choices,
    flattened,
    restricted_keys,
    spec_schema,
)
from specrunner.spec.wording import closest, one_of, quoted

_WIDTH = 100


@dataclass(frozen=True, slots=True)
class Key:
    """The help on one key of the language, and on the keys under it."""

    path: str
    """Such as `parallel.fault.rank`. A check's starts with its name, and a tensor key's with `tensor`."""
    description: str
    facts: tuple[str, ...] = ()
    """Short sentences on its choices, its default and where it applies."""
    children: tuple[Key, ...] = ()

    @property
    def name(self) -> str:
        """The last part of the path."""
        return self.path.rpartition(".")[2]


@cache
def sections() -> dict[str, tuple[Key, ...]]:
    """Every key of the language, under a heading."""
    checks = definition("checkSettings")["properties"]
    return {
        "File": _children("", spec_schema()),
        "Test": _children("", definition("testKeys")),
        "Values": (
            _key("tensor", {"description": definition("value")["description"], **definition("described")}),
        ),
        "Checks": tuple(_check(manifest, checks[manifest.name]) for manifest in BUILT_IN.values()),
    }


def key_help(key: str) -> str:
    """Plain text on a key such as `timeout`, `parallel.world_size`, `fill` or `gradcheck`."""
    wanted = key.strip().lower().removeprefix("tests.").removeprefix("defaults.").removeprefix("checks.")
    installed = plugins()
    if cause := installed.broken.get(wanted.partition(".")[0]):
        raise UsageError(cause)
    checks = {each.path: each for each in sections()["Checks"]}
    checks |= {name: _check(each, each.settings_schema or {}) for name, each in installed.manifests.items()}
    keys = [
        each for part in (sections() | {"Checks": tuple(checks.values())}).values() for each in walk(part)
    ]
    if not (found := _matching(wanted, keys)):
        match = closest(wanted, [name for each in keys for name in (each.path, each.name)])
        advice = f"Did you mean `{match}`?" if match else "Try a key such as `inputs`, or a check's name."
        raise UsageError(f"{quoted(key)} is not a key or a check. {advice}")
    return "\n\n".join(map(_text, found))


def _matching(wanted: str, keys: list[Key]) -> list[Key]:
    exact = [each for each in keys if each.path == wanted]
    return exact or [each for each in keys if each.path.endswith(f".{wanted}")]


def walk(keys: tuple[Key, ...]) -> Iterator[Key]:
    """Each key, followed by all keys under it."""
    for key in keys:
        yield key
        yield from walk(key.children)


def _text(key: Key) -> str:
    lines = [key.path, *(_wrapped(each, 2) for each in (key.description, *key.facts) if each)]
    for child in key.children:
        lines += "", f"  {child.name}", _wrapped(" ".join([child.description, *child.facts]), 4)
    return "\n".join(lines)


def _wrapped(text: str, indent: int) -> str:
    return textwrap.indent(textwrap.fill(text, _WIDTH - indent), " " * indent)


def _check(manifest: Manifest, schema: Schema) -> Key:
    key = _key(manifest.name, schema)
    return Key(key.path, key.description, (*key.facts, _where_it_works(manifest.modes)), key.children)


def _where_it_works(modes: frozenset[str]) -> str:
    if modes >= ALL_MODES:
        return "Works in any test."
    if modes == TRAINING_MODES:
        return "Works in a test that has `train`, or `parallel` in any mode but `pool`."
    parallel = sorted(modes - ONE_PROCESS_MODES)
    places = []
    if "single" in modes:
        places.append("has no `parallel`" if "train" in modes else "has neither `parallel` nor `train`")
    elif "train" in modes:
        places.append("has `train` and no `parallel`")
    if parallel:
        places.append(f"has `parallel` in the mode {one_of(parallel)}")
    return f"Works in a test that {', or that '.join(places)}."


def _key(path: str, written: Schema, parent: Schema | None = None) -> Key:
    schema, _ = flattened(written, spec_schema())
    facts = (*_facts(path.rpartition(".")[2], schema, parent or {}), *described_choices(schema))
    inner: Schema
    if path == "cases":
        inner = {"properties": definition("table")["properties"] | definition("row")["properties"]}
    elif path == "op":
        inner = {"properties": definition("savedModel")["properties"]}
    elif path == "matrix":
        inner = {"properties": {**schema["properties"], **definition("range")["properties"]}}
    else:
        inner = {} if path == "defaults" or path.endswith(".tolerance") else schema
    return Key(path, schema.get("description", ""), facts, _children(f"{path}.", inner))


def _children(prefix: str, schema: Schema) -> tuple[Key, ...]:
    return tuple(_key(prefix + name, each, schema) for name, each in schema.get("properties", {}).items())


def _facts(name: str, schema: Schema, parent: Schema) -> Iterator[str]:
    if name in parent.get("required", ()):
        yield "Required."
    if choices := _choices(schema):
        yield f"Choices: {one_of(choices)}."
    if needed := [key for each in schema.get("anyOf", ()) for key in each.get("required", ())]:
        yield f"Needs at least one of {one_of(needed)}."
    if restriction := restricted_keys(parent).get(name):
        yield f"Only where `{restriction[0]}` is {one_of(restriction[1])}."
    if limit := next((each["maximum"] for each in schema.get("anyOf", [schema]) if "maximum" in each), None):
        yield f"At most {limit:,}."
    if "default" in schema:
        yield f"Default: `{json.dumps(schema['default']).replace(chr(34), '')}`."


def _choices(schema: Schema) -> list[str]:
    first = schema.get("anyOf", [schema])[0]
    if first.get("type") == "array":
        return _choices(flattened(first["items"], spec_schema())[0])
    return list(first.get("enum", ()))
