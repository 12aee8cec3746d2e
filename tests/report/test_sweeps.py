import random
import re
from dataclasses import replace

import pytest

from specrunner.report.sweeps import find_sweeps
from tests.report.samples import FAIL, PASS, SKIP, matrix, printed, result, run_of, table


@pytest.mark.parametrize(
    ("fails", "sentence"),
    [
        (lambda n, mode: n > 1, "Fails only when n > 1."),
        (lambda n, mode: n < 4, "Fails only when n < 4."),
        (lambda n, mode: 4 <= n <= 6, "Fails only when n is from 4 to 6."),
        (lambda n, mode: n % 2, "Fails only when n is odd."),
        (lambda n, mode: n % 4, "Fails only when n is not a multiple of 4."),
        (lambda n, mode: n in (2, 9), "Fails only when n is 2 or 9."),
        (lambda n, mode: mode != "b", "Fails only when mode is not b."),
        (lambda n, mode: n > 9 and mode == "a", "Fails only when n > 9 and mode = a."),
        (lambda n, mode: n == 1 or mode == "a", "Passes only when mode is not a and n > 1."),
        (
            lambda n, mode: (n, mode) in ((1, "a"), (2, "b")),
            "n < 3 and mode is not c, in 2 of those 4 cases.",
        ),
        (lambda n, mode: (n + ord(mode)) % 2, "No simple rule separates the bad rows from the good."),
    ],
)
def test_the_separating_values_are_named(fails, sentence):
    [sweep] = find_sweeps(matrix(fails, n=[12, *range(1, 12)], mode="abc"))
    assert sweep.summary.endswith(sentence)


def test_device_dtype_and_ranks_are_axes():
    [sweep] = find_sweeps([result(), result(FAIL, dtype="float16"), result(dtype="float16", device="cuda")])
    assert sweep.summary.endswith("Fails only when device = cpu and dtype = float16.")
    two, four = (replace(r, case=replace(r.case, ranks=n)) for r, n in ((result(), 2), (result(FAIL), 4)))
    assert find_sweeps([two, four])[0].summary.endswith("Fails only when ranks = 4.")


def test_rows_that_did_not_run_are_no_evidence():
    rows = [result(verdict, row={"n": n}) for n, verdict in enumerate([SKIP, FAIL, PASS])]
    assert find_sweeps(rows[:2]) == []
    [sweep] = find_sweeps(rows)
    assert sweep.summary == "1 of 2 cases went wrong. Fails only when n = 1. That leaves out 1 skipped."


def test_other_checks_and_tests_are_not_mixed_in():
    rows = [result(FAIL, row={"n": 1}), result(row={"n": 2}, check="runs"), result(row={"n": 2}, test="b")]
    assert find_sweeps(rows) == []


def test_rows_may_mix_kinds_of_value_and_leave_a_variable_out():
    rows = [result(row={"p": 1}), result(row={"p": "inf"}), result(FAIL, row={"p": True}), result()]
    [sweep] = find_sweeps(rows)
    assert sweep.summary.endswith("Fails only when p = true.")
    assert sweep.grid.columns == ("1", "inf", "true", "(unset)")


def test_a_long_axis_is_folded_at_the_boundary():
    [sweep] = find_sweeps(matrix(lambda n: n > 128, n=range(1, 201)))
    assert sweep.grid.columns == ("1..128", "129..200")
    assert [cell.label for cell in sweep.grid.rows[""]] == ["ok", "FAIL"]


def holds(clause, row):
    name, claim = clause.split(" ", 1)
    value, numbers = row[name], [int(number) for number in re.findall(r"\d+", claim)]
    meanings = {
        ">": lambda: value > numbers[0],
        "<": lambda: value < numbers[0],
        "is from": lambda: numbers[0] <= value <= numbers[1],
        "is even": lambda: value % 2 == 0,
        "is odd": lambda: value % 2 == 1,
        "is a multiple": lambda: value % numbers[0] == 0,
        "is not a multiple": lambda: value % numbers[0] != 0,
        "is not": lambda: value not in numbers,
        "": lambda: value in numbers,
    }
    return next(meaning() for start, meaning in meanings.items() if claim.startswith(start))


def test_what_is_said_is_true_of_every_row_and_the_grid_counts_them_all():
    rng = random.Random(0)
    claims = 0
    for _ in range(300):
        axes = {name: rng.sample(range(20), rng.choice([2, 3, 7, 15])) for name in "ab"} | {"c": [0, 1]}
        broken = {name: rng.sample(values, rng.randint(1, len(values))) for name, values in axes.items()}
        join, noise = rng.choice([all, any]), rng.choice([0, 0.05])
        rows = [
            replace(each, verdict=FAIL)
            if join(each.case.row[name] in broken[name] for name in "ab") != (rng.random() < noise)
            else each
            for each in matrix(lambda **_: False, **axes)
            if rng.random() < 0.8
        ]
        for sweep in find_sweeps(rows):
            if sweep.grid is None:
                assert [each.result for each in sweep.bad_rows] == [
                    r for r in rows if r.verdict.status.is_bad
                ]
                continue
            cells = [cell for row in sweep.grid.rows.values() for cell in row]
            assert sum(cell.bad + cell.good for cell in cells) == len(rows)
            assert len(cells) <= 144
            if said := re.search(
                r"(Fails|Passes) only when (.*?)(, in \d+ of those (\d+) cases)?\.$", sweep.summary
            ):
                claims += 1
                meeting = [r for r in rows if all(holds(each, r.case.row) for each in said[2].split(" and "))]
                meant = [r for r in rows if r.verdict.status.is_bad == (said[1] == "Fails")]
                assert set(map(id, meant)) <= set(map(id, meeting))
                assert len(meeting) == int(said[4] or len(meant))
    assert claims > 100


def test_a_table_lists_its_bad_rows_and_draws_no_rule_from_a_handful():
    text = printed(run_of(*table(lambda age, dose: age in (21, 32, 40))))
    assert "  3 of 30 cases went wrong.\n    [age=21,dose=7,cpu,float64]  got 8, expected 7\n" in text
    assert text.count("  got ") == 3
    assert "only when" not in text
    for is_bad in (lambda age, dose: age < 24, lambda age, dose: age > 23):
        assert "only when" not in find_sweeps(table(is_bad))[0].summary


def test_a_table_gets_a_rule_that_many_rows_bear_out():
    [sweep] = find_sweeps(table(lambda age, dose: age > 39))
    assert sweep.summary == "10 of 30 cases went wrong. Fails only when age > 39."
    assert len(sweep.bad_rows) == 10


def test_a_table_that_is_wrong_throughout_is_listed_too():
    run = run_of(*table(lambda age, dose: True))
    assert "and 10 more (-v lists all)" in printed(run)
    assert printed(run, verbosity=1).count("  got ") == 30


def test_a_mixed_cell_says_what_it_counts():
    [sweep] = find_sweeps(matrix(lambda a, b, c: a and b and c, a=[0, 1], b=[0, 1], c=range(6)))
    assert "5 of 6 fail" in {cell.label for row in sweep.grid.rows.values() for cell in row}


def test_rows_with_ids_are_a_table_even_if_only_one_column_is_used():
    rows = [
        replace(r, case=replace(r.case, variant=f"P{n}"))
        for n, r in enumerate(matrix(lambda age: age == 3, age=range(9)))
    ]
    [sweep] = find_sweeps(rows)
    assert (sweep.summary, sweep.bad_rows[0].result.case.variant) == ("1 of 9 cases went wrong.", "P3")
