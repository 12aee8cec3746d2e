"""Whole runs of the samples, on real gloo ranks."""

import functools
from pathlib import Path

import psutil
import pytest
import torch

from tests.support import named_tests, run_specs

SAMPLES = Path(__file__).parent / "samples"
pytestmark = pytest.mark.slow

NEEDS_GPUS = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA GPUs")


@pytest.fixture(scope="module")
def outcome_of(tmp_path_factory):
    return functools.cache(
        lambda name: run_specs(tmp_path_factory.mktemp(name), str(SAMPLES / f"{name}.yaml"))
    )


@pytest.mark.parametrize(
    ("sample", "test"),
    [
        pytest.param(name, test, id=f"{name}: {test['name']}", marks=[NEEDS_GPUS] * (name == "cuda"))
        for name in ("ddp", "modes", "faults", "steps", "shardings", "cuda")
        for test in named_tests(SAMPLES / f"{name}.yaml")
    ],
)
def test_case_ends_as_named(outcome_of, sample, test):
    outcome_of(sample).assert_as_named(test)


def test_distances_are_kept_for_each_rank_and_step(outcome_of):
    right = outcome_of("ddp").results("passed: Adam on a gradient that is only rounding")[3].verdict
    assert [len(steps) for steps in right.data["distances"]] == [25, 25, 25]
    assert max(map(max, right.data["distances"])) < 1e-12
    first, second = outcome_of("ddp").verdict("failed: an optimizer that differs by rank").data["distances"]
    assert first[0] < 1e-12
    assert second[0] > 1e-3


def test_checks_share_their_ranks_and_jobs_do_not(outcome_of):
    results = outcome_of("ddp").results("passed: one to sixteen ranks, some with an empty slice")
    groups = {result.pids for result in results}
    assert sorted(map(len, groups)) == [1, 3, 16]
    assert len({pid for group in groups for pid in group}) == 20


def test_one_checks_trouble_leaves_the_others_their_verdicts(outcome_of):
    results = outcome_of("mixed").run.results
    assert [result.verdict.status for result in results] == ["passed", "failed", "error", "passed"] * 2
    assert "saving of the checkpoint" in results[1].verdict.headline


def test_output_is_labelled_and_env_and_settings_reach_every_process(outcome_of):
    result = outcome_of("faults").result("passed: output, env and settings")
    lines = [f"[rank {rank}] 4 rows, hello, 2 threads" for rank in range(3)]
    assert result.stdout.splitlines() == [*lines, "[single run] 12 rows, hello, 2 threads"]
    assert "[rank 2] a warning" in result.stderr


def test_a_retry_gets_fresh_ranks(outcome_of):
    result = outcome_of("faults").result("passed: on the second attempt")
    assert result.flaky
    assert "first attempt" in result.earlier_attempts[0].headline


def test_no_headline_blames_a_broken_connection_and_no_rank_is_left(outcome_of):
    for result in outcome_of("faults").run.results:
        assert "by peer" not in result.verdict.headline
        assert not any(map(psutil.pid_exists, result.pids))


def test_a_failure_has_the_course_of_what_failed(outcome_of):
    course = outcome_of("shardings").verdict("failed: one rank's gradient").data["divergence"]
    assert (course["quantity"], course["step"]) == ("gradient for head.weight", 1)
    assert [len(each) for each in (course["bounds"], *course["ranks"].values())] == [3, 3, 3]
    assert course["ranks"]["0"][0] < course["bounds"][0] < course["ranks"]["1"][0]

    course = outcome_of("steps").verdict("failed: no zero_grad").data["divergence"]
    assert course["step"] == 2
    assert [gap > bound for gap, bound in zip(course["ranks"]["0"], course["bounds"], strict=True)] == [
        False,
        True,
        True,
    ]

    course = outcome_of("steps").verdict("failed: accumulation with ignored labels").data["divergence"]
    assert course["quantity"] == "loss"
    agreement = outcome_of("shardings").results("failed: clipping by the norm of one's own shards")[1]
    course = agreement.verdict.data["divergence"]
    assert course["ranks"]["0"][0] == 0 < course["bounds"][0] < course["ranks"]["1"][0]


def test_only_clipping_that_never_fired_is_marked(outcome_of):
    for result in outcome_of("steps").results("passed: clipping that never fires"):
        assert result.verdict.data["clipping_fired"] is False
    for result in outcome_of("shardings").results("passed: shards cut by hand"):
        assert "clipping_fired" not in result.verdict.data


def test_sound_accumulation_gets_no_note(outcome_of):
    result = outcome_of("shardings").results("passed: a plan beside a data axis, with accumulation")[0]
    assert result.verdict.notes == ()
