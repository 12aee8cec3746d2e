"""The JSON Schema of spec files, which editors and our own readers both follow."""

from __future__ import annotations

import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

Schema: TypeAlias = Mapping[str, Any]

_IN_WHEEL = Path(__file__).with_name("spec.schema.json")
_IN_CHECKOUT = Path(__file__).parents[2] / "schema" / _IN_WHEEL.name


def schema_text() -> str:
    return (_IN_WHEEL if _IN_WHEEL.exists() else _IN_CHECKOUT).read_text(encoding="utf-8")


@cache
def spec_schema() -> Schema:
    schema: Schema = json.loads(schema_text())
    return schema


def definition(name: str) -> Schema:
    found: Schema = spec_schema()["$defs"][name]
    return found


def flattened(schema: Schema | bool, root: Schema) -> tuple[Schema, list[str]]:
    """`schema` merged over what its `$ref` points to, and the definitions on the way, nearest first."""
    merged = dict(schema) if isinstance(schema, Mapping) else {}
    names = []
    while reference := merged.pop("$ref", None):
        _, *steps = reference.split("/")
        target: Any = root
        for step in steps:
            target = target[step]
        if len(steps) == 2:
            names.append(steps[1])
        merged = {**target, **merged}
    return merged, names
