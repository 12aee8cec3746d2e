"""Measures time and memory on millions of elements, and on a ResNet-18 with all its parameters.

    python -m benchmarks.gradients.scale [--only resnet]

Each row runs in a process of its own, on one thread. Its memory is that process's peak, torch included.
"÷ op" is its time over that of one plain forward and backward. The pictures for the HTML report are left out.
"""

from __future__ import annotations

import argparse
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from benchmarks.gradients.resnet import resnet18
from specrunner.gradients import Settings, check_gradients
from specrunner.gradients.dropin import PythonCall

Case = tuple[Callable[..., Tensor], Tensor]


class Skew(nn.Module):
    """The identity, with the gradient of one entry 5% too large."""

    def __init__(self, index: tuple[int, ...]) -> None:
        super().__init__()
        self.index = index

    def forward(self, x: Tensor) -> Tensor:
        x = x.view_as(x)
        if x.requires_grad:
            x.register_hook(self.skewed)
        return x

    def skewed(self, gradient: Tensor) -> Tensor:
        gradient = gradient.clone()
        gradient[self.index] *= 1.05
        return gradient


def elementwise(size: int, faulty: bool) -> Case:
    skew = Skew((size // 3,)) if faulty else nn.Identity()
    return lambda x: (y := skew(x)).sin() + 2 * y, torch.randn(size, dtype=torch.float64)


def network(faulty: bool) -> Case:
    module = resnet18().double()
    if faulty:
        parametrize.register_parametrization(module[8].body[3], "weight", Skew((100, 50, 1, 2)))
    return module, torch.randn(1, 3, 224, 224, dtype=torch.float64)


ROWS: dict[str, Callable[[], Case]] = {
    "1 million": partial(elementwise, 1_000_000, False),
    "3 million": partial(elementwise, 3_000_000, False),
    "10 million": partial(elementwise, 10_000_000, False),
    "1 million, one fault": partial(elementwise, 1_000_000, True),
    "10 million, one fault": partial(elementwise, 10_000_000, True),
    "resnet": partial(network, False),
    "resnet, one fault": partial(network, True),
}


def plain_seconds(op: Callable[..., Tensor], x: Tensor) -> float:
    started = time.process_time()
    for _ in range(5):
        op(x).sum().backward()
    return (time.process_time() - started) / 5


def measure(name: str) -> str:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    op, x = ROWS[name]()
    started = time.process_time()
    call = PythonCall(op, x.requires_grad_())
    result = check_gradients(call.function, call.operands, Settings(error_maps=False))
    seconds = time.process_time() - started
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    found = [f"{entry.variable}{list(entry.variable_index)}" for entry in result.worst]
    outcome = " ".join([result.verdict, *found, f"floor {result.floor:.1e}" if result.floor else ""])
    passes = seconds / plain_seconds(op, x)
    calls = f"{result.calls.forward:10}{result.calls.backward:11}"
    return f"{name:24}{seconds:7.1f}{passes:8.0f}{megabytes:8.0f}{calls}  {outcome}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", default="", help="run the rows whose name holds this text")
    only = parser.parse_args().only
    print(f"{'':24}{'CPU s':>7}{'÷ op':>8}{'MB':>8}{'forwards':>10}{'backwards':>11}")
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for line in pool.map(measure, [name for name in ROWS if only in name]):
            print(line, flush=True)


if __name__ == "__main__":
    main()
