"""Which files and cases a run takes."""

import pytest

from specrunner.core.cases import Selection
from specrunner.core.diagnostics import UsageError
from specrunner.plan import make_plan
from tests.spec.samples import ACCEPTANCE, EXAMPLES
from tests.support import write

SPEC = """
defaults: {op: abs}
tests:
  - {name: "odd::name[1]", tags: slow, devices: [cpu, "cuda:1"], checks: [runs, gradcheck]}
  - {name: Other}
"""
ODD = "specs/a.yaml::odd::name[1]"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path, {"specs/a.yaml": SPEC}))


def ids(*targets, **selection):
    return [case.info.id for case in make_plan(targets, Selection(**selection)).cases()]


def test_a_folder_stands_for_its_specs_less_the_hidden(tmp_path):
    names = ["b.yml", "sub/é c.YAML", "_x.yaml", ".x.yaml", "_off/x.yaml", ".git/x.yaml", "x.json"]
    write(tmp_path / "specs", dict.fromkeys(names, SPEC))
    (tmp_path / "specs/sub/loop").symlink_to(tmp_path / "specs")
    assert list(make_plan(["specs", "./specs/b.yml"]).sources) == [
        "specs/a.yaml",
        "specs/b.yml",
        "specs/sub/é c.YAML",
    ]
    assert list(make_plan(["specs/_off", "specs/_x.yaml"]).sources) == ["specs/_off/x.yaml", "specs/_x.yaml"]


def test_each_id_names_just_its_case(tmp_path):
    every = ids(str(tmp_path / "specs"))
    assert every[0] == f"{ODD}[cpu,float64]::runs"
    assert [ids(each) for each in every] == [[each] for each in every]


def test_the_beginning_of_an_id_names_several():
    assert [len(ids(each)) for each in (ODD, f"{ODD}[cpu,float64]", f"{ODD}::runs")] == [4, 2, 2]


def test_selection():
    assert ids("specs", keywords=("oTHER",)) == ["specs/a.yaml::Other[cpu,float64]::gradcheck"]
    assert len(ids("specs", tags=("slow",))) == 4
    assert ids("specs", devices=("GPU",), keywords=("runs",)) == [f"{ODD}[cuda:1,float64]::runs"]


def test_an_invalid_file_leaves_the_others(tmp_path):
    write(tmp_path, {"specs/0.yaml": "tests: ["})
    plan = make_plan(["specs"])
    assert ([each.path for each in plan.invalid], len(list(plan.cases()))) == (["specs/0.yaml"], 5)


@pytest.mark.parametrize(
    ("target", "advice"),
    [
        ("spec", "Did you mean `specs`"),
        ("specs/a.yml", "Did you mean `specs/a.yaml`"),
        ("specs/a.yaml::Othr", "Did you mean `specs/a.yaml::Other`"),
        ("specs::Other", "starts with a file"),
    ],
)
def test_a_target_that_names_nothing(target, advice):
    with pytest.raises(UsageError, match=advice):
        make_plan([target])


@pytest.mark.parametrize("path", [*EXAMPLES, *ACCEPTANCE], ids=lambda path: path.name)
def test_real_specs_are_valid(path):
    assert make_plan([str(path)]).invalid == ()
