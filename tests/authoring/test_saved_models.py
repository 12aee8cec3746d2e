"""`new`, `explain` and `export` on saved models, tables, images and sound."""

from __future__ import annotations

import shutil
import wave
from contextlib import chdir
from pathlib import Path

import pytest
import torch
import yaml
from PIL import Image
from torch import nn

from specrunner import Status, UsageError, load
from specrunner.authoring.explain import explanations
from specrunner.authoring.new import BLANK, Request
from specrunner.authoring.project import HUNT_LINE, create
from specrunner.execute.worker_calls import worker_caller
from tests.authoring.test_export import function_of, run_script
from tests.support import Outcome, cli, run_specs, write

pytestmark = pytest.mark.slow


class Tokens(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(7, 3)

    def forward(self, input_ids: torch.Tensor, *, attention_mask: torch.Tensor) -> torch.Tensor:
        return self.embed(input_ids) * attention_mask[..., None]


class Pair(nn.Module):
    def forward(self, first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
        return first.sin() + second


class Refuses(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        assert x.shape[0] < 0, "never"
        return x


WRITTEN = {
    "digits.pt2": "input: {shape: [1, 1, 28, 28]}",
    "tokens.pt2": "attention_mask: {shape: [2, 8], fill: ones, dtype: int64}",
    "it's #1: traced.pt": "input: {shape: [2, 1, 28, 28]}",
    "pair.pt": "second: {shape: [3, 4]}",
    "pickled.pt": 'op: {file: "../pickled.pt", trusted: true}',
}
SPEC = """
    tests:
      - name: failed class by specrunner
        op: {file: digits.pt2}
        inputs: {image: {file: grey.png, resize: 28, channels: 1, normalize: {mean: 0.5, std: 0.5}}}
        checks: {expect: {class: 1}}
      - name: passed export by specrunner
        op: {file: pickled.pt, trusted: true}
        inputs: {image: {file: grey.png, resize: 28, channels: 1}}
        checks: {matches: {op: {file: digits.pt2}, compare: class}}
      - name: passed image
        op: torch.mean
        inputs: {image: {file: grey.png, resize: [3, 5]}}
        checks: {expect: {equals: 0.2, tolerance: {atol: 1e-6}}}
      - name: failed sound
        op: torch.sum
        inputs: {x: {file: silence.wav}}
        checks: {expect: {equals: 1}}
      - name: passed row by specrunner
        op: torch.sqrt
        cases: {file: roots.csv}
        inputs: {x: {values: $number}}
        checks: {expect: {equals: $root, decimals: 2}}
      - name: failed columns by specrunner
        op: torch.neg
        inputs: {x: {file: roots.csv, columns: [Number, Root]}}
        checks:
          - expect: output > 0
      - name: passed here
        op: len(path)
        inputs: {path: $here/roots.csv}
        checks: {expect: {min: 11}}
"""
TESTS = [test["name"] for test in yaml.safe_load(SPEC)["tests"]]


@pytest.fixture(scope="module")
def folder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = write(tmp_path_factory.mktemp("saved"), {"a.yaml": SPEC, "roots.csv": "Number,Root\n2,1.41\n"})
    digits = nn.Sequential(nn.Conv2d(1, 2, 4, stride=4), nn.Flatten(), nn.Linear(98, 3)).eval()
    digits[2].bias.data = torch.tensor([100.0, 0, 0])
    image, ids = torch.rand(1, 1, 28, 28), torch.ones(3, 5, dtype=torch.int64)
    torch.export.save(torch.export.export(digits, (image,)), folder / "digits.pt2")
    free = dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC)
    tokens = torch.export.export(Tokens(), (ids,), {"attention_mask": ids + 0}, dynamic_shapes=(free, free))
    torch.export.save(tokens, folder / "tokens.pt2")
    torch.jit.trace(digits, image).save(folder / "it's #1: traced.pt")
    torch.jit.script(Pair()).save(folder / "pair.pt")
    torch.jit.script(Refuses()).save(folder / "refuses.pt")
    torch.save(digits, folder / "pickled.pt")
    torch.save(digits.state_dict(), folder / "weights.pt")
    Image.new("RGB", (8, 6), (51, 51, 51)).save(folder / "grey.png")
    with wave.open(str(folder / "silence.wav"), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(20))
    return folder


@pytest.fixture(scope="module")
def problems(folder: Path) -> dict[str, str]:
    """Writes the specs, and returns the error for each file that is refused."""
    found = {}
    with worker_caller() as runner, chdir(folder):
        for name in (*WRITTEN, "refuses.pt", "./pickled.pt", "weights.pt", "absent.onnx"):
            try:
                request = Request.of(name, None, trusted=name == "pickled.pt")
                draft = runner.run(request.worker_call({}, call_seconds=120))
                create(request.output, request.text(draft).replace(HUNT_LINE, "hunt: {trials: 3}"))
            except UsageError as error:
                found[name] = str(error)
    return found


@pytest.fixture(scope="module")
def outcome(folder: Path, problems: object) -> Outcome:
    return run_specs(folder, "specs")


@pytest.mark.parametrize("name", WRITTEN)
def test_new_writes_a_spec_that_passes(folder: Path, outcome: Outcome, name: str) -> None:
    results = outcome.results(f"{name} gives finite results")
    text = (folder / results[0].case.path).read_text()
    assert {each.case.check: each.verdict.status for each in results} == dict.fromkeys(
        ("runs", "expect"), Status.PASSED
    ), outcome.output
    assert WRITTEN[name] in text


def test_a_model_that_takes_nothing_is_left_to_fill_in(folder: Path, outcome: Outcome) -> None:
    assert [file.path for file in outcome.run.invalid] == ["specs/refuses_pt.yaml"]
    assert f"x: {BLANK}" in (folder / "specs/refuses_pt.yaml").read_text()
    assert not any(each.verdict.status.is_bad for each in outcome.run.results), outcome.output


@pytest.mark.parametrize(
    ("name", "words"),
    [("./pickled.pt", "add --trusted"), ("weights.pt", "holds weights"), ("absent.onnx", "There is no file")],
)
def test_what_new_refuses(problems: dict[str, str], name: str, words: str) -> None:
    assert words in problems[name]


@pytest.mark.parametrize(
    "words",
    [
        "Op the model saved in digits.pt2 is called with (image) is in evaluation mode",
        "in grey.png; with resize: [28]; with normalize: mean = [0.5], std = [0.5]; with channels: 1",
        "op: the model saved in digits.pt2",
        "in the model's own dtype",
        "in roots.csv; with columns: [Number, Root]",
        "number = 2",
        'path: "$here/roots.csv"',
    ],
)
def test_explain_says(folder: Path, words: str) -> None:
    assert words in " ".join("".join(explanations(load(folder / "a.yaml"))).split())


def test_an_exported_script_carries_the_data_and_names_the_models(folder: Path, tmp_path: Path) -> None:
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    done = cli(tmp_path, "export", "a.yaml", "--output", "script.py")
    assert (done.returncode, "left out" in done.stderr) == (0, False), done.stderr
    for name in ("grey.png", "silence.wav", "roots.csv"):
        (tmp_path / name).unlink()
    ran, script = run_script(tmp_path / "script.py", alone=False), (tmp_path / "script.py").read_text()
    assert [ran.status(test) for test in TESTS] == [test.split()[0] for test in TESTS], ran.stderr
    assert "Error" not in ran.last.removeprefix("\nAssertionError")
    calls = ["run_with_specrunner" in function_of(script, test) for test in TESTS]
    assert calls == [test.endswith("by specrunner") for test in TESTS]
    assert f"It loads {tmp_path / 'digits.pt2'}." in " ".join(function_of(script, TESTS[0]).split())
