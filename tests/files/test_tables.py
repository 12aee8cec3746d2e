"""`cases` from a table: what each cell means, and where a bad one is. Nothing here imports torch."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from specrunner.core import tables
from specrunner.plan import make_plan
from specrunner.plan.dependencies import files_by_spec
from tests.spec.samples import one_test
from tests.support import environment

SAMPLES = Path(__file__).with_name("samples")
FROM_LIBREOFFICE = sorted(SAMPLES.glob("libreoffice.*"))


def planned(folder, table, keys="cases: t.csv\noptions: {value: $x}", head=""):
    if table is not None:
        (folder / "t.csv").write_bytes(table.encode() if isinstance(table, str) else table)
    (folder / "spec.yaml").write_text(one_test(keys, head))
    return make_plan([str(folder / "spec.yaml")])


def outcomes(plan):
    """For each row, the values of its options, or why it is an error."""
    assert not plan.invalid
    return [
        job.cases[0].problem.message if job.cases[0].problem else list(job.setup.options.values())
        for job in plan.jobs
    ]


def labels(plan):
    return [case.info.variant.removesuffix(",cpu,float64") for case in plan.cases()]


@pytest.mark.parametrize(
    ("table", "values"),
    [
        ("x,y\n1,a\n-2.5,b\n1.5E-03,c\n1.250,d\n", [1, -2.5, 0.0015, 1.25]),
        ("x;y\n0,5;a\n1,250;b\n1.200,5;c\n−3;d\n", [0.5, 1.25, 1200.5, -3]),
        ("x;y\n1,250;0,5\n", [1.25]),
        ("x\n0,5\n1,25\n", [0.5, 1.25]),
        ('x,y\n"0,5",a\n', [0.5]),
        ("x\ty\n1,200.5\ta\n1,200,000\tb\n1 200\tc\n", [1200.5, 1200000, 1200]),
        ("x,y\n－０．５,a\n１２,b\n10²,c\n", [-0.5, 12, "10²"]),
        ("x;y\n12,5 %;a\n7%;b\n", [0.125, 0.07]),
        ("x,y\nTRUE,a\nno,b\n$y,c\n$$,d\n2024-01-05T10:00,e\n", [True, "no", "$y", "$$", "2024-01-05T10:00"]),
        ("\ufeffsep=;\r\nA title, with a comma;\r\n;\r\nX;y\r\n\r\n1;2\r\n;\r\n", [1]),
        ("x,y\n1,2,\n3,4,\n", [1, 3]),
        ("y\tx\n2\tgeprüft\n".encode("utf-16"), ["geprüft"]),
        ("y;x\n2;geprüft\n".encode("cp1252"), ["geprüft"]),
        ("x,y,y,,Device\n1,,#N/A,,scanner\n", [1]),
    ],
)
def test_cells_are_read_as_their_author_meant(tmp_path, table, values):
    found = [each for (each,) in outcomes(planned(tmp_path, table))]
    assert [(type(each), each) for each in found] == [(type(each), each) for each in values]


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ('y,x\n0.5,"1,200"\n', "cell B2 (`x`) holds `1,200`, which could be 1200 or 1.2"),
        ("y;x\n0,5;1.200\n", "cell B2 (`x`) holds `1.200`, which could be 1200 or 1.2"),
        ("y;x\n1;1,200\n", "could be 1200 or 1.2"),
        ("y,x\n1,\n", "cell B2 (`x`) has no value"),
        ("y,x\n1\n", "cell B2 (`x`) has no value"),
        ("y,x\n1,#N/A\n", "holds `#N/A`"),
        ("y,x\n1,01/02/2024\n", "not one plain number"),
        ("y,x\n1,1e999\n", "too large"),
        ("y,x\n1,1,200\n", "row 2 has more cells than the header"),
        ("y,x\nTotal,3\n", "row 2 is a total"),
        ("x,X \n1,2\n", "the headers in A1 (`x`) and B1 (`X`) are both `x`"),
        ('y,x\n1,"2\n3,4\n', "Check its quotes"),
        ("y,x\n", "no rows under a header"),
        ("", "no rows under a header"),
        (None, "There is no file `t.csv`"),
        ("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"PK\x03\x04\x14\x00\x00\x00", "is not text"),
    ],
)
def test_what_is_ambiguous_is_an_error_with_its_place(tmp_path, table, words):
    (message,) = outcomes(planned(tmp_path, table))
    assert words in message


@pytest.mark.parametrize("file", FROM_LIBREOFFICE, ids=lambda file: file.suffix)
def test_files_saved_by_libreoffice(tmp_path, file):
    keys = f"cases: {{file: {file}, id: patient}}\noptions: "
    plan = planned(tmp_path, None, keys + "{a: $age, b: $dose_mg, c: $share, d: $expected_score}")
    assert labels(plan) == ["P01", "P02", "P03"]
    assert outcomes(plan) == [[32, 0.5, 0.125, 0.3775], [47, 1.25, 0.5, 0.7006], [60, 0, 1, 0.6225]]
    good, first, second = outcomes(planned(tmp_path, None, keys + "{a: $broken}"))
    assert good == [2]
    assert "cell G5 (`Broken`)" in first
    assert "cell G7 (`Broken`)" in second
    assert ("sheet `Scores`" in first) == (file.suffix != ".csv")


def test_a_sheet_must_exist_and_be_the_only_one_that_fits(tmp_path):
    book = SAMPLES / "libreoffice.xlsx"
    assert len(planned(tmp_path, None, f"cases: {{file: {book}, sheet: scores}}").jobs) == 3
    assert "Choose one with `sheet`" in outcomes(planned(tmp_path, None, f"cases: {book}"))[0]
    (message,) = outcomes(planned(tmp_path, None, f"cases: {{file: {book}, sheet: Other}}"))
    assert "It has `Read me`, `Scores`" in message


def test_a_damaged_or_vast_workbook_is_an_error(tmp_path):
    book = SAMPLES / "libreoffice.xlsx"
    (tmp_path / "half.xlsx").write_bytes(book.read_bytes()[:3000])
    assert "is damaged" in outcomes(planned(tmp_path, None, "cases: half.xlsx"))[0]
    with zipfile.ZipFile(book) as source, zipfile.ZipFile(tmp_path / "vast.xlsx", "w") as vast:
        for name in source.namelist():
            vast.writestr(
                name, source.read(name).replace(b"I7", b"XFD1048576").replace(b'r="7"', b'r="1048576"')
            )
    assert "over the limit" in outcomes(planned(tmp_path, None, "cases: vast.xlsx"))[0]


def test_a_table_has_a_limit_on_cells(tmp_path):
    (message,) = outcomes(planned(tmp_path, "x,y\n" + "1,2\n" * (tables.MOST_CELLS // 2)))
    assert "over the limit of 2 million cells" in message


def test_a_bad_row_keeps_its_cases_and_leaves_the_others_alone(tmp_path):
    keys = "cases: t.csv\ntags: [mine]\ninputs: {x: {values: $x}}\nchecks: [runs, expect: {equals: $y}]"
    cases = list(planned(tmp_path, "ID,x,y\na,1,2\nb,1,\nb,0.5 mg,2\n", keys).cases())
    assert [(case.info.variant.partition(",")[0], case.info.check, bool(case.problem)) for case in cases] == [
        (label, check, label != "a") for label in ("a", "b row 3", "b row 4") for check in ("runs", "expect")
    ]
    assert {case.info.tags for case in cases} == {("mine",)}
    assert "cell B4 (`x`): `values` holds only numbers" in cases[-1].problem.message


def test_a_bad_cell_in_a_column_that_sets_a_key_is_no_lost_row(tmp_path):
    plan = planned(tmp_path, "x,seed,dtype\n1,3,half\n1,,half\n1,3,\n1,3,halve\n")
    assert [bool(case.problem) for case in plan.cases()] == [False, True, True, True]
    assert (plan.jobs[0].setup.seed, plan.jobs[0].setup.dtype) == (3, "float16")


def test_a_cell_is_quoted_as_it_is_written(tmp_path):
    (message,) = outcomes(planned(tmp_path, "x,y\n$1.50,a\n", "cases: t.csv\noptions: {a: {values: [$x]}}"))
    assert "cell A2 (`x`)" in message
    assert "`$1.50`" in message


def test_a_misspelt_variable_is_told_its_column(tmp_path):
    (invalid,) = planned(tmp_path, "Dose (mg)\n1\n2\n", "cases: t.csv\noptions: {value: $dosemg}").invalid
    assert [each.message for each in invalid.diagnostics] == [
        "`$dosemg` is not defined, and is no column of `t.csv`. Did you mean `$dose_mg`?"
    ]


@pytest.mark.parametrize(("use", "head"), [("$file", ""), ("$other", "vars: {other: $file}")])
def test_a_test_that_uses_the_variable_file_has_a_row_and_no_table(tmp_path, use, head):
    plan = planned(tmp_path, "x\n1\n", f"cases: {{file: t.csv}}\noptions: {{value: {use}}}", head)
    assert outcomes(plan) == [["t.csv"]]


def test_rows_meet_the_matrix(tmp_path):
    keys = "cases: t.csv\nmatrix: {n: [1, 2], exclude: [{x: 5, n: 1}]}\noptions: {value: $x * $n}"
    plan = planned(tmp_path, "x\n3\n5\n", keys)
    assert labels(plan) == ["row 2,n=1", "row 2,n=2", "row 3,n=2"]
    assert outcomes(plan) == [[3], [6], [10]]


def test_shards_and_watchers_know_the_table(tmp_path):
    plans = []
    for value in (1, 2):
        (tmp_path / "my scores.csv").write_text(f"x\n{value}{'0' * value}\n")
        plans.append(planned(tmp_path, None, "cases: my scores.csv\noptions: {value: $x}"))
    assert plans[0].included != plans[1].included
    (files,) = files_by_spec(plans[0].jobs, plans[0].sources).values()
    assert tmp_path / "my scores.csv" in files


def test_files_as_the_values_of_a_variable(tmp_path):
    names = ["a$b.png", f"{'long ' * 10}.png"]
    for name in (*names, ".hidden.png", "other.txt"):
        (tmp_path / name).touch()
    keys = "matrix:\n  x: {files: PATTERN}\noptions: {value: $x}"
    plan = planned(tmp_path, None, keys.replace("PATTERN", "'*.png'"))
    assert outcomes(plan) == [[name] for name in names]
    assert labels(plan) == [f"x={name}" for name in names]
    assert "No file matches" in outcomes(planned(tmp_path, None, keys.replace("PATTERN", "no/*.png")))[0]
    assert outcomes(planned(tmp_path, None, keys.replace("PATTERN", "3").replace("$x", "$x.files"))) == [[3]]


def test_planning_a_workbook_imports_neither_torch_nor_numpy(tmp_path):
    planned(tmp_path, None, f"cases: {SAMPLES / 'libreoffice.ods'}\noptions: {{value: $age}}")
    code = (
        "import sys; from specrunner.plan import make_plan; "
        "print(len(make_plan(['spec.yaml']).jobs), {'torch', 'numpy'} & sys.modules.keys())"
    )
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, env=environment(), capture_output=True, text=True
    )
    assert done.stdout == "3 set()\n", done.stderr
