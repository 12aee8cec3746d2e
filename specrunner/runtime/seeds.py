"""Seeds that depend on a test's seed, a name and a draw, and on nothing else."""

from __future__ import annotations

import hashlib
import random

import numpy as np
import torch

# Seeding a generator is twenty times faster than making one.
_STREAM = np.random.RandomState()


def derived_seed(seed: int, name: str, draw: int) -> int:
    """A 32-bit seed for one named thing in one draw. Snapshots rest on its staying the same."""
    digest = hashlib.sha256(f"{seed}:{name}:{draw}".encode(errors="surrogatepass")).digest()
    return int.from_bytes(digest[:4], "big")


def stream(seed: int) -> np.random.RandomState:
    """The numbers of `RandomState(seed)`, until the next call."""
    _STREAM.seed(seed)
    return _STREAM


def seed_globals(seed: int, device: torch.device) -> None:
    """Seeds the global generators of Python, numpy and torch."""
    seed %= 2**32
    random.seed(seed)
    np.random.seed(seed)
    if device.type == "cpu" and not torch.cuda.is_initialized():
        # `torch.manual_seed` also formats a stack for each accelerator that has not started: 0.5 ms a call.
        torch.default_generator.manual_seed(seed)
    else:
        torch.manual_seed(seed)
