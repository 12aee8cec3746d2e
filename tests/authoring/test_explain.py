from __future__ import annotations

from pathlib import Path

import pytest

from specrunner import load
from specrunner.authoring.explain import explanations
from tests.support import ROOT, cli, write

SPEC = """
    vars: {power: -2}
    defaults:
      tolerance: {rtol: 0.25}
    tests:
      - name: layer
        op: {trap.Layer: {args: [$width], bias: false}}
        matrix: {width: [6]}
        dtype: float32
        tolerance: {float32: {atol: 0.5}}
        inputs:
          x: {shape: [2 * $width, $width], fill: uniform, high: 3}
          index: {shape: [2], fill: integers, high: 4}
        checks:
          - gradcheck
          - expect:
              of: output * $power ** 2
              equals: 1
              tolerance: {rtol: 0.125}
          - runs
      - name: ranks
        op: trap.Layer
        inputs: {x: {shape: [4, 3], split: 1}}
        parallel: {mode: ddp, world_size: 3, find_unused_parameters: true}
        train: {steps: 7}
        known_failure: it drifts
      - name: reference
        op: trap.f
        inputs: {x: {shape: [4]}}
        checks: [{matches: {dtype: bfloat16}}]
"""


@pytest.fixture
def folder(tmp_path: Path) -> Path:
    return write(tmp_path, {"a.yaml": SPEC, "trap.py": "open('imported', 'w')"})


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ("layer::gradcheck", "Variables width = 6 Op trap.Layer(6, bias=false) is called with (x, index)"),
        (
            "layer::gradcheck",
            "x: a float32 tensor of shape [12, 6], drawn evenly from 0 up to 3; has a gradient",
        ),
        ("layer::gradcheck", "an int64 tensor of shape [2], of whole numbers drawn from 0 up to, and not "),
        ("layer::gradcheck", "rtol 0.25, from the `tolerance` in the file's `defaults`, line 3"),
        ("layer::gradcheck", "atol 0.5, from the test's `tolerance` for float32, line 9"),
        ("layer::expect", "rtol 0.125, from the check's own `tolerance`"),
        ("layer::expect", "of: output * (-2) ** 2"),
        ("ranks", "world size of 3"),
        ("ranks", "find_unused_parameters: true Training 7 steps of optim.SGD(lr=0.1)"),
        ("ranks", "shared out along axis 1"),
        ("ranks", "it drifts"),
        ("reference", "atol 1e-05, torch's default for bfloat16"),
    ],
)
def test_a_case_in_words(folder: Path, case: str, words: str) -> None:
    (explanation,) = explanations(load(f"{folder}/a.yaml::{case}"))
    assert words in " ".join(explanation.split())


def test_a_check_that_compares_nothing_shows_no_tolerance(folder: Path) -> None:
    (explanation,) = explanations(load(f"{folder}/a.yaml::layer::runs"))
    assert "rtol" not in explanation


@pytest.mark.parametrize(
    ("check", "dtype", "rtol", "atol"),
    [
        ("ranks_agree", "float32", "4.76837e-07, since ranks do the same sums", "0, since"),
        ("ranks_agree: {tolerance: {atol: 0.5}}", "float32", "0, since", "0.5, from the check's own"),
        ("loss_decreases", "float32", "2.38419e-07, since rounding in float32 alone could", "0, since"),
        ("loss_decreases: {tolerance: {rtol: 1e-9}}", "float32", "2.38419e-07, since", "0, since"),
        ("loss_decreases: {tolerance: {rtol: 0.5}}", "float32", "0.5, from the check's own", "0, since"),
        ("same_as_single", "float64", "1e-07, torch's default", "1e-07, from torch's default, but it grows"),
        ("gradcheck", "float64", "0.001, the gradient check's default", "1e-05, the gradient check's"),
        ("gradcheck", "bfloat16", "0.03, the gradient check's default", "1e-05, the gradient check's"),
    ],
)
def test_the_bounds_shown_are_those_in_force(
    tmp_path: Path, check: str, dtype: str, rtol: str, atol: str
) -> None:
    parallel = "" if check == "gradcheck" else "parallel: {mode: ddp}, "
    test = f"name: t, op: trap.Layer, inputs: {{x: {{shape: [4]}}}}, dtype: {dtype}, {parallel}"
    write(tmp_path, {"a.yaml": f"tests: [{{{test}checks: [{check}]}}]"})
    (explanation,) = explanations(load(tmp_path / "a.yaml"))
    assert f" rtol {rtol}" in explanation
    assert f" atol {atol}" in explanation


def test_every_example_can_be_explained() -> None:
    plan = load(ROOT / "specs")
    assert [each.partition("\n")[0] for each in explanations(plan)] == [case.info.id for case in plan.cases()]


def test_nothing_of_the_spec_is_imported_nor_torch(folder: Path) -> None:
    done = cli(folder, "explain", "a.yaml", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert done.stdout.count("a.yaml::") == 5
    assert not (folder / "imported").exists()
    assert "torch" not in [line.rpartition("|")[2].strip() for line in done.stderr.splitlines()]


@pytest.mark.parametrize(
    ("subject", "code", "words"),
    [
        ("parallel.world_size", 0, "parallel.world_size"),
        ("tolerence", 2, "Did you mean `tolerance`?"),
        ("a.yaml::layr", 2, "Did you mean `a.yaml::layer`?"),
        ("broken.yaml", 2, "broken.yaml:1:"),
    ],
)
def test_keys_and_mistakes(folder: Path, subject: str, code: int, words: str) -> None:
    done = cli(write(folder, {"broken.yaml": "tests: 3"}), "explain", subject)
    assert done.returncode == code
    assert words in done.stdout + done.stderr


def explained(folder: Path, keys: str) -> str:
    write(folder, {"a.yaml": f"tests: [{{name: t, op: trap.Layer, inputs: {{x: {{shape: [4]}}}}, {keys}}}]"})
    (explanation,) = explanations(load(folder / "a.yaml"))
    return " ".join(explanation.split())


@pytest.mark.parametrize(
    ("keys", "allows"),
    [
        ("checks: [matches: {op: trap.g}]", True),
        ("checks: [expect: {equals: 1}]", True),
        ("checks: snapshot", True),
        ("checks: same_as_single, parallel: {mode: pool}", True),
        ("checks: same_as_single, parallel: {mode: ddp}", False),
        ("checks: [matches: {op: trap.g}], tolerance: {atol: 0.1}", False),
        ("checks: [expect: {min: 1}]", False),
        ("checks: [expect: {equals: 1}], parallel: {mode: ddp}", False),
        ("checks: opcheck", False),
        ("checks: gradcheck", False),
    ],
)
def test_it_says_where_rounding_can_excuse_a_difference(tmp_path: Path, keys: str, allows: bool) -> None:
    assert ("not the last word" in explained(tmp_path, keys)) is allows


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("autocast: false", "the reference runs without autocast, and the op under autocast to bfloat16"),
        ("autocast: float16", "the reference runs under autocast to float16"),
        ("weights: own", "the reference keeps its own"),
        ("weights: copy", "the reference is given the op's"),
        ("weights: old.pt", "the reference loads them from old.pt"),
    ],
)
def test_the_references_autocast_and_weights(tmp_path: Path, setting: str, words: str) -> None:
    keys = f"dtype: float32, settings: {{autocast: bfloat16}}, checks: [matches: {{op: trap.g, {setting}}}]"
    assert words in explained(write(tmp_path, {"old.pt": ""}), keys)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("hunt: true", "Hunt if the written inputs pass, up to 150 variations of sizes, values, layouts, "),
        ("hunt: {vary: [sizes], trials: 7}", "up to 7 variations of sizes Runs"),
        (
            "hunt: {keep: [x], refuses: [too wide]}",
            'x stays as it is written an exception that says "too wide"',
        ),
        ("hunt: true, train: {}, checks: loss_decreases", "up to 40 variations of sizes, values, steps"),
        ("hunt: true, checks: snapshot", "Not hunted: `snapshot` states a fixed answer"),
        ("hunt: true, matrix: {n: [3]}, options: {y: {shape: [$n]}}", "$n is varied as a size"),
        ("options: {y: {shape: [2], pattern: ties, layout: sliced}}", "pattern ties; laid out as sliced"),
        ("checks: [matches: {stress: {empty: nans}}]", 'stress: empty = "nans"'),
        ("checks: [matches: {op: trap.g, rename: {a: b}}]", 'rename: a = "b"'),
        ("train: {step: trap.step}, checks: runs", "of optim.SGD(lr=0.1) step: trap.step"),
        ("train: {accumulate: 2}, checks: [trains_like: {accumulate: 1}]", "accumulate: 1 (The second"),
        ("train: {}, checks: [checkpoint: {save: trap.save, load: trap.load}]", "save: trap.save"),
        ("parallel: {mode: tensor_parallel, plan: {up: colwise}}", 'plan: up = "colwise"'),
        ("parallel: {mode: custom, wrap: trap.wrap, mesh: {data: 2}}", "wrap: trap.wrap mesh: data = 2"),
    ],
)
def test_hunts_and_the_keys_for_memory_and_training(tmp_path: Path, keys: str, words: str) -> None:
    assert words in explained(tmp_path, keys)
