"""What has no effect or no use makes its cases errors, and leaves the others to run."""

import pytest

from specrunner.core.cases import Selection
from specrunner.core.checks import BUILT_IN
from tests.spec.samples import cases, message, one_test, plan_of, valid_plan
from tests.support import cli, write

LEAST_SETTINGS = {
    "expect": "{min: 0}",
    "raises": "{type: E}",
    "budget": "{time: 1}",
    "matches": "{dtype: half}",
    "invariant": "{change: {x: mirror}}",
    "monotonic": "{with: x}",
    "trains_like": "{steps: 2}",
}


def erring(keys):
    return [case.info.name for case in cases(keys) if case.problem]


def test_only_the_cases_concerned_are_errors():
    assert erring("settings: {autocast: true}\ndtypes: float32, float64") == ["t[cpu,float64]::gradcheck"]
    assert erring("checks: [runs, {gradcheck: {method: torch, linear: no}}]") == ["t[cpu,float64]::gradcheck"]
    keys = "parallel: {mode: ddp, world_size: [2, 4], fault: {rank: 3, action: hang}}"
    assert erring(keys) == ["t[cpu,float64,ranks=2]::same_as_single"]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("parallel: {mode: bmuf, block_steps: 4}", "no block is ever finished"),
        ("parallel: {mode: pool, world_size: [2, 4]}", "`world_size` has no effect"),
        ("parallel: {mode: pool}\ntrain: {steps: 2}", "`mode: pool` does not train"),
        ("parallel: {mode: ddp, fault: {rank: 0, action: hang, seconds: 1}}", "`seconds` has no effect"),
        ("checks: [{runs: {backward: false, every_parameter: true}}]", "`every_parameter` has no effect"),
        ("checks: [{matches: {compile: false}}]", "compare nothing"),
        ("options: {m: {shape: [2, 3], fill: symmetric}}", "square matrix"),
        ("op: x.sin()\noptions: {dim: 1}", "option `dim` is unused"),
        ("call: model(1)", "input `x` is unused"),
        ("cases: [{n: 1}]\ndescription: for $n", "variable `n`"),
    ],
)
def test_an_idle_setting(keys, cause):
    (case,) = cases(keys)
    assert cause in case.problem.message


@pytest.mark.parametrize(
    "keys",
    [
        "settings: {autocast: true}\ninputs: {x: {shape: 2, dtype: float32}}",
        "settings: {autocast: true}\nskip: {when: $dtype == float64}",
        "settings: {cudnn_benchmark: true, tf32: true}",
        "parallel: {mode: ddp, fault: {rank: 1, step: 3, action: raise}}",
        "matrix: {n: [1, 2]}\nskip: {when: $n > 1}",
        "matrix: {n: [1, 2], m: [2 * $n]}\nseed: $m",
        "matrix: {f: [normal, ones]}\ninputs: {x: {shape: 2, fill: $f, seed: 1}}",
        "matrix: {f: [x + y, x]}\nop: $f\ngiven: {y: 1}",
        "given: {y: 1}\nchecks: [{expect: {equals: y}}]",
        "given: {y: 1}\ninputs: {x: {formula: y + 1}}",
        "given: {y: 1}\ntrain: {loss: output - y}\nchecks: loss_decreases",
        "given: {y: 1}\nchecks: [{matches: {op: x * y}}]",
    ],
)
def test_what_has_a_use_is_no_error(keys):
    assert erring(keys) == []


def test_a_default_is_unused_only_if_no_test_uses_it():
    spec = "defaults: {given: {y: 1}}\ntests: [{name: a, op: abs}, {name: b, op: %s}]"
    assert [bool(case.problem) for case in valid_plan(spec % "y + 1").cases()] == [False, False]
    assert [bool(case.problem) for case in valid_plan(spec % "abs").cases()] == [True, True]


@pytest.mark.parametrize("mode", ["pool", "data_parallel", "ddp", "fsdp", "bmuf"])
def test_the_checks_of_every_mode(mode):
    checks = "[runs, same_as_single, {raises: {type: E}}, {expect: {min: 0}}, {budget: {time: 1}}]"
    assert erring(f"parallel: {{mode: {mode}}}\nchecks: {checks}") == []
    assert "makes no sense" in message(one_test(f"parallel: {{mode: {mode}}}\nchecks: opcheck"))


@pytest.mark.parametrize("manifest", BUILT_IN.values(), ids=lambda each: each.name)
def test_a_plain_test_takes_just_the_checks_that_need_no_training(manifest):
    plan = plan_of(one_test(f"checks: [{{{manifest.name}: {LEAST_SETTINGS.get(manifest.name, '{}')}}}]"))
    assert bool(plan.jobs) == ("single" in manifest.modes)


TRAINED_BY_DEFAULT = """
defaults: {op: {nn.Linear: [2, 2]}, inputs: {x: {shape: 2}}, train: {steps: 2}}
tests:
  - {name: trains, checks: [gradcheck, loss_decreases]}
  - {name: in one row, cases: [{check: gradcheck}, {check: runs}], checks: $check}
  - {name: cancels it, train: null}
  - {name: untrained}
  - {name: pooled, parallel: {mode: pool}}
"""


def test_a_default_train_that_a_test_has_no_use_for_is_a_warning(tmp_path):
    plan = valid_plan(TRAINED_BY_DEFAULT)
    (warning,) = plan.warnings
    assert "spec.yaml:2: `train` has no effect on `untrained`, `pooled`, where" in warning
    assert not any(case.problem for case in plan.cases())
    assert not valid_plan(TRAINED_BY_DEFAULT, selection=Selection(keywords=("trains",))).warnings
    done = cli(write(tmp_path, {"a.yaml": TRAINED_BY_DEFAULT}), "validate", "a.yaml")
    assert (done.returncode, done.stdout.count("`train` has no effect")) == (0, 1)


def test_explain_says_which_checks_look_at_the_untrained_op(tmp_path):
    write(tmp_path, {"a.yaml": TRAINED_BY_DEFAULT})
    before, after = cli(tmp_path, "explain", "a.yaml::trains").stdout.split("::loss_decreases")
    assert "gradcheck looks at the untrained op" in before
    assert "untrained" not in after
