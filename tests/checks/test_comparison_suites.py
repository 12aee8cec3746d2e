"""Real libraries guard against false alarms: every case of their suites passes or is a known failure."""

import importlib.util

import pytest

from tests.support import ROOT, run_specs

pytestmark = pytest.mark.slow

SUITES = ROOT / "specs" / "suites"


@pytest.mark.skipif(
    not all(map(importlib.util.find_spec, ("kornia", "entmax"))), reason="needs both packages"
)
def test_the_suites_of_kornia_and_entmax_pass(tmp_path):
    specs = [SUITES / "entmax.yaml", *SUITES.glob("kornia_*.yaml")]
    outcome = run_specs(tmp_path, *map(str, specs), env={"SPECRUNNER_SLOW": "1"})
    assert outcome.code == 0, outcome.output


def test_without_the_switch_no_suite_builds_or_downloads_anything(tmp_path):
    outcome = run_specs(tmp_path, str(SUITES), env={"SPECRUNNER_SLOW": ""})
    assert outcome.run.results
    assert [result.case.id for result in outcome.run.results if result.pids] == []
