"""Times a pass beside both modes of torch's gradcheck, on right ops in float64.

    python -m benchmarks.gradients.speed

Each figure is the least CPU time of several runs on one thread. All three get their default arguments.
"""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import specrunner

Case = tuple[Callable[..., Tensor], list[tuple[int, ...]]]


def log_beta(a: Tensor, b: Tensor) -> Tensor:
    a, b = a.exp(), b.exp()
    return a.lgamma() + b.lgamma() - (a + b).lgamma()


LARGE: dict[str, Case] = {
    "tanh": (torch.tanh, [(1000,)]),
    "relu": (F.relu, [(2000,)]),
    "softmax": (lambda x: x.softmax(-1), [(32, 64)]),
    "log beta": (log_beta, [(71, 23), (71, 23)]),
    "matmul": (torch.matmul, [(60, 60), (60, 60)]),
    "layer norm": (lambda x, w, b: F.layer_norm(x, [64], w, b), [(32, 64), (64,), (64,)]),
    "conv2d": (F.conv2d, [(2, 3, 16, 16), (8, 3, 3, 3)]),
    "max pool": (lambda x: F.max_pool2d(x, 2), [(2, 4, 16, 16)]),
    "attention": (F.scaled_dot_product_attention, [(1, 2, 32, 16)] * 3),
    "mse loss (scalar)": (F.mse_loss, [(50, 40), (50, 40)]),
}
SMALL: dict[str, Case] = {
    "exp": (torch.exp, [(1,)]),
    "sin": (torch.sin, [(3,)]),
    "sum (scalar)": (torch.sum, [(2, 3)]),
    "mul": (torch.mul, [(4,), (4,)]),
    "softmax": (lambda x: x.softmax(-1), [(3, 4)]),
    "matmul": (torch.matmul, [(3, 3), (3, 3)]),
}


def least_times(runs: list[Callable[[], Any]]) -> list[float]:
    """They take turns, so that a slow spell of the machine falls on all of them."""
    times: list[list[float]] = [[] for _ in runs]
    for turn in range(1, 41):
        for run, seen in zip(runs, times, strict=True):
            while sum(seen) < turn * 0.015:
                started = time.process_time()
                run()
                seen.append(time.process_time() - started)
    return [min(seen) for seen in times]


def table(cases: dict[str, Case]) -> None:
    print(f"{'op':20}{'elements':>9}{'ours ms':>9}{'default ms':>12}{'fast ms':>9}{'default/ours':>14}")
    ratios = []
    for name, (op, shapes) in cases.items():
        inputs = tuple(torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes)
        checks = (
            specrunner.gradcheck,
            torch.autograd.gradcheck,
            partial(torch.autograd.gradcheck, fast_mode=True),
        )
        ours, default, fast = (1000 * t for t in least_times([partial(c, op, inputs) for c in checks]))
        ratios.append(default / ours)
        size = sum(x.numel() for x in inputs)
        print(f"{name:20}{size:9,}{ours:9.2f}{default:12.2f}{fast:9.2f}{ratios[-1]:14.2f}", flush=True)
    print(f"{'geometric mean':59}{statistics.geometric_mean(ratios):14.1f}\n")


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    # The first call of each imports what it needs.
    for check in (specrunner.gradcheck, torch.autograd.gradcheck):
        check(torch.sin, torch.ones(2, dtype=torch.float64, requires_grad=True))
    table(LARGE)
    table(SMALL)


if __name__ == "__main__":
    main()
