"""`matrix` and `cases`, and the ids that they make."""

import pytest

from tests.spec.samples import cases, message, one_test, plan_of, setups, valid_plan, variants


def labels(keys, head=""):
    return [variant.removesuffix(",cpu,float64") for variant in variants(keys, head)]


def test_a_case_is_one_test_row_device_dtype_world_size_and_check():
    found = cases("""
        cases: [{a: 1}, {a: 2}]
        matrix: {b: [x, y]}
        options: {a: $a, b: $b}
        devices: [cpu, cuda]
        dtypes: [float32, float64]
        parallel: {mode: ddp, world_size: [2, 4]}
        checks: [{expect: {min: 0}}, runs, {expect: {max: 1}}]
    """)
    assert [case.info.name for case in found] == [
        f"t[a={a},b={b},{device},{dtype},ranks={ranks}]::{check}"
        for a in "12"
        for b in "xy"
        for device in ("cpu", "cuda")
        for dtype in ("float32", "float64")
        for ranks in "24"
        for check in ("expect", "runs", "expect#2")
    ]
    assert [case.info.order for case in found] == list(range(96))
    assert found[-1].info.row == {"a": 2, "b": "y"}


def test_a_pool_has_no_ranks_in_its_id():
    assert cases("parallel: {mode: pool}")[0].info.name == "t[cpu,float64]::same_as_single"


@pytest.mark.parametrize(
    ("axis", "values"),
    [
        ("{from: 1, to: 3}", [1, 2, 3]),
        ("{from: 0, to: 5, step: 2}", [0, 2, 4]),
        ("{from: 2, to: 0, step: -1}", [2, 1, 0]),
        ("{from: 0.1, to: 0.3, step: 0.1}", [0.1, 0.2, 0.3]),
        ("{from: $n, to: $n}", [3]),
        ("1, 2", [1, 2]),
        ("(1, 2)", [(1, 2)]),
        ("$list", [5, 6]),
        ("[[1, 2], null, no, '1', 1]", [[1, 2], None, False, "1", 1]),
    ],
)
def test_the_values_of_an_axis(axis, values):
    found = setups(f"matrix:\n  v: {axis}\noptions: {{v: $v}}", "vars: {n: 3, list: [5, 6]}")
    assert [each.options["v"] for each in found] == values


def test_how_ids_spell_values():
    axis = f"[1e-3, [2, 3], no, null, '1', {{shape: 2}}, {'a' * 50}]"
    expected = ["v=1e-3", "v=[2,3]", "v=false", "v=null", 'v="1"', "v=#6", "v=#7"]
    assert labels(f"matrix: {{v: {axis}}}\noptions: {{v: $v}}") == expected


def test_a_row_with_long_values_is_spelt_by_its_id_or_number():
    rows = "[{v: 1}, {v: {shape: 2}}, {v: {shape: 3}, id: wide}]"
    assert labels(f"cases: {rows}\noptions: {{v: $v}}") == ["v=1", "#2", "wide"]


def test_an_axis_that_uses_another_is_not_spelt_with_the_last_rows_value():
    keys = "matrix: {n: [1, 2], m: [2 * $n, 3 * $n]}\nseed: $m"
    assert labels(keys)[:2] == ["n=1,m=2 * $n", "n=1,m=3 * $n"]
    assert [each.seed for each in setups(keys)] == [2, 3, 4, 6]


def test_device_dtype_and_seed_set_their_keys():
    keys = "devices: [mps]\nseed: 9\ncases: [{device: GPU, seed: 2}, {dtype: half}]"
    assert [(each.device, each.dtype, each.seed) for each in setups(keys)] == [
        ("cuda", "float64", 2),
        ("mps", "float16", 9),
    ]
    assert variants("matrix: {dtype: [float, double]}") == ["cpu,float32", "cpu,float64"]


def test_a_row_may_skip_or_be_a_known_failure():
    found = cases(
        "skip: all\ncases: [{id: a}, {id: b, skip: false, known_failure: {reason: bug, when: true}}]"
    )
    assert [(case.skip, case.known_failure) for case in found] == [("all", None), (None, "bug")]


def test_exclude():
    keys = "matrix: {a: [1, 2], b: [true, 1], exclude: [{a: 1, b: 1}, {a: 2, dtype: half}]}"
    assert variants(f"{keys}\noptions: {{a: $a, b: $b}}\ndtypes: [float16, float32]") == [
        "a=1,b=true,cpu,float16",
        "a=1,b=true,cpu,float32",
        "a=2,b=true,cpu,float32",
        "a=2,b=1,cpu,float32",
    ]


def test_exclude_alone_thins_devices_and_dtypes():
    keys = "devices: cpu, cuda\ndtypes: half, float\nmatrix: {exclude: {device: cpu, dtype: half}}"
    assert variants(keys) == ["cpu,float32", "cuda,float16", "cuda,float32"]


def test_excluding_everything_is_refused():
    assert "leaves no row" in message(one_test("matrix: {seed: [1], exclude: [{seed: 1}]}"))


def test_a_sample_follows_the_tests_seed_and_not_the_runs():
    keys = "matrix: {n: {from: 1, to: 100}, sample: 4}\noptions: {n: $n}"
    picked = labels(keys)
    assert len(picked) == 4
    assert labels(f"{keys}\nseed: 1") != picked
    assert [case.info.variant for case in plan_of(one_test(keys), seed=5).cases()] == variants(keys)


def test_a_sample_is_taken_from_what_exclude_leaves():
    keys = "matrix: {a: [1, 2], b: {from: 1, to: 3}, exclude: [{a: 1}], sample: 3}\nseed: $a + $b"
    assert labels(keys.replace("seed:", "repeat:")) == ["a=2,b=1", "a=2,b=2", "a=2,b=3"]


def test_a_case_knows_the_lines_of_its_test():
    plan = valid_plan("tests:\n  - name: a\n    op: |\n      abs\n\n  # b\n  - {name: b,\n     op: abs}\n")
    assert [(case.info.line, case.info.last_line >= case.info.line + 1) for case in plan.cases()] == [
        (2, True),
        (7, True),
    ]
