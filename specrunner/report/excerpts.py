"""What a test takes from elsewhere in its file, read from the spec's text, which is all that results keep."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import yaml

_Loader = yaml.CBaseLoader if yaml.__with_libyaml__ else yaml.BaseLoader
_PLURALS = {"device": "devices", "dtype": "dtypes"}
_MOST_NODES = 200


@dataclass(frozen=True, slots=True)
class Excerpt:
    """What belongs beside a test's own lines."""

    default_lines: tuple[int, ...] = ()
    """The lines, from 1, of the `defaults` that it does not replace."""
    op: str = ""
    """The words of its op, wherever they are written."""


def excerpts(source: str) -> dict[int, Excerpt]:
    """An excerpt for each test, by its first line."""
    try:
        documents = list(yaml.compose_all(source, _Loader))
    except (yaml.YAMLError, UnicodeError, RecursionError):
        return {}
    found = {}
    constants: dict[str, tuple[yaml.Node, yaml.Node]] = {}
    defaults: dict[str, tuple[yaml.Node, yaml.Node]] = {}
    heading = 0
    for document in map(_entries, documents):
        constants |= _entries(document["vars"][1]) if "vars" in document else {}
        if "defaults" in document:
            heading, defaults = document["defaults"][0].start_mark.line + 1, _entries(document["defaults"][1])
        tests = document["tests"][1] if "tests" in document else None
        for test in tests.value if isinstance(tests, yaml.SequenceNode) else filter(None, [tests]):
            own = _entries(test)
            lines = {line for key, pair in defaults.items() if key not in own for line in _lines(*pair)}
            op = own.get("op") or defaults.get("op")
            words = " ".join(_words(op[1], constants)) if op else ""
            found[test.start_mark.line + 1] = Excerpt(tuple(sorted(lines and {heading, *lines})), words)
    return found


def _entries(node: yaml.Node) -> dict[str, tuple[yaml.Node, yaml.Node]]:
    """A mapping's key and value nodes, with those that `<<` merges in."""
    entries: dict[str, tuple[yaml.Node, yaml.Node]] = {}
    mappings = [node]
    for mapping in mappings:
        for key, value in mapping.value if isinstance(mapping, yaml.MappingNode) else ():
            if key.value == "<<":
                merged = value.value if isinstance(value, yaml.SequenceNode) else [value]
                mappings += [each for each in merged if each not in mappings]
            elif isinstance(key, yaml.ScalarNode):
                entries.setdefault(_PLURALS.get(key.value) or key.value, (key, value))
    return entries


def _lines(key: yaml.Node, value: yaml.Node) -> set[int]:
    # A block ends where the next key starts, so its end is that of its last item. An alias points backwards.
    last = value
    while isinstance(last, yaml.CollectionNode) and not last.flow_style and last.value:
        inner = last.value[-1][1] if isinstance(last, yaml.MappingNode) else last.value[-1]
        if inner.start_mark.index <= last.start_mark.index:
            break
        last = inner
    end = last.end_mark.line + (last.end_mark.column > 0)
    return {key.start_mark.line + 1, *range(value.start_mark.line + 1, end + 1)}


def _words(node: yaml.Node, constants: dict[str, tuple[yaml.Node, yaml.Node]]) -> Iterator[str]:
    pending = [node]
    for _ in range(_MOST_NODES):
        match pending.pop() if pending else None:
            case yaml.ScalarNode(value=text) if text[:1] == "$" and text[1:] in constants:
                pending.append(constants[text[1:]][1])
            case yaml.ScalarNode(value=text):
                yield text
            case yaml.SequenceNode(value=items):
                pending += reversed(items)
            case yaml.MappingNode(value=pairs):
                pending += (each for pair in reversed(pairs) for each in reversed(pair))
            case _:
                return
