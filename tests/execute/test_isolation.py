import shutil
import xml.etree.ElementTree as ET
from pathlib import Path

import pytest

from tests.execute.processes import MARK, marked
from tests.support import named_tests, run_specs, write

pytestmark = pytest.mark.slow

SAMPLES = Path(__file__).parent / "samples"
TESTS = named_tests(SAMPLES / "isolation.yaml") + named_tests(SAMPLES / "pool.yaml")
HEAD = "defaults: {inputs: {x: {shape: [3]}}, checks: [runs]}\ntests:\n"


@pytest.fixture(scope="module", params=["1", "4"], ids="-j {}".format)
def folder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(f"jobs{request.param}-")
    shutil.copytree(SAMPLES, folder / "specs")
    shutil.copy(SAMPLES / "with_a_thread.py", folder / "specs/random.py")
    (folder / "tmp").mkdir()
    return folder


@pytest.fixture(scope="module")
def outcome(folder):
    env = {MARK: str(folder), "TMPDIR": str(folder / "tmp")}
    return run_specs(folder, "-j", folder.name[4], "--junit", "junit.xml", env=env)


@pytest.mark.parametrize("test", TESTS, ids=lambda test: test["name"])
def test_case_ends_as_named(outcome, test):
    outcome.assert_as_named(test)


def test_nothing_outlives_the_run(outcome, folder):
    assert outcome.code == 1
    assert (folder / "child.pid").exists()
    assert marked(folder) == []
    assert list((folder / "tmp").glob("specrunner*")) == []


def test_a_worker_is_not_used_again_after_a_case_leaves_something_in_it(outcome):
    for left in outcome.results("passed: leaves something behind"):
        same_worker = [result for result in outcome.run.results if result.pids == left.pids]
        assert max(same_worker, key=lambda result: result.started) is left


def test_neither_an_import_nor_a_setting_costs_a_worker(outcome):
    pids = [result.pids for result in outcome.results("passed: imports a module with a thread")]
    assert len(set(pids)) < len(pids)


def test_output_belongs_to_its_case(outcome):
    for result in [*outcome.results("passed: speaks"), outcome.result("passed: speaks again")]:
        word = result.case.row.get("word", "again")
        assert sorted(result.stdout.splitlines()) == [f"C says {word}", f"python says {word}"]
        assert result.stderr == f"descriptor says {word}\n"
    assert outcome.result("error: segfault").stdout == "about to crash\n"


def test_a_flood_keeps_both_ends_and_a_valid_report(outcome, folder):
    kept = outcome.result("failed: a flood").stdout
    assert kept.startswith("first")
    assert kept.endswith("last")
    assert len(kept) < 2**16
    assert len(list(ET.parse(folder / "junit.xml").iter("testcase"))) == len(outcome.run.results)


def test_retries_are_reported(outcome):
    assert [len(result.earlier_attempts) for result in outcome.results("passed: on a retry")] == [1, 1]
    assert all(result.flaky for result in outcome.results("passed: on a retry"))
    assert len(outcome.result("failed: on every retry").earlier_attempts) == 2


def test_results_say_where_they_ran(outcome):
    result = outcome.result("passed: before")
    assert result.devices == ("cpu",)
    assert len(result.pids) == 1


def test_a_pool_accounts_for_every_sample(outcome):
    pool = outcome.verdict("error: lost samples").data["pool"]
    (lost,) = pool["lost"]
    assert 0 < pool["succeeded"] == 12 - len(lost["samples"]) < 12
    assert pool["devices"] == {"cpu": 12}


def test_a_run_outlives_its_fork_server(tmp_path):
    shutil.copy(SAMPLES / "hazards.py", tmp_path)
    tests = "- {name: killer, op: hazards.kill_the_fork_server}\n- {name: after, op: torch.sin}"
    outcome = run_specs(write(tmp_path, {"specs/a.yaml": HEAD + tests}), "-j", "1")
    assert outcome.verdict("killer").kind == "Crash"
    assert outcome.verdict("after").status == "passed"


@pytest.mark.parametrize("flags", [["-j", "1"], ["--in-process"]])
def test_two_folders_each_have_their_own_ops(tmp_path, flags):
    files = {}
    for number in (1, 2):
        files[f"specs/{number}/ops.py"] = f"def number(): return {number}"
        files[f"specs/{number}/a.yaml"] = (
            f"tests: [{{name: t, op: ops.number, checks: [expect: {{equals: {number}}}]}}]"
        )
    outcome = run_specs(write(tmp_path, files), *flags)
    assert [result.verdict.status for result in outcome.run.results] == ["passed", "passed"]


def test_spawned_workers_give_the_same_verdicts(tmp_path):
    shutil.copy(SAMPLES / "hazards.py", tmp_path)
    tests = "- {name: crash, op: hazards.segfault}\n- {name: after, op: hazards.speak, options: {word: hi}}"
    write(tmp_path, {"specs/a.yaml": HEAD + tests})
    outcome = run_specs(tmp_path, "-j", "1", env={"SPECRUNNER_START_METHOD": "spawn"})
    assert "SIGSEGV" in outcome.verdict("crash").headline
    assert outcome.verdict("after").status == "passed"
    assert "python says hi" in outcome.result("after").stdout


def test_a_worker_that_cannot_start_is_one_error(tmp_path):
    files = {
        "specs/a.yaml": HEAD + "- {name: t, op: torch.sin, matrix: {seed: {from: 1, to: 50}}}",
        "broken/torch.py": "raise ImportError('libcudart.so is missing')",
    }
    outcome = run_specs(write(tmp_path, files), env={"PYTHONPATH": str(tmp_path / "broken")})
    assert outcome.code == 1
    assert outcome.run.fatal.startswith("A worker cannot start: ImportError: libcudart.so is missing")
    assert outcome.output.count("A worker cannot start") == 1
