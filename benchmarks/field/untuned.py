"""Triton's autotuner times kernels on a GPU. Here all its choices tie, so it takes the first."""

from triton.runtime.autotuner import Autotuner

Autotuner._bench = lambda *args, **kwargs: [0.0, 0.0, 0.0]
