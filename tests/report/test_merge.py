from dataclasses import replace

import pytest

from specrunner.core.cases import Shard
from specrunner.core.diagnostics import UsageError
from specrunner.core.results import ExitCode
from specrunner.report.merge import merge_runs
from tests.report.samples import INVALID, result, run_of, varied_run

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
        WHOLE, results=tuple(replace(r, host="ci-7") for r in WHOLE.results)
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
        (changed("1.json", shard=None), "1.json is a whole run"),
    ],
)
def test_shards_that_do_not_add_up_are_refused(runs, says):
    with pytest.raises(UsageError, match=says):
        merge_runs(runs)
