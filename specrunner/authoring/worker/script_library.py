"""Code that is copied into exported scripts, each definition only if the script uses it.

At the top it may import only torch, numpy and the standard library. A definition must come after those that
its default arguments name.
"""

from __future__ import annotations

import atexit
import base64
import contextlib
import copy
import datetime
import math
import os
import random
import shutil
import sys
import tempfile
import traceback
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.autograd.gradcheck import GradcheckError


def seed_all(seed: int) -> None:
    """Seeds the generators of Python, numpy and torch."""
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def decoded(dtype: torch.dtype, shape: Sequence[int], data: str) -> Tensor:
    """The tensor whose bytes are `data`, in base64."""
    return torch.frombuffer(bytearray(base64.b64decode(data)), dtype=dtype).reshape(tuple(shape))


def with_strides(tensor: Tensor, strides: Sequence[int]) -> Tensor:
    """A copy. Any gaps between its entries hold NaN, which code that ignores strides will read."""
    span = 1 + sum(max(size - 1, 0) * stride for size, stride in zip(tensor.shape, strides, strict=True))
    memory = tensor.new_full((span,), math.nan if tensor.is_floating_point() else 0)
    return memory.as_strided(tensor.shape, strides).detach().copy_(tensor)


def copy_of(tensor: Tensor) -> Tensor:
    """A copy with the same layout in memory."""
    is_plain = tensor.layout is not torch.strided or tensor.is_contiguous()
    return tensor.clone() if is_plain else with_strides(tensor, tensor.stride())


def tensors_in(value: Any, name: str) -> dict[str, Tensor]:
    """The tensors inside lists, tuples and dicts, under names such as `output[0]`."""
    if isinstance(value, Mapping | list | tuple):
        found: dict[str, Tensor] = {}
        for key, part in value.items() if isinstance(value, Mapping) else enumerate(value):
            found |= tensors_in(part, f'{name}["{key}"]' if isinstance(key, str) else f"{name}[{key}]")
        return found
    if isinstance(value, Tensor):
        return {name: value}
    if hasattr(value, "__dict__") or hasattr(value, "__slots__"):
        raise TypeError(f"{name} is a {type(value).__name__}, which this script cannot look into")
    return {}


def map_tensors(change: Callable[[Tensor], Any], value: Any) -> Any:
    """`value` with each tensor inside its lists, tuples and dicts changed."""
    if isinstance(value, dict):
        return {key: map_tensors(change, part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map_tensors(change, part) for part in value)
    return change(value) if isinstance(value, Tensor) else value


class BoundOp:
    """An op and its arguments. `call` takes the op, and then the values."""

    def __init__(self, model: Any, values: dict[str, Any], call: Callable[..., Any], seed: int) -> None:
        self.model, self.values, self.call, self.seed = model, values, call, seed

    def variables(self) -> dict[str, Tensor]:
        """The arguments and parameters that have gradients."""
        found = {
            full: x for name, value in self.values.items() for full, x in tensors_in(value, name).items()
        }
        if isinstance(self.model, nn.Module):
            found |= {f"model.{n}" if n in found else n: x for n, x in self.model.named_parameters()}
        return {name: x for name, x in found.items() if x.requires_grad}

    def forward(self, prepare: Callable[[Tensor], Any] = copy_of) -> Any:
        """By default on copies, so that the op may work in place. Each call draws the same random numbers."""
        seed_all(self.seed)
        return self.call(self.model, *map_tensors(prepare, list(self.values.values())))

    def backward(self, output: Any, incoming: Callable[[Tensor], Tensor]) -> dict[str, Any]:
        """The gradient of each variable, when `incoming` gives that of each output."""
        variables = self.variables()
        for variable in variables.values():
            variable.grad = None
        if outputs := [y for y in tensors_in(output, "output").values() if y.requires_grad]:
            torch.autograd.backward(outputs, [incoming(y) for y in outputs])
        return {name: variable.grad for name, variable in variables.items()}


def random_like(tensor: Tensor) -> Tensor:
    """Sixteenths between -1 and 1, which every dtype holds exactly."""
    return torch.as_tensor(np.random.RandomState(0).randint(1, 17, tensor.shape) / 8 - 1.0625).to(tensor)


# Plain forms of the checks. One is exported only after it has given the verdict of the real check.


def require(holds: object, problem: str) -> None:
    """Like `assert`, but `python -O` keeps it."""
    if not holds:
        raise AssertionError(problem)


def require_finite(value: Any, name: str) -> None:
    """Fails on a NaN or an infinity anywhere in `value`."""
    for part, tensor in tensors_in(torch.tensor(value) if isinstance(value, float) else value, name).items():
        require(tensor.to_dense().isfinite().all(), f"{part} is not finite")


def require_within(value: Any, name: str, low: float = -math.inf, high: float = math.inf) -> None:
    """Fails on an entry below `low` or above `high`."""
    for part, tensor in (tensors_in(value, name) or {name: torch.tensor(value)}).items():
        require(((low <= tensor) & (tensor <= high)).all(), f"{part} is not within {low} to {high}")


def require_close(actual: Any, expected: Any, name: str, *, rtol: float, atol: float) -> None:
    """Compares nested values. One expected number stands for every entry."""
    if isinstance(actual, Mapping):
        require(actual.keys() == expected.keys(), f"{name} has other keys: {list(actual)}")
        for key in actual:
            require_close(actual[key], expected[key], f"{name}[{key!r}]", rtol=rtol, atol=atol)
    elif isinstance(actual, tuple | list) and isinstance(expected, tuple | list):
        require(len(actual) == len(expected), f"{name} has {len(actual)} parts, not {len(expected)}")
        for index, part in enumerate(actual):
            require_close(part, expected[index], f"{name}[{index}]", rtol=rtol, atol=atol)
    elif actual is None or expected is None or isinstance(expected, str):
        require(actual == expected, f"{name} is {actual!r}, not {expected!r}")
    else:
        ours, theirs = (x if isinstance(x, Tensor) else torch.tensor(np.array(x)) for x in (actual, expected))
        theirs = theirs if theirs.dim() else theirs.expand(ours.shape)
        pair = (x.detach().cpu().to_dense() for x in (ours, theirs))
        torch.testing.assert_close(
            *pair, rtol=rtol, atol=atol, check_dtype=False, msg=lambda m: f"{name}: {m}"
        )


def check_runs(tested: BoundOp, *, backward: bool = True, every_parameter: bool = False) -> None:
    """Forward and backward must finish with finite results."""
    require_finite(output := tested.forward(), "output")
    if not backward:
        return
    floating = [y for y in tensors_in(output, "output").values() if y.is_floating_point() or y.is_complex()]
    if floating and tested.variables():
        require(any(y.requires_grad for y in floating), "the output is cut off from the graph")
    require_finite(tested.backward(output, random_like), "grad")
    for name, parameter in tested.model.named_parameters() if every_parameter else ():
        require(parameter.grad is not None or not parameter.requires_grad, f"no gradient reaches {name}")


def check_raises(build: Callable[[], BoundOp], *, kind: str = "Exception", message: str = "") -> None:
    """Building the op, its forward or its backward must raise this exception."""
    expected = f"expected {kind}" + (f" with {message!r} in its message" if message else "")
    try:
        tested = build()
        tested.backward(tested.forward(lambda tensor: tensor), random_like)
    except Exception as error:
        is_kind = kind.lstrip("_") in [each.__name__.lstrip("_") for each in type(error).__mro__]
        require(is_kind and message in str(error), f"{expected}, but got {error!r}")
    else:
        raise AssertionError(f"{expected}, but nothing was raised")


class Gradients(dict[str, Any]):
    """Lets a formula write `grad.x` for `grad["x"]`."""

    def __getattr__(self, name: str) -> Any:
        return self[name]


def check_matches(
    tested: BoundOp,
    reference: BoundOp,
    *,
    rtol: float,
    atol: float,
    gradients: bool = True,
    unequal_weights: Sequence[str] = (),
    prepare: Callable[[Tensor], Any] = copy_of,
) -> None:
    """Outputs and gradients must be close to the reference's. Unequal weights have unequal gradients."""
    ours, theirs = tested.forward(), reference.forward(prepare)
    require_close(ours, theirs, "output", rtol=rtol, atol=atol)
    if gradients:
        actual, expected = tested.backward(ours, random_like), reference.backward(theirs, random_like)
        for name in (name for name in actual if name in expected and name not in unequal_weights):
            zeros = torch.zeros_like(tested.variables()[name])
            own, other = (zeros if each is None else each for each in (actual[name], expected[name]))
            require_close(own, other, f"the gradient for {name}", rtol=rtol, atol=atol)


def check_with_torch(
    check: Callable[..., Any], tested: BoundOp, names: Sequence[str], **settings: Any
) -> None:
    """Runs torch's gradient check, which moves the named variables in place, where `forward` sees them."""

    def function(*_: Tensor) -> tuple[Tensor, ...]:
        return tuple(y for y in tensors_in(tested.forward(), "output").values() if y.requires_grad)

    require(function(), "every output is cut off from the graph")
    try:
        check(function, [tested.variables()[name] for name in names], check_undefined_grad=False, **settings)
    except GradcheckError as error:
        raise AssertionError(str(error)) from None


def jacobian_entry(
    tested: BoundOp, output: tuple[str, tuple[int, ...]], variable: tuple[str, tuple[int, ...]], step: float
) -> tuple[float, float]:
    """d output[index] / d variable[index], from the backward and from central differences."""

    def entry() -> Tensor:
        return tensors_in(tested.forward(), "output")[output[0]][output[1]]

    gradient = tested.backward(entry(), torch.ones_like)[variable[0]]
    data, index = tested.variables()[variable[0]].data, variable[1]
    centre, sides = data[index].item(), []
    for moved in (centre + step, centre - step):
        data[index] = moved
        sides.append(entry().item())
    data[index] = centre
    return 0.0 if gradient is None else gradient.to_dense()[index].item(), (sides[0] - sides[1]) / (2 * step)


def check_linear(tested: BoundOp) -> None:
    """A backward must be linear in its incoming gradient."""
    gradients = tested.backward(tested.forward(), random_like)
    for scale in (-32.0, 2.0**20, 2.0**-12):
        scaled = tested.backward(tested.forward(), lambda y, scale=scale: scale * random_like(y))  # type: ignore[misc]
        for name in (name for name, gradient in gradients.items() if gradient is not None):
            what = f"the gradient for {name}, with the incoming one times {scale:g} and divided by that again"
            require_close(scaled[name] / scale, gradients[name], what, rtol=1e-3, atol=1e-9)


def check_strided(tested: BoundOp, *, inputs: bool) -> None:
    """The layout of the inputs, or else of the incoming gradient, must not change any gradient."""
    expected = tested.backward(tested.forward(), random_like)
    layouts: list[Callable[[Tensor], Tensor]] = [
        lambda x: with_strides(x, [2 * stride for stride in x.contiguous().stride()]),
        lambda x: x.transpose(0, -1).contiguous().transpose(0, -1),
    ]
    for layout in layouts:
        output = tested.forward(layout) if inputs else tested.forward()
        incoming = random_like if inputs else lambda y, layout=layout: layout(random_like(y))
        what = f"with {'strided inputs' if inputs else 'a strided incoming gradient'}, grad"
        require_close(tested.backward(output, incoming), expected, what, rtol=1e-3, atol=1e-9)


# Training on several ranks of this machine, and the plain form of `same_as_single`.


def as_rank(rank: int, case: Callable[..., None], folder: str) -> None:
    """What each rank's process runs. The ranks meet in `folder`."""
    tempfile.tempdir = folder
    case(rank)


def on_ranks(case: Callable[..., None], rank: int | None, size: int, work: Callable[[int], Any]) -> list[Any]:
    """What `work` gives on each rank. Each starts `case` anew, and gets here with its `rank`."""
    if rank is None:
        with tempfile.TemporaryDirectory() as folder:
            torch.multiprocessing.spawn(as_rank, (case, folder), size)  # type: ignore[attr-defined, no-untyped-call]
            return [torch.load(Path(folder, f"{each}.pt"), weights_only=False) for each in range(size)]
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.set_num_threads(1)
    store = dist.FileStore(str(Path(tempfile.gettempdir(), "store")), size)  # type: ignore[attr-defined]
    patience = datetime.timedelta(seconds=60 + 5 * size)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=size, timeout=patience)
    torch.save(work(rank), Path(tempfile.gettempdir(), f"{rank}.pt"))
    # A rank that left early would break the others' last collective, and shutting down can crash.
    store.set(str(rank), "done")
    store.wait([str(each) for each in range(size)], patience)
    sys.stdout.flush()
    os._exit(0)


def train(
    model: nn.Module,
    rank: int,
    world_size: int,
    *,
    batches: Sequence[Mapping[str, Any]],
    axes: Mapping[str, int],
    loss: Callable[..., Tensor],
    optimizer: Callable[..., Any],
    scheduler: Callable[..., Any] | None = None,
    accumulate: int = 1,
    clip_grad_norm: float | None = None,
) -> list[dict[str, Any]]:
    """The gradients and the state after each step, on this rank's slices along `axes`."""
    plain = model.module if isinstance(model, nn.parallel.DistributedDataParallel) else model
    parameters = {name: each for name, each in plain.named_parameters() if each.requires_grad}
    updater = optimizer(list(parameters.values()))
    schedule = scheduler(updater) if scheduler else None
    (first, first_axis), steps = next(iter(axes.items())), []
    for batch in batches:
        model.zero_grad()
        for micro in range(accumulate):
            own = dict(batch)
            for name, axis in axes.items():
                own[name] = (
                    batch[name].tensor_split(accumulate, axis)[micro].tensor_split(world_size, axis)[rank]
                )
            # Weighted by size, so that the mean over uneven slices is that of the whole batch.
            weight = own[first].shape[first_axis] * world_size / batch[first].shape[first_axis]
            waits = plain is not model and micro < accumulate - 1
            with model.no_sync() if waits else contextlib.nullcontext():  # type: ignore[operator]
                (loss(model, rank, world_size, *own.values()) * weight).backward()
        gradients = {
            n: torch.zeros_like(x) if x.grad is None else x.grad.clone() for n, x in parameters.items()
        }
        if clip_grad_norm:
            nn.utils.clip_grad_norm_(parameters.values(), clip_grad_norm)
        updater.step()
        if schedule:
            schedule.step()
        steps.append({"grad": gradients, "state": copy.deepcopy(plain.state_dict())})
    return steps


def check_same_as_single(ranks: Sequence[Sequence[Any]], single: Sequence[Any], **bounds: float) -> None:
    """What `train` gave on each rank must be close to what it gave in one process."""
    for number, expected in enumerate(single):
        for rank, steps in enumerate(ranks):
            name = f"against the single run, in step {number + 1}, rank {rank}"
            require_close(steps[number], expected, name, **bounds)


# The start and the end of a script.


class Undecided(RuntimeError):
    """The check neither passed nor failed, or could not run."""


def run_cases(cases: Mapping[str, Callable[[], None]]) -> None:
    """Runs all cases, and then raises if any did not pass. An op that raises fails its case too."""
    problems: list[Exception] = []
    for name, case in cases.items():
        try:
            case()
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            kind = Undecided if isinstance(error, Undecided | ImportError) else AssertionError
            cause = "" if isinstance(error, kind) else f"{type(error).__name__}: "
            problems.append(kind(f"{name}: {cause}{str(error).strip()}".partition("\n")[0]))
        else:
            print(f"passed: {name}")
    if problems:
        kind = AssertionError if any(isinstance(each, AssertionError) for each in problems) else Undecided
        raise kind("\n".join(map(str, problems)))


def run_with_specrunner(setup: Any, case: Any) -> None:
    """Runs one case as `specrunner run` does, and raises unless it passes."""
    import specrunner
    from specrunner.core.cases import Job

    with specrunner.Runner() as runner:
        run = runner.run(specrunner.Plan((Job(setup, (case,)),)))
    (result,) = run.results
    sys.stdout.write(result.stdout)
    sys.stderr.write(result.stderr)
    if (verdict := result.verdict).status != "passed":
        kind = AssertionError if verdict.status == "failed" else Undecided
        raise kind(run.fatal or "\n".join((verdict.headline, *verdict.details)))


def temporary_folder() -> Path:
    """A folder that lasts until the script ends."""
    atexit.register(shutil.rmtree, folder := tempfile.mkdtemp())
    return Path(folder)


def data_file(encoded: str) -> str:
    """The path of a temporary `.pt` file with this content, which is in base64."""
    (file := temporary_folder() / "data.pt").write_bytes(base64.b64decode(encoded))
    return str(file)


def install(sources: dict[str, str]) -> None:
    """Lets this process and its workers import these files, ahead of any installed package."""
    try:
        import psutil  # noqa: F401
    except ImportError:
        # No verdict depends on it. It counts cores and free memory, and finds processes that an op left.
        sources["psutil.py"] = (
            "from os import cpu_count\n"
            "from types import SimpleNamespace\n"
            "def Process(): return SimpleNamespace(children=list)\n"
            "def virtual_memory(): return SimpleNamespace(available=float('inf'))\n"
        )
    folder = temporary_folder()
    for name, source in sources.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(source, encoding="utf-8")
    sys.path.insert(0, str(folder))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (str(folder), os.environ.get("PYTHONPATH"))))
