import json
import re
from dataclasses import replace
from pathlib import Path

import pytest

from specrunner.core.cases import Shard
from specrunner.core.diagnostics import UsageError
from specrunner.core.findings import Raised
from specrunner.core.results import ExitCode, Status, verdict_of
from specrunner.report.json_results import JsonReport, read_run
from tests.report.samples import INVALID, PASS, for_any_text, publish, result, run_of, run_saying, varied_run
from tests.support import ROOT

# Never rewrite this file: it stands for the results that users have kept.
VERSION_1 = Path(__file__).with_name("results-v1.json")


@pytest.fixture
def written(tmp_path):
    def write(run):
        publish(run, JsonReport(tmp_path / "run.json"))
        return tmp_path / "run.json"

    return write


@pytest.mark.parametrize(
    "run", [run_of(), varied_run(invalid=(INVALID,), signal=2, shard=Shard(1, 3, "f"), allow_empty=True)]
)
def test_a_run_comes_back_exactly(written, run):
    assert repr(read_run(written(run))) == repr(run)


@for_any_text
def test_any_text_comes_back_exactly(written, text):
    assert read_run(written(run_saying(text))) == run_saying(text)


def test_scripts_find_ids_outcomes_and_totals(written):
    document = json.loads(written(varied_run()).read_text())
    assert (document["format"], document["version"], document["exit_code"]) == ("specrunner-results", 1, 1)
    assert (document["counts"]["failed"], document["counts"]["not run"]) == (2, 0)
    assert document["results"][5]["id"] == "specs/ops.yaml::unsteady[cpu,float64]::gradcheck"
    assert document["results"][5]["outcome"] == "flaky"


def test_the_keys_are_the_documented_ones_and_no_internals(written):
    def keys(value):
        return {*value, *(key for name in records if value.get(name) for key in keys(value[name]))}

    records = ("case", "verdict", "shard")
    failure = result(verdict_of(Raised("forward", "ValueError: no")))
    document = json.loads(written(run_of(failure, shard=Shard(1, 2, "f"))).read_text())
    section = (ROOT / "docs/reports.md").read_text().partition("## JSON results")[2].partition("\n## ")[0]
    assert keys(document) | keys(document["results"][0]) <= set(re.findall(r"`(\w+)`", section))


def test_a_stray_nan_becomes_null(written):
    run = run_of(result(replace(PASS, data={"ratio": float("nan")})))
    assert read_run(written(run)).results[0].verdict.data == {"ratio": None}


def test_version_1_still_opens():
    run = read_run(VERSION_1)
    assert (run.exit_code, run.seed, run.shard) == (ExitCode.INVALID, 7, Shard(2, 3, "5f1c"))
    assert run.invalid == (INVALID,)
    failure = run.results[1]
    assert failure.case.id == "specs/ops.yaml::swish[batch=2,cpu,float64]::gradcheck"
    assert (failure.verdict.status, failure.case.row, failure.duration) == (Status.FAILED, {"batch": 2}, 0.25)
    assert run.results[5].flaky


def test_every_key_of_version_1_is_still_written(written):
    def holds(new, old):
        if isinstance(old, dict):
            return all(key in new and holds(new[key], value) for key, value in old.items())
        if isinstance(old, list):
            return all(holds(*pair) for pair in zip(new, old, strict=True))
        return new == old

    assert holds(json.loads(written(read_run(VERSION_1)).read_text()), json.loads(VERSION_1.read_text()))


@pytest.mark.parametrize(
    ("damage", "says"),
    [
        (lambda text: text[: len(text) // 2], "is cut short or is not JSON"),
        (lambda text: "", "is cut short or is not JSON"),
        (lambda text: "[" * 100_000, "is cut short or is not JSON"),
        (lambda text: '{"results": []}', "does not hold specrunner's results"),
        (lambda text: "[1]", "does not hold specrunner's results"),
        (lambda text: text.replace('"version":1', '"version":2'), "format version 2, .* Upgrade"),
        (lambda text: text.replace('"version":1,', ""), "is damaged: version"),
        (
            lambda text: text.replace('"status":"failed"', '"status":"fine"'),
            "results: verdict: status: 'fine'",
        ),
        (lambda text: text.replace('"line":2', '"line":"2"'), "results: case: line: '2' is the wrong kind"),
        (lambda text: text.replace('"verdict"', '"other"'), "`verdict` is missing"),
        (lambda text: text.replace('"signal":null', '"signal":77'), "is damaged"),
    ],
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(tmp_path, damage, says):
    (tmp_path / "bad.json").write_text(damage(VERSION_1.read_text()))
    with pytest.raises(UsageError, match=f"bad.json .*{says}"):
        read_run(tmp_path / "bad.json")


def test_a_missing_file_is_refused(tmp_path):
    with pytest.raises(UsageError, match=r"none\.json: No such file"):
        read_run(tmp_path / "none.json")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_a_windows_shell_saved_again_opens(tmp_path, encoding):
    (tmp_path / "run.json").write_text(VERSION_1.read_text(), encoding=encoding)
    assert read_run(tmp_path / "run.json") == read_run(VERSION_1)
