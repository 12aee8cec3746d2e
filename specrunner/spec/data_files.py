"""Readers of the keys that say how a table or an image becomes a tensor."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from specrunner.core.tables import is_table
from specrunner.core.values import Stored, Traits
from specrunner.spec.nodes import Entries, Items, Node, Problem, Scalar
from specrunner.spec.rules import Rule, read_all, read_object
from specrunner.spec.scope import Scope
from specrunner.spec.wording import quoted

_FOR_TABLES = ("columns", "sheet")
_FOR_IMAGES = ("resize", "normalize", "channels")


def read_stored(fields: Mapping[str, Any], traits: Traits, entries: Entries, scope: Scope) -> Stored:
    """A tensor with `file`, from its keys once they are read."""
    reading = {key: fields[key] for key in (*_FOR_TABLES, *_FOR_IMAGES) if key in fields}
    stored = Stored(fields["file"], fields.get("key"), traits, reading)
    scope.case_errors += (Problem(entries.keys[key], message) for key, message in _conflicts(stored))
    return stored


def _conflicts(stored: Stored) -> Iterator[tuple[str, str]]:
    reading = stored.reading
    for key in reading:
        kind, fits = (
            ("a table", is_table(stored.path)) if key in _FOR_TABLES else ("an image", stored.is_image)
        )
        if not fits:
            yield key, f"`{key}` is for {kind}, and {quoted(stored.path)} is not one. Remove it."
    if len(size := reading.get("resize", (1,))) not in (1, 2) or 0 in size:
        yield "resize", "`resize` takes a height and a width above 0, as in `[224, 224]`."
    if (channels := reading.get("channels", 3)) == 2:
        yield "channels", "`channels` is 1, 3 or 4."
    if normalize := reading.get("normalize"):
        counts = {3} if normalize == "imagenet" else set(map(len, normalize.values()))
        if others := counts - {1, channels}:
            yield (
                "normalize",
                f"`normalize` has numbers for {min(others)} channels, and the image has {channels}.",
            )


def read_headers(node: Node, scope: Scope, rule: Rule) -> tuple[str, ...]:
    """Reads `columns`. Without brackets it is one header, which may hold a comma."""
    if isinstance(node, Items) and not node.items:
        raise Problem(node, "`columns` is empty. List the headers of the columns to take.")
    return tuple(read_all(rule.language["text"], node.items if isinstance(node, Items) else [node], scope))


def read_normalization(node: Node, scope: Scope, rule: Rule) -> str | dict[str, Any]:
    """Reads `normalize`."""
    if isinstance(node, Entries):
        return read_object(node, scope, rule)
    if not (isinstance(node, Scalar) and node.text.lower() == "imagenet"):
        raise rule.mismatch(node, "`imagenet`, or a mapping such as `{mean: 0.5, std: 0.5}`")
    return "imagenet"
