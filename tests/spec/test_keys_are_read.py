"""No key of the schema may be accepted and then ignored."""

import ast
import copy
import dataclasses
from functools import cache

import pytest

from specrunner.core.checks import BUILT_IN
from specrunner.core.setups import Setup
from specrunner.core.values import Traits
from specrunner.plan.setups import KEYS_OF_CASES, READ_BEFORE_SETUPS, dataclass_of
from specrunner.spec.schema import flattened, spec_schema
from tests.spec.samples import REPOSITORY

PACKAGE = REPOSITORY / "specrunner"
# Code that only reads, explains or exports a key does not give it an effect.
CONSUMERS = sorted(
    file
    for file in PACKAGE.rglob("*.py")
    if file.relative_to(PACKAGE).parts[0] not in ("spec", "plan", "authoring", "cli", "report")
)
PLANNING = sorted([*PACKAGE.glob("plan/*.py"), *PACKAGE.glob("spec/*.py")])


@cache
def syntax(file):
    return list(ast.walk(ast.parse(file.read_text(encoding="utf-8"))))


def strings(files):
    return {node.value for file in files for node in syntax(file) if isinstance(node, ast.Constant)}


def attributes(files):
    return {node.attr for file in files for node in syntax(file) if isinstance(node, ast.Attribute)}


def files_of(module):
    """A check's own file, and those that it imports from the folders that run checks."""
    own = REPOSITORY / f"{module.replace('.', '/')}.py"
    imports = [node for node in syntax(own) if isinstance(node, ast.ImportFrom)]
    names = [
        name for node in imports for name in (node.module, *(f"{node.module}.{a.name}" for a in node.names))
    ]
    files = (REPOSITORY / f"{name.replace('.', '/')}.py" for name in names if ".core" not in name)
    return [own, *(file for file in files if file in CONSUMERS)]


def unread_keys(schema):
    """The path of each key that has no field, or whose name no code asks for."""

    def keys(part):
        return flattened(part, schema)[0].get("properties", {})

    def unread_fields(owner, written, prefix=""):
        fields = {field.name for field in dataclasses.fields(owner)}
        for key, part in written.items():
            if key not in fields or key not in used:
                yield prefix + key
            elif inner := dataclass_of(owner, key):
                yield from unread_fields(inner, keys(part), f"{prefix}{key}.")

    definitions, used, planned = (
        schema["$defs"],
        attributes(CONSUMERS) | strings(CONSUMERS),
        strings(PLANNING),
    )
    elsewhere = {*KEYS_OF_CASES, *READ_BEFORE_SETUPS, "device", "dtype"}
    test_keys = keys(definitions["testKeys"])
    yield from unread_fields(Setup, {key: test_keys[key] for key in test_keys.keys() - elsewhere})
    for name, part in keys(definitions["checkSettings"]).items():
        asked = strings(files_of(BUILT_IN[name].module)) | {"tolerance"}
        if name in ("gradcheck", "gradgradcheck"):
            # These pass their settings on whole, as the fields of a dataclass.
            asked |= attributes(PACKAGE.glob("gradients/*.py"))
        yield from (f"{name}.{key}" for key in keys(part) if key not in asked)
    for key in keys(definitions["described"]):
        if key not in (used if key in Traits.__slots__ else planned):
            yield f"tensor.{key}"
    yield from (key for key in keys(schema) if key not in planned)
    for name in ("matrix", "range", "row", "table", "savedModel", "mark", "knownFailure"):
        yield from (f"{name}.{key}" for key in keys(definitions[name]) if key not in planned)


@pytest.mark.slow
def test_code_reads_every_key():
    assert list(unread_keys(spec_schema())) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("steps", "path"),
    [
        ("testKeys", "unheard_of"),
        ("testKeys properties settings", "settings.unheard_of"),
        ("parallel properties fault", "parallel.fault.unheard_of"),
        ("checkSettings properties matches", "matches.unheard_of"),
        ("described", "tensor.unheard_of"),
        ("knownFailure", "knownFailure.unheard_of"),
    ],
)
def test_a_key_that_nothing_reads_is_found(steps, path):
    schema = copy.deepcopy(spec_schema())
    part = schema["$defs"]
    for step in steps.split():
        part = part[step]
    part["properties"]["unheard_of"] = {"$ref": "#/$defs/boolean"}
    assert list(unread_keys(schema)) == [path]
