"""Variables, arithmetic and conditions."""

import pytest

from specrunner.core.values import Call, DeviceName, DtypeName, Filled, Name
from specrunner.plan import make_plan
from tests.spec.samples import cases, message, one_test, option, setup, setups
from tests.support import write

VARS = "vars: {n: 3, minus: -2, word: '1 + 1', train: {lr: 0.5, sizes: [1, 2]}, alias: $train, twice: 2 * $n}"


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("$n", 3),
        ('"$n"', 3),
        ("[3 * $n, 1.0 / 8]", [9, 0.125]),
        ("$minus ** 2", 4),
        ("7 // $n + 7 % $n - 010", -7),
        ("($n, -$n)", (3, -3)),
        ("$n > 1", True),
        ("$word", "1 + 1"),
        ("$train.lr * 2", 1.0),
        ("$alias.sizes", [1, 2]),
        ("$twice + 1", 7),
        ("$$n", "$n"),
        ("5 $$", "5 $"),
        ('"1 + 1"', "1 + 1"),
        ("$device", DeviceName("cpu")),
        ("$dtype", DtypeName("float64")),
    ],
)
def test_a_variable_is_bound_as_a_value(typed, meant):
    value = option(typed, VARS)
    assert (type(value), value) == (type(meant), meant)


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("$train.rl", "`$train` has no key `rl`"),
        ("$n.lr", "`$n` is not a mapping"),
        ("$train + 1", "is a mapping"),
        ("$word * 2", "`1 + 1` is not a number"),
        ("1 / ($n - 3)", "divides by zero"),
        ("$n ^ 2", "`**`"),
        ("$n +", "missing or out of place"),
    ],
)
def test_arithmetic_that_has_no_value(typed, cause):
    assert cause in message(one_test(f"options:\n  a: {typed}", VARS))


def test_a_variable_stands_for_anything_in_a_test():
    head = """
vars:
  title: from a constant
  layer: nn.Linear
  inputs: {x: {shape: [2]}}
  checks: [runs]
  parallel: {mode: ddp}
  rows: [{seed: 4}]
"""
    keys = "name: $title\nop: {$layer: [2, 2]}\ninputs: $inputs\n"
    keys += "checks: $checks\nparallel: $parallel\ncases: $rows"
    assert cases(keys, head)[0].info.name == "from a constant[seed=4,cpu,float64,ranks=2]::runs"
    read = setup(keys, head)
    assert (read.op, read.inputs) == (Call("nn.Linear", (2, 2), {}), {"x": Filled((2,), "normal", {})})


def test_each_form_of_op_from_a_matrix():
    name, call, formula = (each.op for each in setups("matrix: {f: [F.relu, {nn.ELU: []}, x.cos()]}\nop: $f"))
    assert (name, call, formula.text) == (Name("F.relu"), Call("nn.ELU", (), {}), "x.cos()")


def test_a_formula_gets_values_and_never_pasted_text():
    formula = setup("op: x * $minus ** 2 + f($word, '$n', $train.lr)", VARS).op
    assert list(formula.variables.values()) == [-2, "1 + 1", 0.5]
    assert "'$n'" in formula.code
    assert formula.names == {"x", "f"}


def test_a_constant_may_use_the_row_and_a_row_replaces_a_constant():
    found = setups("matrix: {n: [1, 2]}\nseed: $twice", VARS)
    assert [each.seed for each in found] == [2, 4]


@pytest.mark.parametrize(
    ("name", "text"), [("v.yaml", "n: 4\nm: {k: 1e-06}"), ("v.json", '{\n\t"n": 4,\n\t"m": {"k": 1e-06}\n}')]
)
def test_constants_from_a_file_beside_the_spec(tmp_path, name, text):
    write(
        tmp_path,
        {"s/a.yaml": one_test("options: {a: $n, b: $m.k}", f"vars: data/{name}"), f"s/data/{name}": text},
    )
    assert make_plan([str(tmp_path / "s/a.yaml")]).jobs[0].setup.options == {"a": 4, "b": 1e-6}


def test_a_mistake_in_a_file_of_constants_is_shown_in_that_file(tmp_path):
    write(tmp_path, {"a.yaml": one_test("seed: $n", "vars: _v.yaml"), "_v.yaml": "m: 1\nn: -1"})
    ((problem,),) = (each.diagnostics for each in make_plan([str(tmp_path)]).invalid)
    assert (problem.path[-7:], problem.line, problem.source_line) == ("_v.yaml", 2, "n: -1")


@pytest.mark.parametrize(
    ("condition", "skipped"),
    [
        ('$device == "cuda" and $batch > 1', ["batch=2,cuda:1"]),
        ('$device == "cuda:0"', []),
        ("$device != gpu", ["batch=1,cpu", "batch=2,cpu"]),
        ("$device in [cpu, mps] and not $batch % 2", ["batch=2,cpu"]),
        ('$dtype == "half" or 1 < $batch <= 2', ["batch=2,cpu", "batch=2,cuda:1"]),
        ("$dtype != torch.double and $batch", []),
    ],
)
def test_a_condition(condition, skipped):
    keys = "matrix: {batch: [1, 2]}\nseed: $batch\ndevices: cpu, cuda:1"
    found = cases(f"{keys}\nskip:\n  reason: why\n  when: {condition}")
    assert [case.info.variant.removesuffix(",float64") for case in found if case.skip == "why"] == skipped
