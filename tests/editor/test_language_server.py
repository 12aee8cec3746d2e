"""What an editor shows with our schema."""

import re
import shutil

import pytest

from specrunner.spec.help import sections, walk
from tests.editor.language_server import SCRIPT, LanguageServer
from tests.spec.samples import ACCEPTANCE, EXAMPLES, one_test, plan_of

pytestmark = pytest.mark.skipif(
    not (SCRIPT.exists() and shutil.which("node")),
    reason="needs Node.js and yaml-language-server: run `npm install` in tests/editor",
)

LISTS = {"tests": "[{name: a}]", "checks": "[runs]", "cases": "[{n: 1}]"}
RANGE = ("matrix.from", "matrix.to", "matrix.step")
TABLE = ("cases.file", "cases.sheet")
ABOVE = {"File": [], "Test": ["tests"], "Values": ["tests", "inputs"], "Checks": ["tests", "checks"]}


def keys_by_parent():
    """Every key of the language, under the keys that lead to it."""
    found = {}
    for section, keys in sections().items():
        for key in walk(keys):
            parents = [*ABOVE[section], *key.path.split(".")[:-1]]
            if key.path in RANGE:
                parents.append("batch")
            if key.path in TABLE:
                # A table is one mapping, where rows are a list. YAML ignores the space.
                parents[-1] = "cases "
            if key.path != "tensor":
                found.setdefault(tuple(parents), []).append(key)
    return found


KEYS = keys_by_parent()


def under(parents, line):
    text, indent, dash = "", "", ""
    for parent in parents:
        text += f"{indent}{dash}{parent}:\n"
        indent += " " * (2 + len(dash))
        dash = "- " if parent in LISTS else ""
    return f"{text}{indent}{dash}{line}\n"


def first_key(key):
    """An axis is known to be a range, and `cases` to be a table, only once it has one of their keys."""
    if key.path in TABLE:
        return f"{'sheet' if key.name == 'file' else 'file'}: a.xlsx\n      "
    other = "to" if key.name == "from" else "from"
    return f"{other}: 1\n        " if key.path in RANGE else ""


def filled_in(snippet):
    """What an author gets who accepts each suggested value."""
    return re.sub(r"\$\{\d+:([^}]*)\}|\$\d+", lambda field: field[1] or "", snippet).replace("\\$", "$")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    started = LanguageServer(tmp_path_factory.mktemp("editor"))
    try:
        started.initialize()
        yield started
    finally:
        started.close()


def test_nothing_is_flagged_in_real_specs(server):
    uris = [server.open(path.read_text(encoding="utf-8"), path) for path in (*EXAMPLES, *ACCEPTANCE)]
    assert uris
    assert {uri: flags for uri in uris if (flags := server.flags(uri))} == {}


@pytest.mark.parametrize(
    "keys",
    [
        "tolerence: {atol: 1}\ndtype: flaot32\ntolerance: {atol: -1}\nparallel: {mode: dpp}",
        "inputs: {x: {shap: [3]}}\nchecks: [{expect: {equal: 1}}]\nrepeat: 0\neval: maybe",
    ],
)
def test_mistakes_are_flagged(server, keys):
    spec = one_test(keys)
    last = spec.count("\n")
    flagged = {int(flag.partition(":")[0]) for flag in server.flags(server.open(spec))}
    assert flagged == set(range(last - 3, last + 1))


@pytest.mark.parametrize("parents", KEYS, ids="/".join)
def test_every_key_is_completed_with_a_snippet_and_explained(server, parents):
    for key in KEYS[parents]:
        offered = server.completions(under(parents, first_key(key) + "|"))
        assert offered[key.name]["insertText"].startswith(f"{key.name}:")
        assert offered[key.name]["insertTextFormat"] == 2
        value = LISTS.get(key.name, "1")
        shown = server.hover(under(parents, f"{key.name[0]}|{key.name[1:]}: {value}"))
        assert key.description
        assert re.sub(r"\W", "", key.description) in re.sub(r"\W", "", shown), key.path


@pytest.mark.parametrize(
    ("parents", "line", "word"),
    [
        (["tests"], "dtype: |", "bfloat16"),
        (["tests"], "devices: [|]", "cuda"),
        (["tests"], "checks: [g|]", "gradgradcheck"),
        (["tests"], "eval: |", "true"),
        (["tests", "parallel"], "mode: |", "fsdp"),
        (["tests", "inputs", "x"], "fill: |", "positive_definite"),
        (["tests", "inputs", "x"], "layout: |", "channels_last"),
        (["defaults"], "|", "timeout"),
    ],
)
def test_values_are_completed(server, parents, line, word):
    assert word in server.completions(under(parents, line))


@pytest.mark.parametrize(
    "label", ["gradient of a function", "gradient of a module", "training on several ranks"]
)
def test_the_snippet_of_a_test_gives_a_valid_spec(server, label):
    snippet = server.completions(under(["tests"], "|"))[label]["insertText"]
    # An editor indents each line of a snippet as far as the line that it is typed on.
    (case,) = plan_of(under(["tests"], filled_in(snippet).replace("\n", "\n  "))).cases()
    assert not case.problem


@pytest.mark.parametrize(
    ("parents", "label"),
    [
        (["tests", "inputs", "x"], "tensor from a range"),
        (["tests", "parallel"], "several ranks"),
        (["tests", "train"], "loss and optimizer"),
        (["tests", "tolerance"], "both bounds"),
        (["tests", "skip"], "for some cases"),
        (["tests", "matrix"], "one variable"),
        (["tests", "cases "], "a table"),
        (["tests", "checks", "raises"], "an exception"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_the_snippet_of_a_key_gives_a_valid_spec(server, parents, label):
    text = under(parents, "|")
    indent = text.rpartition("\n" + " " * 2)[2].count(" ") + 2
    snippet = filled_in(server.completions(text)[label]["insertText"]).replace("\n", "\n" + " " * indent)
    assert plan_of(text.replace("|", snippet) + "    name: t\n    op: abs\n").invalid == ()
