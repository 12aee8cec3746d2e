"""The schema as other tools read it, and the help that is made from it."""

import runpy

import pytest
import yaml
from jsonschema import Draft202012Validator

from specrunner.core.checks import BUILT_IN
from specrunner.core.diagnostics import UsageError
from specrunner.core.modes import MODES, ONE_PROCESS_MODES
from specrunner.spec import key_help
from specrunner.spec.schema import definition, schema_text, spec_schema, written_modes
from tests.spec.samples import ACCEPTANCE, EXAMPLES, REPOSITORY, mistakes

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


def test_the_schema_and_the_definitions_list_the_same_checks_and_modes():
    assert set(definition("checkSettings")["properties"]) == set(BUILT_IN)
    assert set(written_modes()) == MODES.keys() - ONE_PROCESS_MODES


def test_the_reference_is_current():
    generator = runpy.run_path(str(REPOSITORY / "docs" / "make_reference.py"))
    written = generator["PAGE"].read_text(encoding="utf-8")
    assert written == generator["page"](), "run `python docs/make_reference.py`"
    assert schema_text() == generator["schema"](), "run `python docs/make_reference.py`"


@pytest.mark.parametrize(
    ("key", "words"),
    [
        ("timeout", "Default: `5min`"),
        ("parallel.samples", "Only where `mode` is `pool`"),
        ("Fill", "`simplex`"),
        ("checks.raises", "at least one of `type` or `message`"),
        ("checks.expect", "Works in any test."),
        ("checks.repeatable", "Works in a test that has no `parallel`."),
        ("checks.gradcheck", "no `parallel`, or that has `parallel` in the mode `data_parallel`."),
    ],
)
def test_help_on_a_key(key, words):
    assert words in " ".join(key_help(key).split())


def test_help_on_a_misspelt_key():
    with pytest.raises(UsageError, match="Did you mean `timeout`"):
        key_help("timout")
