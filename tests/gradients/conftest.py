"""Each test that takes `check` runs once for each seed: 1, or as many as GRADIENT_SEEDS says."""

from __future__ import annotations

import os
from collections.abc import Iterator

import pytest
import torch

from tests.gradients.harness import Checker


@pytest.fixture(params=range(int(os.environ.get("GRADIENT_SEEDS", "1"))))
def check(request: pytest.FixtureRequest) -> Iterator[Checker]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(request.param)
        yield Checker(request.param)
    torch.set_num_threads(threads)
