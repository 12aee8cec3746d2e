"""Counts false alarms on the float64 CPU samples of PyTorch's own operator database.

    python -m benchmarks.gradients.op_db [--share 0.1] [--ops NAME ...] [--check gradgradcheck] [--verbose]

A sample can be checked if it has an input that needs a gradient, an output in the graph, only finite outputs,
and a backward that does not raise. Each one that we do not pass is put to torch's default mode.
"""

from __future__ import annotations

import argparse
import random
import time
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

import specrunner
from specrunner.gradients import GradientError

PASSED = "passed"
FALSE_ALARM = "failed, where torch passes"
SHARED = "failed, as with torch"
UNDECIDED = "undecided"
CHECKS = ("gradcheck", "gradgradcheck", "forward_ad")


@dataclass
class Sample:
    op: Any
    number: int
    function: Callable[..., tuple[Tensor, ...]]
    inputs: tuple[Tensor, ...]


def samples(check: str, share: float, seed: int, largest: int, names: Sequence[str] = ()) -> Iterator[Sample]:
    picks = random.Random(seed)
    for op in op_db:
        supported = {"gradgradcheck": op.supports_gradgrad, "forward_ad": op.supports_forward_ad}
        if not (op.supports_autograd and supported.get(check, True)) or (names and op.full_name not in names):
            continue
        if torch.float64 not in op.supported_backward_dtypes("cpu"):
            continue
        torch.manual_seed(seed)
        drawn = op.sample_inputs("cpu", torch.float64, requires_grad=True, set_seed=False)
        for number, given in enumerate(drawn):
            if picks.random() < share:
                sample = as_function(op, number, given)
                if sum(x.numel() for x in sample.inputs) <= largest and can_be_checked(sample):
                    yield sample


def as_function(op: Any, number: int, given: Any) -> Sample:
    """Make the call that torch's own gradient tests make."""
    leaves, structure = pytree.tree_flatten((given.input, given.args, given.kwargs))
    places = [i for i, leaf in enumerate(leaves) if isinstance(leaf, Tensor) and leaf.requires_grad]

    def function(*tensors: Tensor) -> tuple[Tensor, ...]:
        swapped = dict(zip(places, tensors, strict=True))
        first, args, kwargs = pytree.tree_unflatten(
            [swapped.get(*pair) for pair in enumerate(leaves)], structure
        )
        output = given.output_process_fn_grad(op.gradcheck_wrapper(op.op, first, *args, **kwargs))
        return tuple(leaf for leaf in pytree.tree_leaves(output) if isinstance(leaf, Tensor))

    return Sample(op, number, function, tuple(leaves[i] for i in places))


def can_be_checked(sample: Sample) -> bool:
    try:
        outputs = [y.to_dense() for y in sample.function(*sample.inputs) if y.requires_grad and y.numel()]
        torch.autograd.grad([y.abs().sum() for y in outputs], sample.inputs, allow_unused=True)
    except (RuntimeError, ValueError):
        return False
    return (
        bool(outputs) and any(x.numel() for x in sample.inputs) and all(y.isfinite().all() for y in outputs)
    )


def examine(sample: Sample, check: str, seed: int) -> tuple[str, str]:
    """Return the kind of outcome, and our message."""
    options: dict[str, Any] = {"nondet_tol": sample.op.gradcheck_nondet_tol}
    if check == "forward_ad":
        check, options["check_forward_ad"] = "gradcheck", True
    try:
        getattr(specrunner, check)(sample.function, sample.inputs, seed=seed, **options)
    except RuntimeError as error:
        if isinstance(error, GradientError) and error.result.verdict == "undecided":
            return UNDECIDED, str(error)
        try:
            getattr(torch.autograd, check)(sample.function, sample.inputs, **options)
        except RuntimeError:
            return SHARED, str(error)
        return FALSE_ALARM, str(error)
    return PASSED, ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--check", choices=CHECKS, default="gradcheck")
    parser.add_argument("--share", type=float, default=1.0, help="check this share of the samples")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--largest", type=int, default=100_000, help="leave out samples with more elements")
    parser.add_argument("--ops", nargs="+", default=(), help="only these ops")
    parser.add_argument("--verbose", action="store_true", help="print each message")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    outcomes: dict[str, Counter[str]] = defaultdict(Counter)
    started = time.process_time()
    for sample in samples(arguments.check, arguments.share, arguments.seed, arguments.largest, arguments.ops):
        before = time.process_time()
        kind, message = examine(sample, arguments.check, arguments.seed)
        if (seconds := time.process_time() - before) > 1:
            message += f" ({seconds:.1f} s)"
        outcomes[kind][sample.op.full_name] += 1
        if arguments.verbose and message:
            print(f"{kind}: {sample.op.full_name} #{sample.number}: {message}", flush=True)
    total = sum(ops.total() for ops in outcomes.values())
    print(f"{total:,} samples in {time.process_time() - started:.0f} s of CPU")
    for kind in (PASSED, SHARED, FALSE_ALARM, UNDECIDED):
        count = outcomes[kind].total()
        ops = "" if kind == PASSED else ", ".join(f"{op} {n}" for op, n in outcomes[kind].most_common())
        print(f"{kind:28}{count:6,} {count / total:8.2%}  {ops}")


if __name__ == "__main__":
    main()
