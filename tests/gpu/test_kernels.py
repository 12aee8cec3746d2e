"""Triton kernels with planted faults. A rehearsal runs them in Triton's interpreter."""

import importlib.util

import pytest

from tests.gpu.running import SAMPLES, assert_as_named_on, run_sample, sharing
from tests.support import named_tests


@pytest.fixture(scope="module")
def outcome(tmp_path_factory, device):
    if device == "cpu" and not importlib.util.find_spec("triton"):
        pytest.skip("needs Triton, which only torch's builds for a GPU bring along")
    env = {"TRITON_INTERPRET": "1" if device == "cpu" else "0"}
    return run_sample(tmp_path_factory.mktemp("kernels"), "kernels.yaml", device, *sharing(device), env=env)


@pytest.mark.parametrize("test", named_tests(SAMPLES / "kernels.yaml"), ids=lambda test: test["name"])
def test_a_kernel_ends_as_named(device, outcome, test):
    assert_as_named_on(device, outcome, test)
