"""`--last-failed` runs again what failed or never ran, on the same inputs."""

import json

import pytest

from specrunner.core.results import NOT_RUN, Status, Verdict
from specrunner.report.last_failed import Pending, pending_cases, remember_failures
from tests.report.samples import FAIL, publish, result, run_of
from tests.support import run_specs, write

UNREACHED = Verdict(Status.SKIPPED, kind=NOT_RUN)
A, B = (frozenset({result(test=name).case.id}) for name in "ab")
SPEC = """
    defaults: {inputs: {x: {shape: [1]}}, checks: [runs]}
    tests:
      - {name: right, op: torch.sin}
      - {name: by seed, op: ops.fails_but_for_one_seed}
      - {name: last, op: torch.cos}
"""
OPS = """
    import pathlib

    def fails_but_for_one_seed(x):
        if not (first := pathlib.Path("first")).exists():
            first.write_text(str(x.item()))
        assert first.read_text() == str(x.item()) or pathlib.Path("mended").exists()
        return 2 * x
"""


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def after(seed, **verdicts):
    results = [result(*filter(None, [verdict]), test=name) for name, verdict in verdicts.items()]
    publish(run_of(*results, seed=seed), remember_failures)
    return pending_cases()


def test_only_the_same_seed_clears_a_failure():
    assert after(7, a=FAIL, b=None) == [Pending(7, A)]
    assert after(0, a=None, b=FAIL) == [Pending(0, B), Pending(7, A)]
    assert after(7, a=UNREACHED) == [Pending(7, A, A), Pending(0, B)]
    assert after(7, a=None, b=None) == [Pending(0, B)]


def test_any_seed_clears_a_case_that_never_ran():
    assert after(7, a=None, b=UNREACHED) == [Pending(7, not_run=B)]
    assert after(0, b=None) == []


@pytest.mark.parametrize(
    ("text", "pending"),
    [
        (json.dumps({"version": 1, "ids": [*A]}), [Pending(0, A)]),
        ("{", []),
        ("3", []),
        ('{"seeds": [1]}', []),
    ],
)
def test_an_older_file_is_read_and_a_damaged_one_ignored(tmp_path, text, pending):
    write(tmp_path, {".specrunner/last-failed.json": text})
    assert pending_cases() == pending


@pytest.mark.slow
def test_the_command_takes_up_each_seed_in_turn(tmp_path):
    def run(*flags):
        outcome = run_specs(tmp_path, "-j", "1", *flags)
        return (
            outcome.code,
            outcome.run.seed,
            [each.case.test for each in outcome.run.results],
            outcome.run.warnings,
        )

    write(tmp_path, {"specs/a.yaml": SPEC, "specs/ops.py": OPS})
    assert run()[0] == 0
    assert run("--seed", "7", "-x")[0] == 1
    assert run("--last-failed") == (1, 7, ["by seed", "last"], ())
    assert run("--last-failed", "--seed", "0") == (0, 0, ["by seed"], ())
    assert run("--last-failed", "--seed", "8") == (1, 8, ["by seed"], ())
    (tmp_path / "mended").touch()
    *ending, (warning,) = run("--last-failed")
    assert (ending, "with seed 7: 1 case" in warning) == ([0, 8, ["by seed"]], True)
    assert run("--last-failed") == (0, 7, ["by seed"], ())
    assert pending_cases() == []
