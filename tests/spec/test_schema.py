"""The schema as other tools read it, and the help that is made from it."""

import runpy

import pytest
import yaml
from jsonschema import Draft202012Validator

from specrunner.core import checks as manifests
from specrunner.core.diagnostics import UsageError
from specrunner.core.values import Name
from specrunner.spec import key_help
from specrunner.spec.schema import definition, spec_schema
from tests.spec.samples import ACCEPTANCE, EXAMPLES, REPOSITORY, message, mistakes, one_test, settings

VALIDATOR = Draft202012Validator(spec_schema())


def test_it_is_a_valid_schema():
    Draft202012Validator.check_schema(spec_schema())


@pytest.mark.parametrize("path", [*EXAMPLES, *ACCEPTANCE], ids=lambda path: path.name)
def test_jsonschema_accepts_real_specs(path):
    for document in yaml.safe_load_all(path.read_bytes()):
        assert [error.json_path for error in VALIDATOR.iter_errors(document)] == []


@pytest.mark.parametrize(
    "title",
    [
        "a misspelt key of a tensor",
        "a bound without its tolerance",
        "a reference that differs in nothing",
        "integers without an end",
        "a key of another mode",
        "a call without its module",
        "FILE no tests",
    ],
)
def test_jsonschema_refuses_what_we_refuse(title):
    (mistake,) = (each for each in mistakes() if each.title == title)
    assert not VALIDATOR.is_valid(yaml.safe_load(mistake.spec))


def test_each_check_is_described_alike_with_and_without_settings():
    bare = {each["const"]: each["description"] for each in definition("check")["else"]["anyOf"][:-1]}
    assert bare == {
        name: each["description"] for name, each in definition("checkSettings")["properties"].items()
    }
    assert set(bare) == {manifest.name for manifest in manifests.BUILT_IN.values()}


def test_the_reference_is_current():
    generator = runpy.run_path(str(REPOSITORY / "docs" / "make_reference.py"))
    written = generator["PAGE"].read_text(encoding="utf-8")
    assert written == generator["page"](), "run `python docs/make_reference.py`"


@pytest.mark.parametrize(
    ("key", "words"),
    [
        ("timeout", "Default: `5min`"),
        ("parallel.samples", "Only where `mode` is `pool`"),
        ("Fill", "`simplex`"),
        ("checks.raises", "at least one of `type` or `message`"),
    ],
)
def test_help_on_a_key(key, words):
    assert words in " ".join(key_help(key).split())


def test_help_on_a_misspelt_key():
    with pytest.raises(UsageError, match="Did you mean `timeout`"):
        key_help("timout")


def test_a_check_from_another_package_is_read_by_its_own_schema(monkeypatch):
    properties = {
        "against": {"$ref": "#/$defs/op"},
        "count": {"description": "How many.", "type": "integer", "multipleOf": 2},
    }
    schema = {"properties": properties, "additionalProperties": False}
    known = {"mine": manifests.Manifest("mine", "lib.mine", settings_schema=schema)}
    monkeypatch.setattr(manifests, "manifests", lambda: known)
    assert settings("mine: {against: abs, count: 2 * $n}", "vars: {n: 2}") == {
        "against": Name("abs"),
        "count": 4,
    }
    assert "not a multiple of 2" in message(one_test("checks: {mine: {count: 3}}"))
    assert "Did you mean `count`" in message(one_test("checks: {mine: {cuont: 2}}"))
    assert "How many." in key_help("mine.count")
