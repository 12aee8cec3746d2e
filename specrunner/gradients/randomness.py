"""The function's random state, which is held still, and the check's own random probes."""

import random
from typing import Any

import numpy as np
import torch

from specrunner.gradients.vectors import Vector


class RandomState:
    """The state of every global generator at one moment."""

    def __init__(self) -> None:
        self._torch = torch.get_rng_state()
        self._cuda = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
        self._numpy: Any = np.random.get_state(legacy=False)
        if self._numpy["bit_generator"] == "MT19937":
            # numpy takes a list back 16 times faster than the array that it gave.
            self._numpy["state"]["key"] = self._numpy["state"]["key"].tolist()
        self._python = random.getstate()

    def restore(self) -> None:
        torch.set_rng_state(self._torch)
        if self._cuda:
            torch.cuda.set_rng_state_all(self._cuda)
        np.random.set_state(self._numpy)
        random.setstate(self._python)


def draw_probe(generator: np.random.Generator, size: int) -> Vector:
    """Draw from ±Uniform[1, 2].

    No entry is small, so none goes unseen, as under a Gaussian. No two are alike, so errors do not cancel,
    as under ±1.
    """
    probe = generator.uniform(-1.0, 1.0, size)
    probe += np.copysign(1.0, probe)
    return probe


def margin(probes: int) -> float:
    """Return how many times larger than every residual an error can be, but for a chance below 2e-7.

    Let E be the Jacobian's error, with an entry of size δ, and take k probes u and k probes v. A probe's
    entries have density 1/2, so whatever the rest of E is, all k² residuals uᵀEv stay below t with a chance
    of at most p·(1 + ln(1/p)), where p = (t/δ)^k. This is δ/t for p = 1e-8.
    """
    return float(1e8 ** (1 / probes))
