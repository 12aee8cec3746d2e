"""Images, sound, columns and saved models, through the real command. Each test's name states its verdict."""

import base64
import importlib.util
import io
import shutil
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import soundfile
import torch
from PIL import ExifTags, Image

from tests.checks.test_data_files import Trap
from tests.support import named_tests, run_specs, write

SAMPLES = Path(__file__).with_name("samples")
SPECS = ("values.yaml", "saved.yaml")

pytestmark = pytest.mark.slow


def cut_in_half(source, target):
    target.write_bytes(source.read_bytes()[: source.stat().st_size // 2])


def save_values(folder):
    colour = Image.new("RGB", (4, 2), (10, 200, 30))
    colour.save(folder / "colour.png")
    colour.save(folder / "palette.gif")
    Image.fromarray(np.full((2, 2), 40000, np.uint16)).save(folder / "deep.png")
    # Its top left corner is the top right one once it is turned.
    lying, exif = Image.new("RGB", (4, 2)), Image.Exif()
    lying.putpixel((0, 0), (255, 255, 255))
    exif[ExifTags.Base.Orientation] = 6
    lying.save(folder / "turned.png", exif=exif)
    soundfile.write(folder / "stereo.wav", np.tile(np.int16([16384, -32768]), (100, 1)), 8000)
    cut_in_half(folder / "colour.png", folder / "half.png")
    cut_in_half(folder / "stereo.wav", folder / "half.wav")
    np.save(folder / "ones.npy", np.ones(2))
    torch.save(torch.ones(2), folder / "protocol4.pt", pickle_protocol=4)
    (folder / "table.csv").write_text("A;B (mg);Product;Gap\n2;0,1;0,2;1\n3;1,5;4,5;\n")


def save_models(folder, zoo):
    x, sizes = torch.randn(2, 4), ({0: torch.export.Dim("batch")},)
    torch.manual_seed(1)
    first, second, traceable = zoo.Net().eval(), zoo.Net().eval(), zoo.Traceable().eval()
    traceable.load_state_dict(first.state_dict())
    for name, model in {"v1": first, "v2": second, "training": zoo.Net()}.items():
        torch.export.save(torch.export.export(model, (x,), dynamic_shapes=sizes), folder / f"{name}.pt2")
    torch.export.save(torch.export.export(zoo.Cancelling(), (torch.randn(8, 64),)), folder / "cancelling.pt2")
    safetensors.torch.save_file(first.state_dict(), folder / "v1.safetensors")
    torch.jit.script(first).save(folder / "v1_script.pt")
    torch.jit.trace(traceable, x).save(folder / "tuple.pt")
    torch.jit.trace(zoo.Net(), x).save(folder / "training.pt")
    torch.jit.script(zoo.Net().double()).save(folder / "double.pt")
    torch.save(torch.nn.Sequential(*first.children()).train(), folder / "pickled.pt")
    torch.save(Trap(folder / "sprung"), folder / "trap.pt")
    cut_in_half(folder / "v1.pt2", folder / "half.pt2")
    cut_in_half(folder / "v1_script.pt", folder / "half_script.pt")
    write(folder, {"empty.pt2": "", "half.onnx": "no model", "folder/notes.txt": ""})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files") / "specs"
    shutil.copytree(SAMPLES, folder)
    found = importlib.util.spec_from_file_location("saved_zoo", folder / "saved_zoo.py")
    found.loader.exec_module(zoo := importlib.util.module_from_spec(found))
    with warnings.catch_warnings(action="ignore"), pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "saved_zoo", zoo)
        save_values(folder)
        save_models(folder, zoo)
    return folder


@pytest.fixture(scope="module")
def outcome(folder):
    return run_specs(folder.parent, "specs")


@pytest.mark.parametrize(
    "test", [test for spec in SPECS for test in named_tests(SAMPLES / spec)], ids=lambda test: test["name"]
)
def test_each_ends_as_its_name_says(outcome, test):
    outcome.assert_as_named(test)


def test_a_failure_carries_its_picture(outcome):
    image = outcome.verdict("failed: a picture of another class").data["image"]
    assert image["name"] == "colour.png"
    content = base64.b64decode(image["data_uri"].removeprefix("data:image/png;base64,"))
    assert Image.open(io.BytesIO(content)).getpixel((0, 0)) == (10, 200, 30)


def test_a_wrong_number_is_not_put_down_to_precision(outcome):
    verdict = outcome.verdict("failed: a plain wrong number")
    assert verdict.headline == "`output` differs from the expected value in its only entry."
    assert not any("decimals" in each or "float64" in each for each in verdict.details)


def test_a_saved_model_runs_in_float32_unless_told_otherwise(outcome):
    assert outcome.result("passed: a link of a chain").case.name.endswith("[cpu,float32]::runs")


def test_no_code_in_an_untrusted_file_has_run(outcome, folder):
    assert not (folder / "sprung").exists()


def test_a_written_eval_ends_the_warning(outcome):
    assert not outcome.verdict("passed: training mode on purpose").notes


def test_onnx_and_hugging_face(tmp_path):
    transformers = pytest.importorskip("transformers")
    for package in ("onnx", "onnxruntime"):
        pytest.importorskip(package)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "num_hidden_layers": 1}
    config = transformers.BertConfig(vocab_size=20, initializer_range=0.5, **sizes)

    class Logits(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = transformers.BertForSequenceClassification(config)

        def forward(self, input_ids):
            return self.model(input_ids).logits

    for name in ("other", "same"):
        logits, example = Logits().eval(), (torch.ones(2, 5, dtype=torch.int64),)
        torch.onnx.export(logits, example, tmp_path / f"{name}.onnx", dynamo=False, input_names=["input_ids"])
    logits.model.save_pretrained(tmp_path / "bert")
    logits.model.bert.save_pretrained(tmp_path / "headless")
    shutil.copy(tmp_path / "bert/config.json", tmp_path / "headless")
    spec = """
    defaults:
      inputs: {input_ids: {shape: [2, 5], fill: integers, high: 20}}
    tests:
      - {name: "passed: each runs", op: {file: $file}, matrix: {file: [bert, same.onnx]}}
      - {name: "passed: same", op: {file: bert}, checks: [matches: {op: {file: same.onnx}}]}
      - {name: "failed: other", op: {file: other.onnx}, checks: [matches: {op: {file: bert}}]}
      - {name: "error: no head", description: which would be random, op: {file: headless}}
      - name: "error: floats"
        description: "Write `dtype: int64`"
        op: {file: same.onnx}
        inputs: {input_ids: {shape: [2, 5]}}
    """
    outcome = run_specs(write(tmp_path, {"spec.yaml": spec}), "spec.yaml")
    for test in named_tests(tmp_path / "spec.yaml"):
        outcome.assert_as_named(test)


@pytest.mark.skipif(importlib.util.find_spec("onnxruntime") is not None, reason="onnxruntime is installed")
def test_a_missing_package_comes_with_its_command(outcome):
    headlines = [each.verdict.headline for each in outcome.results("error: missing or damaged")]
    assert any('pip install "torch-specrunner[onnx]"' in each for each in headlines)
