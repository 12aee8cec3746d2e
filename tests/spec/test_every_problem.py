"""One run shows all the problems of a file, and no problem that only follows from another."""

import pytest

from tests.spec.samples import cases, diagnostics, one_test


def assert_problems_where_marked(spec):
    marked = [number for number, line in enumerate(spec.split("\n"), 1) for _ in range(line.count("#!"))]
    assert [each.line for each in diagnostics(spec)] == marked


def test_problems_of_every_kind_in_the_order_of_the_file():
    assert_problems_where_marked("""
        titel: a  #!
        defaults:
          dtype: flaot32  #!
        tests:
          - name: a
            op: x ^ 2  #!
            dtype: float32
            tolerence: {atol: 1}  #!
            inputs:
              x: {shape: [-1, a], fill: unifrom}  #! #! #!
              y: {shape: (3, 4)}  #!
              z: {shape: [3], low: 1}  #!
            checks: [gradchek, {expect: {}}]  #! #!
          - name: a  #!
            op: torch.sin
            dtype: float32
            seed: 1
            seed: 2  #!
          - name: only an unused variable
            op: torch.sin
            dtype: float32
            matrix: {n: [1, 2]}  #!
    """)


def test_reading_goes_on_after_tests_that_are_not_yaml():
    assert_problems_where_marked("""
        tests:
          - name: a
            op: torch.sin
            requires: {torch: >=2.12}  #!
            inputs: &lost {x: 1}
          - {name: b, op: torch.sin, sed: 1, inputs: *lost}  #!
          - name: c
            inputs: {x: {shape: [3]}  #!
            op: torch.sin
          - name: d
            op: torch.sin
            description: note: new  #!
          - {name: e, op: torch.sin, seed: -1}  #!
    """)


@pytest.mark.parametrize("rows", ["matrix: {n: []}", "matrix: {n: {from: 1}}", "cases: [3]", "cases:"])
def test_a_test_is_read_even_if_its_rows_cannot_be(rows):
    assert_problems_where_marked(one_test(f"{rows}  #!\nseed: $n\ntimeout: soon  #!"))


def test_variables_of_a_missing_file_are_not_called_undefined():
    assert_problems_where_marked(one_test("seed: $n\nrepeat: 0  #!", "vars: missing.yaml  #!"))


def test_a_missing_anchor_hides_nothing():
    assert_problems_where_marked(one_test("options: *a  #!\n<<: *b  #!\nrepeat: 0  #!"))


def test_a_mistake_is_reported_once_for_all_rows_and_tests():
    assert_problems_where_marked("""
        defaults:
          op: torch.sin
          timeout: soon  #!
          matrix: {n: [1, 2, 3]}
          seed: $n
        tests: [{name: a}, {name: b, dtypes: [float32, float64]}]
    """)


def test_a_variable_under_a_misspelt_key_is_not_called_unused():
    assert_problems_where_marked(one_test("matrix: {n: [1, 2]}\noptoins: {dim: $n}  #!"))


def test_a_case_names_all_that_is_idle_in_it():
    (case,) = cases("matrix: {n: [1]}\ngiven: {y: 1}\nsettings: {autocast: true}")
    assert all(name in case.problem.message for name in ("`autocast`", "`y`", "`n`"))
