import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from tests.support import named_tests, run_specs

SAMPLES = Path(__file__).parent / "samples"


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    folder = shutil.copytree(SAMPLES, tmp_path_factory.mktemp("build") / "specs")
    data = np.array([1, 2, 3], dtype=">f4")
    np.save(folder / "data.npy", data)
    np.savez(folder / "data.npz", a=-data, b=data)
    torch.save(torch.tensor([1.0, 2, 3]), folder / "data.pt")
    save_file({"a": torch.zeros(1), "b": torch.tensor([1.0, 2, 3])}, folder / "data.safetensors")
    return run_specs(folder.parent)


@pytest.mark.parametrize(
    "test", named_tests(SAMPLES / "values.yaml") + named_tests(SAMPLES / "ops.yaml"), ids=lambda t: t["name"]
)
def test_case_ends_as_named(outcome, test):
    outcome.assert_as_named(test)
