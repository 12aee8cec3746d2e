"""Plants faults in right backwards, and counts how many each check catches.

    python -m benchmarks.gradients.mutation [--seed 0] [--sizes 10 1000]

At each size, every kind of fault goes into every op, with a place and a size drawn from the seed.
"""

from __future__ import annotations

import argparse
import itertools
import math
import sys
import warnings
from collections import Counter
from collections.abc import Iterator
from unittest import mock

import torch

import specrunner
from benchmarks.gradients.faults import KINDS, OPS, Mutant, plant
from specrunner.gradients import GradientError, GradientResult

# The shape of each of the two inputs, and how often each pair of op and fault is planted at that shape.
ROUNDS = {(2, 5): 8, (10, 10): 8, (40, 25): 3, (200, 50): 3, (1000, 100): 1, (10_000, 100): 1}
LARGEST_FOR_TORCH = 1000
ROW = "{:>10}{:>8}{:>8}{:>13}{:>15}{:>7}{:>6}"
PATTERNS = {
    "dropped": "missing",
    "sign": "sign",
    "factor": "factor",
    "transposed": "transposed",
    "swapped": "swapped",
}


def mutants(shape: tuple[int, int], rounds: int, seed: int) -> Iterator[tuple[str, str, Mutant]]:
    for number, (_, op, kind) in enumerate(itertools.product(range(rounds), OPS, KINDS)):
        yield op, kind, plant(OPS[op], shape, kind, seed * 1_000_003 + math.prod(shape) + number)


def failure_of(mutant: Mutant, seed: int) -> GradientResult | None:
    try:
        specrunner.gradcheck(mutant.function, mutant.inputs, seed=seed)
    except GradientError as error:
        return error.result if error.result.verdict == "failed" else None
    return None


def passes_torch(mutant: Mutant, *, fast: bool) -> bool:
    # To word a failure, the fast mode builds the whole Jacobian, for which large cases have no memory.
    with mock.patch.object(
        sys.modules["torch.autograd.gradcheck"], "_run_slow_mode_and_get_error", return_value=""
    ):
        return torch.autograd.gradcheck(mutant.function, mutant.inputs, fast_mode=fast, raise_exception=False)


def is_named(kind: str, mutant: Mutant, result: GradientResult) -> bool:
    """Say whether the result points at the planted entry, or names the planted pattern."""
    if mutant.entry:
        worst = result.worst[0]
        return worst.variable == "inputs[0]" and (worst.output_index, worst.variable_index) == mutant.entry
    return result.pattern == PATTERNS[kind]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    sizes = [math.prod(shape) for shape in ROUNDS]
    parser.add_argument("--sizes", type=int, nargs="+", choices=sizes, default=sizes)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    print(ROW.format("elements", "faults", "caught", "entry named", "pattern named", "torch", "fast"))
    for shape, rounds in ROUNDS.items():
        if (size := math.prod(shape)) not in arguments.sizes:
            continue
        count: Counter[str] = Counter()
        for number, (op, kind, mutant) in enumerate(mutants(shape, rounds, arguments.seed)):
            result = failure_of(mutant, arguments.seed + number)
            count.update(faults=1, caught=int(result is not None))
            named = kind == "row" or (result is not None and is_named(kind, mutant, result))
            if kind != "row":
                group = "entry" if kind == "entry" else "pattern"
                count.update({group: 1, f"{group} named": int(named)})
            if not (result and named):
                print(f"  {op}, {kind}, number {number}: {result.headline if result else 'MISSED'}")
            count["fast"] += not passes_torch(mutant, fast=True)
            count["default"] += size <= LARGEST_FOR_TORCH and not passes_torch(mutant, fast=False)
        entries, patterns = (f"{count[f'{group} named']}/{count[group]}" for group in ("entry", "pattern"))
        default = count["default"] if size <= LARGEST_FOR_TORCH else "-"
        cells = (f"{size:,}", count["faults"], count["caught"], entries, patterns, default, count["fast"])
        print(ROW.format(*cells), flush=True)


if __name__ == "__main__":
    main()
