import json
from dataclasses import replace

import pytest

from specrunner.core.cases import Shard
from specrunner.core.diagnostics import UsageError
from specrunner.core.results import ExitCode
from specrunner.report.json_results import JsonReport, read_intact_run, read_run
from specrunner.report.merge import merge_runs
from tests.report.samples import FAIL, INVALID, for_any_text, publish, result, run_of, run_saying, varied_run
from tests.support import cli

WHOLE = varied_run(invalid=(INVALID,), warnings=("Mind the gap.",), seed=3, titles={"specs/ops.yaml": "Ops"})


def shards(run=WHOLE, count=3):
    return {
        f"{n}.json": replace(run, results=run.results[n - 1 :: count], shard=Shard(n, count, "same"))
        for n in range(count, 0, -1)
    }


def changed(name, **fields):
    return shards() | {name: replace(shards()[name], **fields)}


def test_shards_in_any_order_give_the_whole_run():
    assert merge_runs(shards()) == replace(
        WHOLE, results=tuple(replace(r, host="ci-7") for r in WHOLE.results), shard_durations=(2.5,) * 3
    )


def test_an_empty_shard_does_not_mean_that_nothing_ran():
    assert merge_runs(shards(run_of(result()))).exit_code == ExitCode.OK
    assert merge_runs(shards(run_of())).exit_code == ExitCode.NOTHING_RAN


def test_one_shards_trouble_is_the_whole_runs():
    merged = merge_runs(changed("2.json", fatal="No worker starts.", signal=15))
    assert (merged.fatal, merged.exit_code) == ("Shard 2: No worker starts.", ExitCode.TERMINATED)


def test_different_versions_are_a_warning_and_different_devices_are_not():
    merged = merge_runs(changed("2.json", properties={"torch": "2.12.0", "devices": "cpu, cuda:0"}))
    assert merged.warnings == (
        "Mind the gap.",
        "The shards ran different versions of torch: 2.13.0 in shard 1 and 3; 2.12.0 in shard 2.",
    )
    assert merged.properties["devices"] == "cpu, cuda:0"


def test_a_whole_run_alone_is_left_as_it_is():
    assert merge_runs({"all.json": WHOLE}) == WHOLE


@pytest.mark.parametrize(
    ("runs", "says"),
    [
        ({}, "nothing to merge"),
        ({name: run for name, run in shards().items() if name != "2.json"}, "Shard 2 of 3 is missing"),
        ({"2.json": shards()["2.json"]}, "Shards 1 and 3 of 3 are missing"),
        ({"1.json": shards(count=500)["1.json"]}, "Shards 2, .* 11 and 489 more of 500 are missing"),
        (shards() | {"copy.json": shards()["2.json"]}, "Shard 2 is there twice: in 2.json and in copy.json"),
        (changed("3.json", shard=Shard(3, 3, "other")), r"Shard 3 \(3.json\) .* split from other cases"),
        (changed("2.json", shard=Shard(2, 4, "same")), r"Shard 2 \(2.json\) .* one of 4 shards, not of 3"),
        (changed("1.json", seed=9), r"Shard 1 \(1.json\) .* seed 9, not 3"),
        (changed("1.json", shard=Shard(4, 3, "same")), "no shard 4 of 3"),
        (changed("1.json", results=shards()["2.json"].results), "batch=2.* is in both 2.json and 1.json"),
        (changed("1.json", shard=None), "1.json is a whole run"),
    ],
)
def test_shards_that_do_not_add_up_are_refused(runs, says):
    with pytest.raises(UsageError, match=says):
        merge_runs(runs)


RED_SHARD = run_of(result(test="a"), result(FAIL, test="b"), result(test="c"), shard=Shard(1, 1, "f"))


def stored(folder, edit=lambda document: None, run=RED_SHARD):
    """Writes the run, and saves it again in another layout after the edit."""
    path = folder / "1.json"
    publish(run, JsonReport(path))
    document = json.loads(path.read_bytes())
    edit(document)
    path.write_text(json.dumps(document, indent=2, sort_keys=True))
    return path


def drop_the_failure(document):
    del document["results"][1]


def drop_the_failure_and_mend_the_totals(document):
    drop_the_failure(document)
    document["counts"]["failed"] = document["exit_code"] = 0


def swap_two_verdicts(document):
    first, second, _ = document["results"]
    for key in ("verdict", "outcome"):
        first[key], second[key] = second[key], first[key]


@pytest.mark.parametrize(
    ("edit", "says"),
    [
        (drop_the_failure, "its results have 0 failed, but its `counts` say 1"),
        (lambda d: d["results"].pop(), "its results have 1 passed, but its `counts` say 2"),
        (lambda d: d["results"].clear(), "its results have 0 failed"),
        (lambda d: d["results"].append(d["results"][0]), r"it has specs/ops.yaml::a\[.* twice"),
        (lambda d: d["results"][1]["verdict"].update(status="passed"), r"::b\[.* is `passed`, but its"),
        (lambda d: d["results"][1].update(outcome="passed"), r"::b\[.* is `failed`, but its"),
        (lambda d: d["results"][1]["case"].update(test="d"), r"::d\[.* has another `id`"),
        (lambda d: d.pop("counts"), "it has no `counts`"),
        (lambda d: d.update(counts={"failed": "one"}), "its `counts` say 'one'"),
        (lambda d: d.update(exit_code=0), "its results give exit code 1, but it says 0"),
        (drop_the_failure_and_mend_the_totals, "`checksum`"),
        (swap_two_verdicts, "`checksum`"),
        (lambda d: d["shard"].update(count=2), "`checksum`"),
        (lambda d: d.update(allow_empty=True), "`checksum`"),
    ],
)
def test_a_file_whose_results_were_changed_is_refused(tmp_path, edit, says):
    with pytest.raises(UsageError, match=f"1.json is not as `run --json` wrote it: .*{says}"):
        read_intact_run(stored(tmp_path, edit))
    assert read_run(tmp_path / "1.json").shard.number == 1


def test_the_command_refuses_it_and_writes_no_report(tmp_path):
    stored(tmp_path, drop_the_failure)
    done = cli(tmp_path, "merge", "1.json", "--junit", "junit.xml")
    assert (done.returncode, done.stdout) == (2, "")
    assert "1.json is not as `run --json` wrote it: its results have 0 failed" in done.stderr
    assert not (tmp_path / "junit.xml").exists()


def test_what_decides_nothing_may_be_changed(tmp_path):
    def redact(document):
        document["results"].reverse()
        for entry in document["results"]:
            entry.update(stdout="redacted", host="redacted", duration=1)
            entry["verdict"]["headline"] = "redacted"

    assert read_intact_run(stored(tmp_path, redact)).exit_code == ExitCode.FAILURES


@for_any_text
def test_a_file_that_nobody_changed_is_accepted(tmp_path, text):
    assert read_intact_run(stored(tmp_path, run=run_saying(text))) == run_saying(text)


def test_the_checksum_is_the_one_that_stored_files_hold(tmp_path):
    assert json.loads(stored(tmp_path, run=shards()["2.json"]).read_bytes())["checksum"] == "95cd07bc3fd99df7"
