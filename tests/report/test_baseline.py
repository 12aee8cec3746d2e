import io
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from specrunner.core.cases import Shard
from specrunner.core.results import INTERNAL_ERROR, KNOWN_FAILURE, NOT_RUN, FailOn, Status, Verdict
from specrunner.report.baseline import compared
from specrunner.report.github import GitHubAnnotations
from specrunner.report.json_results import JsonReport, read_intact_run
from specrunner.report.junit import JUnitReport
from specrunner.report.merge import merge_runs
from tests.report.samples import FAIL, INVALID, PASS, SKIP, changed_run, printed, publish, result, run_of

FLAKY = {"earlier_attempts": (FAIL,)}
HUNTED = {"hunt": {"tried": 3}}


def failure(headline="It is off by 2.", **fields):
    return result(replace(FAIL, headline=headline, **fields))


def differing(*parts):
    return failure(data={"mismatch": {"parts": list(parts)}})


def against(then, now, **fields):
    return compared(run_of(*now, **fields), run_of(*then), "old.json", lambda _: True)


@pytest.mark.parametrize(
    ("then", "now", "change"),
    [
        (result(), result(), None),
        (result(), failure(), "newly failing"),
        (None, failure(), "newly failing"),
        (result(SKIP), failure(), "newly failing"),
        (result(**FLAKY), result(FAIL), "newly failing"),
        (failure(), failure("It is off by 3."), "still failing"),
        (failure("<A at 0x7f3a> is bad"), failure("<A at 0x55bc> is bad"), "still failing"),
        (failure("In f.", kind="Timeout"), failure("In g.", kind="Timeout"), "still failing"),
        (failure(), failure("It is NaN."), "newly failing"),
        (failure("`x` is off."), failure("`y` is off."), "newly failing"),
        (failure(), failure(kind="Crash"), "newly failing"),
        (failure(), failure(status=Status.ERROR), "newly failing"),
        (differing("output"), differing("output", "grad.x"), "newly failing"),
        (differing("output", "grad.x"), differing("output"), "still failing"),
        (failure(), result(), "fixed"),
        (failure(), result(**FLAKY), None),
        (failure(), result(replace(SKIP, kind=KNOWN_FAILURE)), None),
        (failure(), result(SKIP), "not retested"),
        (failure(data=HUNTED), result(), "not retested"),
        (failure(data=HUNTED), result(replace(PASS, data=HUNTED)), "fixed"),
        (None, result(), "new"),
    ],
)
def test_each_case_gets_its_mark(then, now, change):
    run = against([then] if then else [], [now], fail_on=FailOn.NEW)
    assert run.results[0].change == change
    assert (run.exit_code == 1) == (change == "newly failing")


@pytest.mark.parametrize(
    ("then", "now", "fields", "code"),
    [
        ([failure()], [failure()], {}, 1),
        ([failure()], [failure()], {"fail_on": FailOn.NEW}, 0),
        ([result()], [failure()], {"fail_on": FailOn.NEW}, 1),
        ([failure()], [failure()], {"fail_on": FailOn.NEW, "invalid": (INVALID,)}, 2),
        ([failure(kind=INTERNAL_ERROR)], [failure(kind=INTERNAL_ERROR)], {"fail_on": FailOn.NEW}, 3),
        (
            [failure()],
            [failure(), result(Verdict(Status.SKIPPED, kind=NOT_RUN), test="b")],
            {"fail_on": FailOn.NEW},
            1,
        ),
        ([result()], [result(**FLAKY)], {}, 0),
        ([result()], [result(**FLAKY)], {"fail_on_flaky": True}, 1),
        ([result()], [result(**FLAKY)], {"fail_on_flaky": True, "fail_on": FailOn.NEW}, 1),
        ([result(**FLAKY)], [result(**FLAKY)], {"fail_on_flaky": True, "fail_on": FailOn.NEW}, 0),
    ],
)
def test_junit_annotations_and_stored_results_agree_with_the_exit_code(tmp_path, then, now, fields, code):
    run, annotations = against(then, now, **fields), io.StringIO()
    publish(
        run, JUnitReport(tmp_path / "j.xml"), JsonReport(tmp_path / "r.json"), GitHubAnnotations(annotations)
    )
    root = ElementTree.parse(tmp_path / "j.xml").getroot()
    assert run.exit_code == code
    assert bool(root.findall(".//failure") + root.findall(".//error")) == bool(code)
    assert bool(int(root.get("failures")) + int(root.get("errors"))) == bool(code)
    assert ("::error" in annotations.getvalue()) == bool(code)
    assert read_intact_run(tmp_path / "r.json") == run


def test_the_terminal_tells_new_failures_in_full_and_old_ones_in_a_line():
    text = printed(changed_run())
    assert text.count("FAILED") == 1
    assert "broken[cpu,float64]  gradcheck  (newly failing)" in text
    assert "Newly failing. In the baseline: passed." in text
    for title, test in (("Still failing", "old"), ("Fixed", "mended"), ("New", "added"), ("Gone", "removed")):
        assert f"specs/ops.yaml::{test}[" in text.partition(f"\n{title}\n")[2].partition("\n")[0]
    assert "Against old.json: 1 newly failing, 1 still failing, 1 fixed, 1 new, 1 gone." in text
    assert "Changed since then: kornia from 0.8 to 0.9." in text


def test_junit_has_every_mark(tmp_path):
    publish(changed_run(), JUnitReport(tmp_path / "j.xml"))
    root = ElementTree.parse(tmp_path / "j.xml").getroot()
    marks = [each.get("value") for each in root.findall(".//testcase/properties/property")]
    assert marks == ["still failing", "newly failing", "fixed", "new"]
    assert root.find(".//skipped").get("type") == "StillFailing"
    assert "removed" in root.find(".//property[@name='baseline.gone']").get("value")
    assert root.find(".//property[@name='baseline.changed.kornia']").get("value") == "0.8 to 0.9"


def test_a_baseline_from_another_folder_is_pointed_out():
    assert "has none of these cases" in against([result(path="ops.yaml")], [result()]).warnings[0]


def test_merged_shards_excuse_old_failures_only_if_all_did():
    run = changed_run()
    parts = (run.results[:1], run.results[2:])
    shards = {str(n): replace(run, results=each, shard=Shard(n, 2, "f")) for n, each in enumerate(parts, 1)}
    assert (merge_runs(shards).baseline, merge_runs(shards).exit_code) == (run.baseline, 0)
    assert merge_runs(shards | {"2": replace(shards["2"], fail_on=FailOn.ANY)}).exit_code == 1
    assert "in 2 shards (5.0 s together, 2.5 s the slowest)" in printed(merge_runs(shards))
