"""One project is recorded, edited and damaged, run, updated, and run again."""

import dataclasses
import json
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from string import Template
from types import SimpleNamespace

import pytest
import safetensors
import safetensors.torch
import torch

from specrunner.core.cases import CaseInfo
from specrunner.core.checks import SNAPSHOT_FOLDER
from specrunner.runtime import snapshots as snapshot_files
from specrunner.runtime.errors import BuildError
from specrunner.runtime.snapshots import changed, fingerprints
from tests.checks.test_data_files import Trap
from tests.support import run_specs, write

pytestmark = pytest.mark.slow

FORMAT_1 = Path(__file__).parent / "samples" / "snapshots_format_1"
DAMAGE = ("truncated", "empty", "pickle", "foreign", "swapped", "incomplete", "newer", "pointer")
SPEC = Template(f"""
    defaults:
      inputs: {{x: {{shape: [2, 3]}}}}
      checks: [snapshot]
    tests:
      - {{name: same, op: torch.sin, repeat: 2, dtypes: [bfloat16, float64]}}
      - {{name: Same, op: torch.cos}}
      - {{name: "../same", op: torch.tan}}
      - name: nested
        op: >-
          {{"a": [x.t(), None, x[0], x[:0], x.to_sparse()],
          "b": (x > 0, torch.fft.fft(x), "word", 3, torch.Generator())}}
      - {{name: roundoff, op: x + $edited * 1e-12}}
      - {{name: op, op: x + $edited}}
      - {{name: known, op: x + $edited, known_failure: $known}}
      - {{name: dtype, op: x.to(torch.$dtype)}}
      - {{name: structure, op: "[x, x][:1 + $edited]"}}
      - {{name: input, op: torch.sin, inputs: {{x: {{shape: [2, 3], mean: $edited}}}}}}
      - {{name: seed, op: torch.sin, seed: $edited}}
      - {{name: option, op: F.softmax, options: {{dim: $edited}}}}
      - {{name: set weights, op: {{nn.Linear: [3, 1]}}, weights: {{bias: $edited}}}}
      - {{name: own weights, op: {{nn.PReLU: {{init: $edited}}}}, inputs: {{x: {{values: [-1]}}}}}}
      - {{name: gradient, op: x + $edited * (x - x.detach()), checks: [{{snapshot: {{gradients: true}}}}]}}
      - {{name: more gradients, op: torch.sin, checks: [{{snapshot: {{gradients: $known}}}}]}}
      - {{name: turns NaN, op: (x.abs() - 9 * $edited).sqrt()}}
      - {{name: written NaN, op: torch.neg, inputs: {{x: {{values: [nan, 1]}}}}}}
      - {{name: no number, op: "x[:0]"}}
      - {{name: not run, op: torch.sin, skip: $known}}
      - {{name: damaged, op: x * len($$how), matrix: {{how: {list(DAMAGE)}}}}}
    """)


def file_of(folder, result):
    return snapshot_files.path_of(str(folder), result.case, 0)


def files_in(folder):
    return {path: path.read_bytes() for path in (folder / SNAPSHOT_FOLDER).iterdir()}


def with_header(path, **changes):
    with safetensors.safe_open(path, "pt") as file:
        header = json.loads(file.metadata()["specrunner"]) | changes
    return safetensors.torch.save(safetensors.torch.load_file(path), {"specrunner": json.dumps(header)})


def damage(folder, recorded):
    paths = {result.case.row["how"]: file_of(folder, result) for result in recorded.results("damaged")}
    contents = {
        "truncated": paths["truncated"].read_bytes()[:-5],
        "empty": b"",
        "pickle": pickle.dumps(Trap(folder / "sprung")),
        "foreign": safetensors.torch.save({"output": torch.ones(2, 3)}),
        "swapped": paths["foreign"].read_bytes(),
        "incomplete": with_header(paths["incomplete"], inputs={"x": 1}),
        "newer": with_header(paths["newer"], format=2),
        "pointer": b"version https://git-lfs.github.com/spec/v1\n",
    }
    for how, content in contents.items():
        paths[how].write_bytes(content)


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    root = tmp_path_factory.mktemp("snapshots")
    folder = write(root / "specs", {"a.yaml": SPEC.substitute(edited=0, known="false", dtype="float64")})
    recorded = run_specs(root, "specs", "--update-snapshots")
    write(folder, {"a.yaml": SPEC.substitute(edited=1, known="true", dtype="float32")})
    damage(folder, recorded)
    before = files_in(folder)
    # From another folder and with another seed, neither of which may matter.
    edited = run_specs(folder, "a.yaml", "--seed", "7")
    assert files_in(folder) == before
    updated = run_specs(root, "specs", "--update-snapshots")
    after = files_in(folder)
    return SimpleNamespace(**locals(), settled=run_specs(root, "specs"))


def said(verdict):
    return "\n".join((verdict.headline, *verdict.details, *verdict.notes))


def damaged(outcome, how):
    return next(result for result in outcome.results("damaged") if result.case.row["how"] == how)


def test_each_case_and_draw_gets_a_file_of_its_own(story):
    stored = [result for result in story.recorded.run.results if result.verdict.status == "passed"]
    assert len(stored) == len(story.recorded.run.results) - 1
    assert all("Recorded a new snapshot." in result.verdict.notes for result in stored)
    assert len({path.name.casefold() for path in story.before}) == len(stored) + 2


@pytest.mark.parametrize(
    ("test", "status", "words"),
    [
        ("same", "passed", ""),
        ("Same", "passed", ""),
        ("../same", "passed", ""),
        ("nested", "passed", "is a Generator, which a snapshot cannot hold"),
        ("roundoff", "passed", ""),
        ("written NaN", "passed", ""),
        ("op", "failed", "The inputs are as recorded, so the op has changed"),
        ("dtype", "failed", "is float32, but the snapshot is float64"),
        ("structure", "failed", "`output[1]` is new"),
        ("own weights", "failed", "starts with other weights: `weight`"),
        ("gradient", "failed", "The gradient for `x` differs from the snapshot"),
        ("turns NaN", "failed", "is nan"),
        ("input", "error", "The input has changed since the snapshot was recorded: `x`"),
        ("seed", "error", "The input has changed"),
        ("option", "error", "recorded: `dim`"),
        ("set weights", "error", "recorded: `bias`"),
        ("more gradients", "error", "recorded without gradients"),
        ("no number", "error", "No snapshot is recorded"),
    ],
)
def test_an_edit_is_told_for_what_it_is(story, test, status, words):
    for result in story.edited.results(test):
        assert result.verdict.status == status, said(result.verdict)
        assert words in said(result.verdict)


@pytest.mark.parametrize(
    ("how", "words", "replaced"),
    [
        ("truncated", "is damaged", True),
        ("empty", "is damaged", True),
        ("pickle", "no safetensors file", True),
        ("foreign", "not written by specrunner", True),
        ("swapped", "recorded for another case", True),
        ("incomplete", "is damaged", True),
        ("newer", "has format 2", False),
        ("pointer", "git lfs pull", False),
    ],
)
def test_a_bad_file_is_an_error_and_is_replaced_only_if_nothing_is_lost(story, how, words, replaced):
    result = damaged(story.edited, how)
    assert (result.verdict.status, result.verdict.kind) == ("error", "SpecError")
    assert words in result.verdict.headline
    path = file_of(story.folder, result)
    assert (story.before[path] != story.after[path]) is replaced
    assert (damaged(story.settled, how).verdict.status == "passed") is replaced
    assert not (story.folder / "sprung").exists()


def test_an_update_says_what_changed(story):
    assert "Updated the snapshot. `output` differs from the snapshot in all 6 entries" in story.updated.output
    assert "Updated the snapshot. The input has changed" in story.updated.output
    for test in ("op", "dtype", "structure", "input", "gradient", "more gradients"):
        assert story.settled.verdict(test).status == "passed"


@pytest.mark.parametrize(
    ("test", "status"),
    [("roundoff", "passed"), ("not run", "skipped"), ("known", "skipped"), ("turns NaN", "failed")],
)
def test_an_update_leaves_alone(story, test, status):
    result = story.updated.result(test)
    assert result.verdict.status == status
    assert story.before[file_of(story.folder, result)] == story.after[file_of(story.folder, result)]
    assert story.before.keys() == story.after.keys()


def test_files_of_format_1_still_open(tmp_path):
    shutil.copytree(FORMAT_1, tmp_path, dirs_exist_ok=True)
    assert run_specs(tmp_path, "stored.yaml").code == 0
    (path,) = files_in(tmp_path)
    snapshot = snapshot_files.read(path, "stored.yaml::every kind of result[cpu,float64]::snapshot")
    assert snapshot.results["output[0]"].tolist() == [1, 4, 9]
    assert changed(fingerprints({"x": torch.tensor([1.0, 2.0, 3.0]).double()}), snapshot.inputs) == []


def test_names_that_a_file_system_would_confuse_stay_apart():
    base = CaseInfo(0, "a.yaml", 1, 1, "café", "cpu,float64", "snapshot", "cpu", "float64")
    tests = ("Café", "cafe\u0301", "café.", "café/", "CON", "日本", "中国", "x" * 999, "x" * 998, "\udc80")
    cases = [
        base,
        *(dataclasses.replace(base, test=test) for test in tests),
        *(dataclasses.replace(base, path=path) for path in ("A.yaml", "a.yml")),
        dataclasses.replace(base, check="snapshot#2"),
    ]
    paths = [snapshot_files.path_of("specs", case, draw) for case in cases for draw in (0, 1)]
    assert len({path.name.lower() for path in paths}) == len(paths)
    assert {path.parent for path in paths} == {Path("specs", SNAPSHOT_FOLDER)}
    assert all(path.name.isascii() and len(path.name) < 130 for path in paths)


def filled(number):
    return snapshot_files.Snapshot("case", {"output": torch.full((50_000,), number)}, False, {}, {})


def test_a_reader_never_sees_half_a_file(tmp_path):
    path = tmp_path / "one.safetensors"

    def write_and_read(number):
        snapshot_files.write(path, filled(number))
        return len(snapshot_files.read(path, "case").results["output"].unique())

    with ThreadPoolExecutor(4) as threads:
        assert set(threads.map(write_and_read, range(40))) == {1}
    assert list(tmp_path.iterdir()) == [path]


def test_a_failed_write_is_explained_and_leaves_no_draft(tmp_path):
    (tmp_path / "taken").mkdir()
    with pytest.raises(BuildError, match="cannot be written"):
        snapshot_files.write(tmp_path / "taken", filled(1))
    assert [path.name for path in tmp_path.iterdir()] == ["taken"]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_fingerprint_ignores_roundoff_and_nothing_larger(dtype):
    x = torch.randn(1000, dtype=dtype, generator=torch.Generator().manual_seed(0))
    recorded = json.loads(json.dumps(fingerprints({"x": x}), allow_nan=False))
    assert changed(fingerprints({"x": x.nextafter(x + 1)}), recorded) == []
    for other in (x.flip(0), -x, x.view(10, 100), x.index_fill(0, torch.tensor(500), 0.0)):
        assert changed(fingerprints({"x": other}), recorded) == ["x"]
