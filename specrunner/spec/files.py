"""Reads a spec file as far as can be done without a row: its own keys, and the keys of each test."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from specrunner.spec.language import language
from specrunner.spec.nodes import Entries, Items, Node, Problem, Scalar, Source
from specrunner.spec.normal_form import report
from specrunner.spec.rules import Rule, mapping, no_value, unknown_key
from specrunner.spec.scalar_readers import read_prose, read_text
from specrunner.spec.schema import definition, spec_schema, violations
from specrunner.spec.scope import FAILED, FOLDER, REFERENCE, UNREADABLE, HerePath, Scope
from specrunner.spec.wording import closest, nearest_path, quoted, shown
from specrunner.spec.yaml_tree import read_documents

_PLURALS = {"device": "devices", "dtype": "dtypes"}
_EXAMPLE = "tests:\n  - name: tanh has the right gradient\n    op: torch.tanh\n    inputs: {x: {shape: [3]}}"


@dataclass(slots=True, eq=False)
class WrittenTest:
    """A test whose values are still nodes, since what they mean depends on the row."""

    name: str
    node: Entries
    own: dict[str, Node]
    defaults: Entries
    constants: dict[str, Node]
    import_paths: tuple[str, ...]
    folder: str

    def get(self, key: str) -> Node | None:
        """The node under `key`, in the test or else in `defaults`."""
        return self.own.get(key) or self.defaults.values.get(key)

    def place(self, key: str) -> Node:
        """Where `key` is written, in the test or in `defaults`."""
        return self.node.keys.get(key) or self.defaults.keys.get(key) or self.node

    def variables(self) -> set[str]:
        """The names of the variables that its keys mention, themselves or through constants."""
        names: set[str] = set()
        pending, seen = list((self.defaults.values | self.own).values()), set()
        while pending:
            if not (node := pending.pop()).has_dollar or node in seen:
                continue
            seen.add(node)
            if isinstance(node, Scalar):
                found = {each.partition(".")[0] for each in REFERENCE.findall(node.text.replace("$$", ""))}
                pending += (self.constants[name] for name in found & self.constants.keys())
                names |= found
            elif isinstance(node, Entries):
                pending += (*node.keys.values(), *node.values.values())
            elif isinstance(node, Items):
                pending += node.items
        return names

    def validate(
        self, keys: dict[str, Any], scope: Scope, from_row: Mapping[str, Node] | None = None
    ) -> None:
        """Has jsonschema validate the normal form of some of the test's keys, and records what it refuses."""
        if found := violations(keys, definition("testKeys")):
            nodes = self.defaults.values | self.own | dict(from_row or {})
            here = self.node
            report(found, Entries(here.source, here.line, here.column, keys={}, values=nodes), scope)


@dataclass(slots=True)
class SpecFile:
    """A spec file's tests, and the problems found in it so far."""

    source: Source
    folder: str
    title: str = ""
    tests: list[WrittenTest] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    included: list[Source] = field(default_factory=list)
    """Every other file that shapes its cases. Shards must agree on these."""


def read_spec(file: Path, shown_path: str) -> SpecFile:
    """Reads a file. Mistakes are collected in the result's `problems`, and never raised."""
    spec = SpecFile(Source(shown_path), os.path.abspath(file.parent))  # noqa: PTH100
    reader = _SpecReader(spec)
    documents = reader.scope.attempt(read_documents, file, spec.source, spec.problems)
    for document in () if documents is FAILED else documents:
        reader.scope.attempt(reader.read_document, document)
    if not spec.tests and not spec.problems:
        spec.problems.append(
            Problem(Node(spec.source), f"This file has no tests. A spec looks like:\n{_EXAMPLE}")
        )
    return spec


def check_variable_name(key: Scalar) -> None:
    """Raises a problem unless `key` is an identifier."""
    if not key.text.isidentifier():
        advice = "Leave out the `$` here." if key.text.startswith("$") else "Use letters, digits and `_`."
        raise Problem(key, f"{shown(key)} cannot be a variable's name. {advice}")


class _SpecReader:
    """A later document keeps earlier `vars` and `paths`, and `defaults` until it has its own."""

    def __init__(self, spec: SpecFile) -> None:
        self.spec = spec
        self.scope = Scope(spec.problems)
        self.rule = language().file
        self.test_rule = language()["test"]
        self.constants: dict[str, Node] = {
            FOLDER: HerePath(spec.source, text=spec.folder.replace("$", "$$"), plain=False)
        }
        self.paths = [spec.folder]
        self.defaults = Entries(spec.source, keys={}, values={})
        self.names: dict[str, Node] = {}

    def read_document(self, document: Node) -> None:
        if not isinstance(document, Entries):
            raise Problem(
                document, f"A spec starts with the key `tests`, and this is {shown(document)}:\n{_EXAMPLE}"
            )
        spec_keys = [*self.rule.properties, "name", "op"]
        if not any(key.startswith("x-") or closest(key, spec_keys) for key in document.keys):
            advice = "If it is no spec, start its name with `_`, so that a run of its folder leaves it out."
            raise Problem(document, f"This file has no `tests`. {advice}")
        if "op" in document.keys and "tests" not in document.keys:
            raise Problem(document, f"A test goes in a list under `tests`:\n{_EXAMPLE}")
        written = self.known_keys(document, self.rule)
        if "vars" in written and self.scope.attempt(self.read_constants, written["vars"]) is FAILED:
            self.constants = self.constants | {UNREADABLE: document}
        self.scope.variables = self.constants
        readers = {
            "version": lambda node: self.rule.properties["version"].read(node, self.scope),
            "title": self.read_title,
            "paths": self.read_paths,
            "defaults": self.read_defaults,
            "tests": self.read_tests,
        }
        outline = {
            key: self.scope.attempt(read, written[key]) for key, read in readers.items() if key in written
        }
        if not self.spec.problems:
            self.validate(document, outline)

    def validate(self, document: Entries, outline: dict[str, Any]) -> None:
        """Validates the file's own keys. Constants and defaults wait until a test uses them."""
        whole = dict.fromkeys(document.keys) | outline
        if "vars" in whole:
            whole["vars"] = dict.fromkeys(self.constants)
        # One document may hold only constants or defaults for the next.
        whole.setdefault("tests", [{"name": "in a later document"}])
        report(violations(whole, spec_schema()), document, self.scope)

    def known_keys(self, entries: Entries, rule: Rule) -> dict[str, Node]:
        """The values by key. One that is missing is a placeholder, so that nothing complains of it again."""
        known = {}
        for key, value in entries.values.items():
            place = entries.keys[key]
            if key not in rule.properties:
                if rule is not self.rule or not key.startswith("x-"):
                    self.spec.problems.append(unknown_key(place, rule))
                continue
            if type(value) is Scalar and value.is_empty:
                self.spec.problems.append(no_value(place))
                value = Node(value.source)
            key = _PLURALS.get(key, key)
            if key in known:
                self.spec.problems.append(
                    Problem(place, f"`{key[:-1]}` and `{key}` are one key. Keep one of them.")
                )
            known[key] = value
        return known

    def read_title(self, node: Node) -> str:
        title = read_prose(self.scope.constant_or_self(node), self.scope, self.rule.properties["title"])
        self.spec.title = self.spec.title or title
        return title

    def read_constants(self, node: Node) -> None:
        rule = self.rule.properties["vars"]
        if isinstance(node, Scalar):
            node = self.constants_file(node, read_text(node, self.scope, rule))
        entries = mapping(node, rule)
        for key in entries.keys.values():
            self.scope.attempt(check_variable_name, key)
            if key.text in _PLURALS:
                advice = f"Set `{key.text}` under `defaults`, or rename this."
                self.spec.problems.append(
                    Problem(key, f"`${key.text}` always means the {key.text} that a case runs with. {advice}")
                )
            if isinstance(value := entries.values[key.text], Scalar) and value.is_empty:
                self.spec.problems.append(no_value(key))
        self.constants = self.constants | entries.values

    def constants_file(self, place: Node, path: str) -> Node:
        file = Path(self.spec.folder, path)
        if not os.path.exists(file):  # noqa: PTH110
            raise Problem(place, no_such("file", path, file))
        source = Source(Path(os.path.normpath(Path(self.spec.source.path).parent / path)).as_posix())
        self.spec.included.append(source)
        documents = read_documents(file, source, self.spec.problems)
        if len(documents) != 1:
            raise Problem(place, f"{quoted(path)} must hold one mapping of names to values.")
        return documents[0]

    def read_paths(self, node: Node) -> list[str]:
        paths = list(self.rule.properties["paths"].read(node, self.scope))
        for path in paths:
            folder = Path(self.spec.folder, path)
            if os.path.isdir(folder):  # noqa: PTH112
                self.paths.append(os.path.normpath(folder))
            else:
                self.spec.problems.append(Problem(node, no_such("folder", path, folder)))
        return paths

    def read_defaults(self, node: Node) -> dict[str, Any]:
        rule = self.rule.properties["defaults"]
        entries = mapping(self.scope.follow(node), rule)
        self.defaults = Entries(entries.source, keys=entries.keys, values=self.known_keys(entries, rule))
        return {}

    def read_tests(self, node: Node) -> list[dict[str, Any]]:
        if isinstance(node, Entries) and "name" not in node.keys:
            raise Problem(node, f"`tests` is a list, so each test starts with a dash:\n{_EXAMPLE}")
        if isinstance(node, Items) and not node.items:
            raise Problem(node, f"`tests` is empty. Add a test:\n{_EXAMPLE}")
        import_paths = tuple(dict.fromkeys([*self.paths, str(Path.cwd())]))
        nodes = node.items if isinstance(node, Items) else [node]
        return [{"name": self.scope.attempt(self.read_test, each, import_paths)} for each in nodes]

    def read_test(self, node: Node, import_paths: tuple[str, ...]) -> str:
        if not isinstance(node := self.scope.follow(node), Entries):
            raise Problem(node, f"A test is a mapping with `name` and `op`, not {shown(node)}:\n{_EXAMPLE}")
        test = WrittenTest(
            "",
            node,
            self.known_keys(node, self.test_rule),
            self.defaults,
            self.constants,
            import_paths,
            self.spec.folder,
        )
        self.spec.tests.append(test)
        if not test.get("op") and node.keys.keys() <= self.test_rule.properties.keys():
            self.spec.problems.append(
                Problem(node, "This test needs `op`: what it tests, as in `op: torch.tanh`.")
            )
        if not (name := test.get("name")):
            raise Problem(
                node, "This test needs a `name`. If these lines belong to the test above, remove the dash."
            )
        text = read_prose(self.scope.constant_or_self(name), self.scope, self.test_rule.properties["name"])
        test.name = " ".join(text.splitlines())
        if not test.name:
            raise Problem(name, "`name` is empty. Say in a few words what the test shows.")
        if first := self.names.get(test.name):
            raise Problem(
                name, f"The test on line {first.line + 1} has this name too. Give each test its own."
            )
        self.names[test.name] = node
        return test.name


def no_such(kind: str, written: str, path: Path) -> str:
    """Says that there is no `file` or `folder` at a path, and what may have been meant."""
    advice = f" Did you mean `{match.name}`?" if (match := nearest_path(path)) else ""
    return f"There is no {kind} {quoted(written)}. Paths start at the spec's folder.{advice}"
