"""Checks from other packages, found through real entry points."""

import sys

import pytest

from specrunner.core.checks import BUILT_IN, plugins
from specrunner.core.diagnostics import UsageError
from specrunner.core.values import Name
from specrunner.spec import key_help
from specrunner.spec.checks import _checks_by_bare_word
from tests.spec.samples import cases, message, one_test, settings

MANIFESTS = """
from specrunner import Manifest

SCHEMA = {
    "properties": {
        "against": {"$ref": "#/$defs/op"},
        "count": {"description": "How many.", "type": "integer", "multipleOf": 2},
    },
    "additionalProperties": False,
}
mine = Manifest("mine", "lib.mine", settings_schema=SCHEMA)
gradcheck = Manifest("gradcheck", "lib.gradcheck", settings_schema=SCHEMA)
"""
ENTRY_POINTS = """
[specrunner.checks]
mine = their_manifests:mine
gradcheck = their_manifests:gradcheck
snapshot = their_missing_module:snapshot
"""


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch):
    (tmp_path / "their_manifests.py").write_text(MANIFESTS)
    (info := tmp_path / "theirs-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: theirs\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(ENTRY_POINTS)
    monkeypatch.syspath_prepend(tmp_path)
    plugins.cache_clear()
    _checks_by_bare_word.cache_clear()
    yield
    plugins.cache_clear()
    _checks_by_bare_word.cache_clear()
    sys.modules.pop("their_manifests", None)


@pytest.mark.parametrize("name", ["mine", "gradcheck"])
def test_it_is_read_by_its_own_schema_even_under_a_built_in_name(name):
    written = f"{name}: {{against: abs, count: 2 * $n}}"
    assert settings(written, "vars: {n: 2}") == {"against": Name("abs"), "count": 4}
    assert cases(f"checks: {name}")[0].check.manifest.module == f"lib.{name}"
    assert "not a multiple of 2" in message(one_test(f"checks: {{{name}: {{count: 3}}}}"))
    assert "Did you mean `count`" in message(one_test(f"checks: {{{name}: {{cuont: 2}}}}"))
    assert "`eps` is not a key" in message(one_test(f"checks: {{{name}: {{eps: 2}}}}"))
    assert "How many." in key_help(f"{name}.count")


def test_the_default_check_stays_the_built_in_one():
    (case,) = cases("seed: 0")
    assert case.check.manifest is BUILT_IN["gradcheck"]


def test_a_broken_plugin_stops_only_the_specs_that_name_it():
    assert cases("checks: [runs]")[0].check.manifest is BUILT_IN["runs"]
    assert "No module named 'their_missing_module'" in message(one_test("checks: [snapshot]"))
    with pytest.raises(UsageError, match="cannot be loaded"):
        key_help("snapshot")
