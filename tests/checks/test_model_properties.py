"""The checks that need no reference, `rename`, and the first layer that differs, in one real run."""

from pathlib import Path

import pytest
import torch

from specrunner.runtime.error_maps import error_map
from tests.support import named_tests, run_specs

pytestmark = pytest.mark.slow

SPEC = Path(__file__).parent / "samples" / "models" / "properties.yaml"


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    return run_specs(tmp_path_factory.mktemp("models"), str(SPEC))


@pytest.mark.parametrize("test", named_tests(SPEC), ids=lambda test: test["name"])
def test_case_ends_as_named(outcome, test):
    outcome.assert_as_named(test)


def test_the_results_list_the_layers_in_order(outcome):
    layers = outcome.results("failed: the first layer of the forward")[0].verdict.data["layers"]
    names = [layer["name"] for layer in layers["layers"]]
    assert layers["first"] == "blocks.1.activation"
    assert not any(layer["differs"] for layer in layers["layers"][: names.index(layers["first"])])
    assert names[-1] == "blocks"


def test_a_map_is_dark_only_where_the_tensor_is_wrong():
    expected = torch.zeros(2, 32, 100)
    actual = expected.clone()
    actual[1, 31, 96:], actual[0, 5, 3] = 1, 7
    found = error_map("output", actual, expected, (actual - expected).abs() - 0.1, "the reference")
    dark = [cell["index"] for row in found["cells"] for cell in row if cell["error"]]
    assert dark == [[0, 5, 3], [1, 31, 96]]
    row, column = found["worst"]
    assert found["cells"][row][column] == {"error": 1.0, "index": [0, 5, 3], "actual": "7", "expected": "0"}
