"""Builds nodes from PyYAML's events.

PyYAML's own loaders are of no use here: they follow YAML 1.1, forget positions, let a repeated key win
silently, and crash or fill the memory on deep nesting and on aliases of aliases.
"""

from __future__ import annotations

import json
import re
import stat
import sys
from pathlib import Path
from typing import Any

import yaml
from yaml.reader import Reader, ReaderError

from specrunner.spec import yaml_mistakes
from specrunner.spec.nodes import (
    MAX_NESTING,
    MAX_VALUES,
    AlreadyReported,
    Entries,
    Items,
    Node,
    Problem,
    Scalar,
    Source,
)

MAX_BYTES = 20_000_000

_Parser = yaml.CBaseLoader if yaml.__with_libyaml__ else yaml.BaseLoader
_STANDARD_TAG = "tag:yaml.org,2002:"
_TEXT_TAGS = ("!", f"{_STANDARD_TAG}str")
_HARMLESS_TAGS = {
    *_TEXT_TAGS,
    *(_STANDARD_TAG + kind for kind in ("int", "float", "bool", "null", "seq", "map")),
}
_FROM_THE_SHELL = re.compile(r"/dev/stdin|/(?:dev|proc/self)/fd/\d+")
_SURROGATES = re.compile(r"(\\\\)|\\u(?i:d[89ab][0-9a-f]{2})\\u(?i:d[c-f][0-9a-f]{2})")
_REST_OF_LINE = 10_000
_MOST_SYNTAX_PROBLEMS = 20
_LONGEST_REREAD = 200_000
_TOO_DEEP = f"Lists and mappings are nested here beyond the limit of {MAX_NESTING} levels."
_TOO_MANY = "This file is over the limit of 5 million values, counting each alias as all that it stands for."


def read_documents(file: Path, source: Source, problems: list[Problem]) -> list[Node]:
    """As `parse_documents`, from a file."""
    try:
        # A named pipe or a device could block for ever. What the shell pipes in is meant to be read.
        if not stat.S_ISREG(file.stat().st_mode) and not _FROM_THE_SHELL.fullmatch(str(file)):
            raise Problem(Node(source), "This is not a regular file, but a folder, pipe, socket or device.")
        with file.open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise Problem(Node(source), f"This file cannot be read: {error.strerror}.") from None
    return parse_documents(data, source, problems)


def parse_documents(data: bytes, source: Source, problems: list[Problem]) -> list[Node]:
    """The documents that are not empty. Sets `source.text`, and raises a problem that ends the reading."""
    if len(data) > MAX_BYTES:
        raise Problem(
            Node(source), "This file is over the limit of 20 MB. Split it, or move tensors into `.npy` files."
        )
    try:
        text = data.decode(Reader(data).encoding or "utf-8")
    except ReaderError as error:
        raise yaml_mistakes.unreadable(error, data, source) from None
    source.text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if source.text.lstrip().startswith("{"):
        # JSON escapes an emoji as two surrogates, which libyaml refuses.
        source.text = _SURROGATES.sub(lambda pair: pair[1] or json.loads(f'"{pair[0]}"'), source.text)
    yaml_mistakes.refuse_odd_spaces(source)
    # Parsing that many values would take half a minute.
    if source.text.count(",") > MAX_VALUES:
        raise Problem(Node(source), f"{_TOO_MANY} Move tensors into `.npy` files.")
    return _around_broken_tests(source, problems)


def _around_broken_tests(source: Source, problems: list[Problem]) -> list[Node]:
    """YAML stops at the first syntax error, so the test that holds one is blanked and the text read again."""
    text, lines = source.text, None
    for _ in range(_MOST_SYNTAX_PROBLEMS):
        builder = _Builder(source, text)
        try:
            return builder.documents()
        except yaml.MarkedYAMLError as error:
            problem = _syntax_problem(error, source)
            builder.problems.append(problem)
        finally:
            problems += builder.problems
        if len(text) > _LONGEST_REREAD:
            break
        if not (lines := _without_test_at(lines or source.lines, problem.node.line)):
            break
        text = "\n".join(lines)
    raise AlreadyReported


def _syntax_problem(error: yaml.MarkedYAMLError, source: Source) -> Problem:
    # libyaml reads ahead, and may reach a limit of its own before we see the level that breaks ours.
    if "nesting depth" in str(error.problem) and (mark := error.problem_mark):
        return Problem(Node(source, mark.line, mark.column), _TOO_DEEP)
    return yaml_mistakes.syntax_problem(error, source)


class _Builder:
    def __init__(self, source: Source, text: str) -> None:
        self.source = source
        self.problems: list[Problem] = []
        self.lacks_tests = text is not source.text
        self.next_event: Any = _Parser(text).get_event
        self.anchors: dict[str, tuple[Node, int]] = {}
        """Each with the depth of the nesting inside it."""
        self.values = 0
        self.deepest = 0
        self.last_line = 0

    def documents(self) -> list[Node]:
        documents = []
        while (event := self.next_event()) is not None:
            if isinstance(event, yaml.DocumentStartEvent):
                documents.append(self.node(self.next_event(), 1))
        return [each for each in documents if not (isinstance(each, Scalar) and each.is_empty)]

    def node(self, event: Any, depth: int) -> Node:
        if type(event) is yaml.AliasEvent:
            return self.alias(event, depth)
        if event.tag is not None and event.tag not in _HARMLESS_TAGS:
            if event.tag != _BLANKED_TAG or not self.lacks_tests:
                tag = event.tag.replace(_STANDARD_TAG, "!!")
                self.problems.append(yaml_mistakes.tag_problem(self.place(event), tag))
            if type(event) is yaml.ScalarEvent and event.anchor is None:
                return self.place(event)
        if event.anchor is None:
            return self.scalar(event) if type(event) is yaml.ScalarEvent else self.collection(event, depth)
        deepest_outside, self.deepest = self.deepest, depth
        node = self.scalar(event) if type(event) is yaml.ScalarEvent else self.collection(event, depth)
        self.anchors[event.anchor] = node, self.deepest - depth
        self.deepest = max(self.deepest, deepest_outside)
        return node

    def scalar(self, event: Any) -> Scalar:
        # Sharing equal words and line numbers saves a quarter of a large file's memory.
        start, end, text = event.start_mark, event.end_mark, sys.intern(event.value)
        line, column = self.last_line if start.line == self.last_line else start.line, start.column
        if end.line == line:
            width, self.last_line = end.column - column, line
        else:
            width, self.last_line = _REST_OF_LINE, end.line - (end.column == 0)
        self.values += 1
        plain = not event.style and event.tag not in _TEXT_TAGS
        return Scalar(self.source, line, column, width, "$" in text, 1, text, plain)

    def alias(self, event: Any, depth: int) -> Node:
        self.last_line = event.end_mark.line
        if event.anchor not in self.anchors:
            if not self.lacks_tests:
                self.problems.append(
                    yaml_mistakes.missing_anchor(self.place(event), event.anchor, self.anchors)
                )
            return self.place(event)
        node, height = self.anchors[event.anchor]
        self.values += node.size
        self.keep_limits(event, depth + height)
        return node

    def collection(self, event: Any, depth: int) -> Node:
        self.keep_limits(event, depth)
        values_before = self.values
        self.values += 1
        children: list[Node] = []
        has_dollar = False
        while not isinstance(inner := self.next_event(), yaml.CollectionEndEvent):
            child = self.node(inner, depth + 1)
            has_dollar = has_dollar or child.has_dollar
            children.append(child)
        self.keep_limits(event, depth)

        start: Any = event.start_mark
        end: Any = inner.end_mark
        is_mapping = type(event) is yaml.MappingStartEvent
        if event.flow_style:
            self.last_line = end.line
            repair = yaml_mistakes.repair_flow_mapping if is_mapping else yaml_mistakes.repair_flow_list
            children = repair(children, self.problems)
        width = end.column - start.column if end.line == start.line else _REST_OF_LINE
        place = self.source, start.line, start.column, width, has_dollar, self.values - values_before
        if not is_mapping:
            return Items(*place, items=children)
        mapping = self.fill(Entries(*place, keys={}, values={}, last_line=self.last_line), children)
        is_all_mistakes = children and not mapping.keys and not isinstance(children[0], Scalar)
        return Node(*place) if is_all_mistakes else mapping

    def fill(self, mapping: Entries, children: list[Node]) -> Entries:
        merged: set[str] = set()
        for key, value in zip(children[::2], children[1::2], strict=True):
            if not isinstance(key, Scalar):
                if type(key) is not Node:
                    self.problems.append(Problem(key, yaml_mistakes.KEY_IS_NO_WORD))
            elif key.text == "<<" and key.plain:
                merged |= self.merge(mapping, value)
            elif key.text in mapping.keys and key.text not in merged:
                self.problems.append(yaml_mistakes.repeated_key(mapping.keys[key.text], key))
            else:
                merged.discard(key.text)
                mapping.keys[key.text] = key
                mapping.values[key.text] = value
        return mapping

    def merge(self, mapping: Entries, others: Node) -> set[str]:
        """Add the keys that `mapping` lacks, and return them."""
        added = set()
        for other in others.items if isinstance(others, Items) else [others]:
            if not isinstance(other, Entries):
                if type(other) is not Node:
                    message = "`<<` takes the alias of a mapping, as in `<<: *common`."
                    self.problems.append(Problem(other, message))
                continue
            for name, key in other.keys.items():
                if name not in mapping.keys:
                    mapping.keys[name], mapping.values[name] = key, other.values[name]
                    added.add(name)
        return added

    def keep_limits(self, event: Any, depth: int) -> None:
        if depth > self.deepest:
            self.deepest = depth
        if depth > MAX_NESTING:
            raise Problem(self.place(event), _TOO_DEEP)
        if self.values > MAX_VALUES:
            raise Problem(self.place(event), _TOO_MANY)

    def place(self, event: Any) -> Node:
        start, end = event.start_mark, event.end_mark
        return Node(self.source, start.line, start.column, end.column - start.column)


_BLANKED_TAG = "!blanked"

_DASH = re.compile(r" *- ")


def _without_test_at(lines: list[str], line: int) -> list[str] | None:
    """`lines`, with a tagged placeholder for the test that holds `line`. `None` if there is none."""
    line = min(line, len(lines) - 1)
    heading = next((index for index in range(line, -1, -1) if lines[index].startswith("tests:")), line)
    dash = next((found[0] for each in lines[heading + 1 : line + 1] if (found := _DASH.match(each))), None)
    if dash is None:
        return None
    start = next(index for index in range(line, heading, -1) if lines[index].startswith(dash))
    boundary = re.compile(rf"{dash}|[^\s#]")
    end = next((index for index in range(start + 1, len(lines)) if boundary.match(lines[index])), len(lines))
    if end <= line or _BLANKED_TAG in lines[start]:
        return None
    return [*lines[:start], dash + _BLANKED_TAG, *[""] * (end - start - 1), *lines[end:]]
