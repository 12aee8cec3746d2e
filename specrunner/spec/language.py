"""Pairs the schema's definitions and types with their readers."""

from __future__ import annotations

from functools import cache

from specrunner.spec import checks, collection_readers, formulas, key_readers, simple_readers, tensors, values
from specrunner.spec.rules import Language, Reader
from specrunner.spec.schema import spec_schema

_READERS: dict[str, Reader] = {
    # JSON Schema's own types and keywords.
    "anyOf": collection_readers.read_any_of,
    "array": collection_readers.read_array,
    "object": collection_readers.read_object,
    "boolean": simple_readers.read_boolean,
    "enum": simple_readers.read_enum,
    "integer": simple_readers.read_integer,
    "number": simple_readers.read_number,
    "string": simple_readers.read_text,
    # Entries of `$defs`.
    "autocast": key_readers.read_autocast,
    "axis": tensors.read_axis,
    "bound": simple_readers.read_bound,
    "check": checks.read_check,
    "compiler": key_readers.read_compiler,
    "condition": key_readers.read_condition,
    "device": simple_readers.read_device,
    "dottedName": values.read_dotted_name,
    "dtype": simple_readers.read_dtype,
    "duration": simple_readers.read_duration,
    "environment": key_readers.read_environment,
    "expected": values.read_expected,
    "factory": values.read_factory,
    "fill": tensors.read_fill,
    "formula": formulas.read_formula,
    "inputs": values.read_named_values,
    "mark": key_readers.read_mark,
    "namedValues": values.read_named_values,
    "numbers": tensors.read_numbers,
    "op": values.read_op,
    "package": simple_readers.read_package,
    "prose": simple_readers.read_prose,
    "setting": key_readers.read_setting,
    "shape": tensors.read_shape,
    "size": simple_readers.read_size,
    "tolerance": key_readers.read_tolerance,
    "value": values.read_value,
    "versions": simple_readers.read_versions,
    "weights": key_readers.read_weights,
}


@cache
def language() -> Language:
    return Language(spec_schema(), _READERS)
