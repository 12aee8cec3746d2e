"""Hunts the ops of torch's operator database, which should be right, and lists each one that does not pass.

    python -m benchmarks.hunt.false_alarms [--count N] [--verbose] [-k TEXT] [--seed N]

Each op runs in float32 on one sample. Its reference is its decomposition where the precision benchmark has
one, and its own float64 run otherwise. A failure may be a real fault of torch: `--verbose` prints the
shrunk test, to tell by.
"""

from __future__ import annotations

import pickle
import random
import statistics
import tempfile
import textwrap
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from benchmarks.precision import op_db
from benchmarks.precision.cases import OP_DB, Builder
from benchmarks.verdicts import flags, run_tests, share
from specrunner import Result, Status

LARGEST = 1000
# Their results depend, by definition, on unwritten memory, on strides or on the dtype.
LEFT_OUT = ("empty", "as_strided", "resize", "nextafter")


def op_tests(folder: Path, seed: int, text: str = "") -> list[dict[str, Any]]:
    """One test, without `hunt`, for each op that has a usable sample."""
    found = []
    for name, op in op_db.database().items():
        wanted = text in name and not any(word in name for word in LEFT_OUT)
        if not (wanted and {torch.float32, torch.float64} <= op.supported_dtypes("cpu") and _pickles(op.op)):
            continue
        drawn = sorted(op_db.samples(op, torch.float32, seed), key=lambda sample: -_size(sample[1]))
        for call, tensors in drawn:
            if 0 < _size(tensors) <= LARGEST and _pickles(call) and _is_usable(call, tensors):
                found.append(_test(name, op, call, tensors, folder))
                break
    return found


def _size(tensors: list[Tensor]) -> int:
    return sum(map(torch.numel, tensors))


def _pickles(value: object) -> bool:
    """Workers load the op from a file, which spares each of them the slow import of the database."""
    try:
        pickle.dumps(value)
    except (pickle.PicklingError, AttributeError, TypeError, RuntimeError):
        return False
    return True


def _is_usable(call: op_db.Call, tensors: list[Tensor]) -> bool:
    """Whether the call gives the same finite, dense tensors twice, and its backward is finite too."""
    plain = (torch.float32, torch.int64, torch.int32, torch.bool)
    if not all(x.layout == torch.strided and x.dtype in plain and x.numel() for x in tensors):
        return False
    if not (any(x.is_floating_point() for x in tensors) and all(x.isfinite().all() for x in tensors)):
        return False
    try:
        copies = [x.detach().clone().contiguous().requires_grad_(x.requires_grad) for x in tensors]
        first, second = call(*copies), call(*copies)
        if not all(isinstance(y, Tensor) and y.layout == torch.strided for y in first):
            return False
        if differentiable := [y for y in first if y.requires_grad]:
            torch.autograd.backward(differentiable, list(map(torch.randn_like, differentiable)))
    except (RuntimeError, ValueError, IndexError, AssertionError):
        return False
    results = [*first, *(x.grad.to_dense() for x in copies if x.grad is not None)]
    return (
        _size(first) > 0 and all(map(torch.equal, first, second)) and all(y.isfinite().all() for y in results)
    )


def _test(name: str, op: Any, call: op_db.Call, tensors: list[Tensor], folder: Path) -> dict[str, Any]:
    saved = {"path": call.save(folder / f"{name}.pickle")}
    decomposed = {"op": Builder(op_db.load_decomposed, saved).spec()}
    return {
        "name": name,
        "op": Builder(op_db.load, saved).spec(),
        "dtype": "float32",
        "timeout": "60s",
        "inputs": {f"x{number}": x for number, x in enumerate(_inputs(op, call, tensors))},
        "checks": [{"matches": decomposed if name in OP_DB.split() else {"dtype": "float64"}}],
    }


def _inputs(op: Any, call: op_db.Call, tensors: list[Tensor]) -> list[dict[str, Any]]:
    """Random fills within the op's domain if it takes them, and the sample's own values if not."""
    low, high = getattr(op, "domain", (None, None))
    if low is None and high is None:
        fill, draw = {}, torch.randn_like
    else:
        low, high = -9 if low is None else low + 0.01, 9 if high is None else high - 0.01
        fill = {"fill": "uniform", "low": low, "high": high}

        def draw(x: Tensor) -> Tensor:
            return torch.empty_like(x).uniform_(low, high)

    def redrawn() -> list[Tensor]:
        return [draw(x).requires_grad_(x.requires_grad) if x.is_floating_point() else x for x in tensors]

    takes_fill = all(_is_usable(call, redrawn()) for _ in range(10))
    inputs = []
    for x in tensors:
        entries = {"shape": list(x.shape), **fill} if takes_fill else {"values": x.tolist()}
        if x.is_floating_point():
            inputs.append(entries | {"requires_grad": x.requires_grad})
        else:
            inputs.append({"values": x.tolist(), "dtype": str(x.dtype).removeprefix("torch.")})
    return inputs


def report(hunted: dict[str, Result], written: dict[str, Result], verbose: bool) -> None:
    bad = {
        name: result.verdict for name, result in hunted.items() if result.verdict.status is not Status.PASSED
    }
    for name, verdict in bad.items():
        when = "" if written[name].verdict.status is Status.PASSED else " on its written inputs too"
        print(f"{name}: {verdict.status.value}{when}: {verdict.headline}")
        if verbose:
            print(textwrap.indent(verdict.data.get("hunt", {}).get("test", ""), "    "))
    print(f"Ops that do not pass: {share(name in bad for name in hunted)}")
    counts = {
        name: sum(hunted[name].verdict.data["hunt"]["counted"].values()) for name in hunted.keys() - bad
    }
    if counts:
        few = sorted(name for name, count in counts.items() if count < 10)
        print(
            "Variations that counted in a pass, summed over families: "
            f"median {statistics.median(counts.values()):g}"
        )
        print(f"Passes with fewer than 10: {', '.join(few) or 'none'}")


def main() -> None:
    parser = flags(__doc__, held_out=False)
    parser.add_argument("--count", type=int, default=0, help="only this many ops, chosen at random")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        plain = op_tests(folder, arguments.seed, arguments.k)
        random.Random(0).shuffle(plain)
        plain = plain[-arguments.count :]
        if not plain:
            raise SystemExit("No op is selected.")
        hunted = run_tests([test | {"hunt": True} for test in plain], folder, arguments.seed)
        written = run_tests(plain, folder, arguments.seed)
    report(hunted, written, arguments.verbose)


if __name__ == "__main__":
    main()
