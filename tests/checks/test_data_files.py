"""Truncated, foreign and pickled files are errors of their own case, and no code in them runs."""

import io
import pickle
import warnings
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from tests.support import run_specs, write

pytestmark = pytest.mark.slow

STATE = {"weight": torch.tensor([[1.0, 2.0]]), "bias": torch.tensor([3.0])}
SUFFIXES = ("pt", "safetensors", "npz")
NEVER_LOADED = "never loaded"
HAS_TORCHSCRIPT = hasattr(torch.jit, "save")
WEIGHTS = {
    **{f"whole.{suffix}": None for suffix in SUFFIXES},
    **{f"{damage}.{suffix}": "not a whole" for damage in ("half", "empty") for suffix in SUFFIXES},
    **{f"pointer.{suffix}": "git lfs pull" for suffix in SUFFIXES},
    "pickle.pt": NEVER_LOADED,
    "pickle.npz": NEVER_LOADED,
    "pickle.safetensors": "not a whole",
    "trap.pt": NEVER_LOADED,
    "trap.npz": NEVER_LOADED,
    "module.pt": NEVER_LOADED,
    **({"script.pt": NEVER_LOADED} if HAS_TORCHSCRIPT else {}),
    "other.pt": "lacks `weight`, `bias` and holds the unknown `gain`",
    "wrapped.pt": "parallel wrapper",
    "wide.pt": "has shape [1, 2], but is given [1, 3]",
    "checkpoint.pt": "key: NAME",
    "tensor.pt": "not a state dict",
    "folder.pt": "There is no file",
}
INPUTS = {"whole.npy": None, "half.npy": "not a whole", "trap.npy": NEVER_LOADED, "words.npy": "of numbers"}


class Trap:
    """Leaves a file behind if it is ever unpickled."""

    def __init__(self, mark):
        self.mark = mark

    def __reduce__(self):
        return Path.touch, (self.mark,)


def saved(save):
    buffer = io.BytesIO()
    save(buffer)
    return buffer.getvalue()


def contents(trap):
    def pt(value):
        return saved(lambda file: torch.save(value, file))

    def npy(value):
        return saved(lambda file: np.save(file, np.array(value)))

    whole = {
        "pt": pt(STATE),
        "safetensors": safetensors.torch.save(STATE),
        "npz": saved(lambda file: np.savez(file, **{name: t.numpy() for name, t in STATE.items()})),
        "npy": npy([1.0] * 100),
    }
    for suffix, content in whole.items():
        yield f"whole.{suffix}", content
        yield f"half.{suffix}", content[: len(content) // 2]
        yield f"empty.{suffix}", b""
        yield f"pointer.{suffix}", b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n"
        yield f"pickle.{suffix}", pickle.dumps(trap, protocol=2)
    if HAS_TORCHSCRIPT:
        with warnings.catch_warnings(action="ignore"):
            yield (
                "script.pt",
                saved(lambda file: torch.jit.save(torch.jit.script(torch.nn.Linear(2, 1)), file)),
            )
    yield from {
        "trap.pt": pt({**STATE, "bias": trap}),
        "trap.npz": saved(lambda file: np.savez(file, bias=np.array([trap]))),
        "trap.npy": npy([trap]),
        "words.npy": npy(["a"]),
        "module.pt": pt(torch.nn.Linear(2, 1)),
        "other.pt": pt({"gain": torch.ones(1)}),
        "wrapped.pt": pt({f"module.{name}": tensor for name, tensor in STATE.items()}),
        "wide.pt": pt({**STATE, "weight": torch.ones(1, 3)}),
        "checkpoint.pt": pt({"model": STATE, "epoch": 3}),
        "tensor.pt": pt(torch.ones(2)),
    }.items()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    for name, content in contents(Trap(folder / "sprung")):
        (folder / name).write_bytes(content)
    (folder / "folder.pt").mkdir()
    spec = f"""
        tests:
          - name: weights
            op: {{nn.Linear: [2, 1]}}
            matrix: {{file: {list(WEIGHTS)}}}
            weights: {{file: $file}}
            inputs: {{x: {{values: [10, 100]}}}}
            checks: [{{expect: {{equals: 213}}}}]
          - name: input
            op: torch.sum
            matrix: {{file: {list(INPUTS)}}}
            inputs: {{x: {{file: $file}}}}
            checks: [{{expect: {{equals: 100}}}}]
        """
    return write(folder, {"files.yaml": spec})


@pytest.fixture(scope="module")
def verdicts(folder):
    # This variable makes torch unpickle anything, unless the caller has said otherwise.
    outcome = run_specs(folder, "files.yaml", env={"TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1"})
    return {result.case.row["file"]: result.verdict for result in outcome.run.results}


@pytest.mark.parametrize(("file", "words"), (WEIGHTS | INPUTS).items())
def test_only_a_whole_file_of_numbers_is_read(verdicts, file, words):
    verdict = verdicts[file]
    text = "\n".join((verdict.headline, *verdict.details))
    assert (verdict.status, verdict.kind) == (("error", "SpecError") if words else ("passed", "")), text
    assert (words or "") in text
    assert "weights_only" not in text


def test_no_pickled_code_ran(folder, verdicts):
    assert not (folder / "sprung").exists()
    pickle.loads((folder / "pickle.pt").read_bytes())
    assert (folder / "sprung").exists()
