"""Reads spec files: YAML with positions, held to the schema, into typed values or diagnostics."""

from specrunner.spec.help import key_help
from specrunner.spec.schema import schema_text
from specrunner.spec.words import parse_duration

__all__ = ["key_help", "parse_duration", "schema_text"]
