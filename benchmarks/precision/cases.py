"""The benchmark's cases: right pairs in three dtypes, and planted faults."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor

from benchmarks.precision import op_db, ops
from benchmarks.precision.faults import SIZED, SIZES, UNSIZED, Fault
from benchmarks.precision.kernel import Draw, Kernel
from benchmarks.verdicts import is_held_out, seed_of

DTYPES = ("float32", "float16", "bfloat16")
HALVES = DTYPES[1:]
FAULTS_PER_KERNEL = 10
OP_DB = """
    addmm addmv addr addcmul addcdiv baddbmm dot mv lerp cumsum logaddexp logsumexp hypot xlogy sinc logit
    softmax log_softmax var std var_mean std_mean mean sum prod norm dist renorm trace linalg.cross
    linalg.vector_norm special.entr special.xlog1py sigmoid tanh index_add native_layer_norm layer_norm
    group_norm rms_norm instance_norm batch_norm normalize cosine_similarity pairwise_distance gelu silu mish
    elu celu selu softplus logsigmoid hardswish hardsigmoid glu prelu cross_entropy nll_loss mse_loss
    huber_loss smooth_l1_loss soft_margin_loss binary_cross_entropy binary_cross_entropy_with_logits
    poisson_nll_loss triplet_margin_loss adaptive_avg_pool2d interpolate.linear interpolate.bilinear
    interpolate.bicubic pad.reflect
"""


@dataclass(frozen=True)
class Builder:
    """A call that builds an op, which can be made here or written into a spec."""

    function: Callable[..., Any]
    arguments: dict[str, Any]

    def __call__(self, **changes: Any) -> Any:
        return self.function(**self.arguments | changes)

    def spec(self) -> dict[str, Any]:
        return {f"{self.function.__module__}.{self.function.__name__}": self.arguments}


@dataclass(frozen=True)
class Case:
    pair: str
    """What is compared. Its dtypes and forms are all held out, or none is."""
    dtype: str
    op: Builder
    reference: Builder
    inputs: dict[str, Tensor]
    weights: dict[str, Tensor] = field(default_factory=dict)
    form: str = ""
    reference_dtype: str | None = None
    against_itself: bool = False
    """specrunner is not given the reference, which then serves only as the other rules' baseline."""
    is_fault: bool = False

    @property
    def name(self) -> str:
        return f"{self.pair} ({', '.join(filter(None, (self.dtype, self.form)))})"

    @property
    def half_only(self) -> bool:
        return bool(self.op.arguments.get("half_only"))

    def test(self, stem: Path) -> dict[str, Any]:
        """The case as a test of a spec. Its tensors go into files whose names start with `stem`."""
        matches = {} if self.against_itself else {"op": self.reference.spec()}
        if self.reference_dtype:
            matches["dtype"] = self.reference_dtype
        path = _save(self.inputs, f"{stem}-inputs.safetensors")
        inputs = {
            name: {"file": path, "key": name, "requires_grad": tensor.requires_grad}
            for name, tensor in self.inputs.items()
        }
        test = {"name": self.name, "op": self.op.spec(), "dtype": self.dtype, "inputs": inputs}
        if self.weights:
            test["weights"] = _save(self.weights, f"{stem}-weights.safetensors")
        return test | {"checks": [{"matches": matches}]}


def cases(folder: Path, seed: int, text: str = "", held_out: bool = False) -> list[Case]:
    """The cases whose name holds `text`. `folder` takes the files that their ops load."""

    def wanted(pair: str, name: str) -> bool:
        return text in name and (held_out or not is_held_out(pair))

    found = list(_module_cases(seed))
    for kernel in ops.BY_NAME.values():
        found += [*_right_cases(kernel, seed), *_bug_cases(kernel, seed), *_fault_cases(kernel, seed)]
    for name in OP_DB.split():
        pair = f"op_db {name}"
        found += [_op_db_case(name, d, folder, seed) for d in DTYPES if wanted(pair, f"{pair} ({d})")]
    return [case for case in found if wanted(case.pair, case.name)]


def _save(tensors: dict[str, Tensor], path: str) -> str:
    save_file({name: tensor.detach().contiguous().clone() for name, tensor in tensors.items()}, path)
    return path


def _draw(draws: dict[str, Draw], dtype: str) -> dict[str, Tensor]:
    drawn = {name: draw() for name, draw in draws.items()}
    return {
        name: tensor.to(getattr(torch, dtype)).requires_grad_() if tensor.is_floating_point() else tensor
        for name, tensor in drawn.items()
    }


def _kernel_case(kernel: Kernel, label: str, dtype: str, seed: int, **settings: Any) -> Case:
    pair = f"{kernel.name}: {label}" if label else kernel.name
    torch.manual_seed(seed_of(pair, seed))
    forms = {"half_only": "half only", "right_in_float64": "right in float64"}
    return Case(
        pair,
        dtype,
        Builder(ops.fused, {"name": kernel.name, **settings}),
        Builder(ops.reference, {"name": kernel.name}),
        _draw(kernel.inputs, dtype),
        _draw(kernel.weights, dtype),
        form=", ".join(form for key, form in forms.items() if settings.get(key)),
        is_fault=bool(label),
    )


def _against_itself(case: Case) -> Case:
    return replace(case, form="against itself", reference_dtype="float64", against_itself=True)


def _against_float32(case: Case) -> Case:
    return replace(case, form=f"{case.form}, against float32", reference_dtype="float32")


def _right_cases(kernel: Kernel, seed: int) -> Iterator[Case]:
    for dtype in DTYPES:
        case = _kernel_case(kernel, "", dtype, seed)
        yield from (case, _against_itself(case))
    for dtype in HALVES:
        case = _kernel_case(kernel, "", dtype, seed, half_only=True)
        yield from (case, _against_float32(case))


def _bug_cases(kernel: Kernel, seed: int) -> Iterator[Case]:
    for bug in kernel.bugs:
        picks = random.Random(seed_of(kernel.name, bug))
        yield _kernel_case(kernel, bug, picks.choice(DTYPES), seed, bug=bug)
        yield _kernel_case(kernel, bug, picks.choice(HALVES), seed, bug=bug, half_only=True)
    for bug in kernel.rounding_bugs:
        for dtype in HALVES:
            yield _kernel_case(kernel, bug, dtype, seed, bug=bug)
            yield _kernel_case(kernel, bug, dtype, seed, bug=bug, half_only=True)
        yield _against_itself(_kernel_case(kernel, bug, "bfloat16", seed, bug=bug))


def _fault_cases(kernel: Kernel, seed: int) -> Iterator[Case]:
    """Which faults there are does not depend on the seed, so neither does the held-out third."""
    picks = random.Random(seed_of(kernel.name))
    floating = [name for name, draw in (kernel.inputs | kernel.weights).items() if draw().is_floating_point()]
    output = kernel.function(*(draw() for draw in (kernel.inputs | kernel.weights).values()))
    is_scalar = isinstance(output, Tensor) and not output.ndim
    kinds = ["scale", *picks.sample([*SIZED, *UNSIZED][1:], FAULTS_PER_KERNEL - 1)]
    halves = picks.sample(range(len(kinds)), len(kinds) // 2)
    for number, kind in enumerate(kinds):
        in_output = picks.random() < 0.5 and (kind == "scale" or not is_scalar)
        fault = Fault(
            kind, picks.choice(SIZES), picks.randrange(1000), None if in_output else picks.choice(floating)
        )
        half_only, unusual = number in halves, picks.random() < 0.25
        settings = {"half_only": half_only, "right_in_float64": unusual and not half_only}
        dtype = picks.choice(HALVES if half_only else DTYPES)
        case = _kernel_case(kernel, str(fault), dtype, seed, fault=list(astuple(fault)), **settings)
        yield _against_float32(case) if unusual and half_only else case


def _module_cases(seed: int) -> Iterator[Case]:
    for name, (build, draw) in ops.MODULES.items():
        for dtype in DTYPES:
            torch.manual_seed(seed_of(name, seed))
            weights = build().to(getattr(torch, dtype)).state_dict()
            op = Builder(ops.module, {"name": name})
            yield _against_itself(Case(name, dtype, op, op, _draw({"x": draw}, dtype), weights))


def _op_db_case(name: str, dtype: str, folder: Path, seed: int) -> Case:
    """The op's largest sample of up to 20,000 entries whose results are finite."""
    drawn = op_db.samples(op_db.database()[name], getattr(torch, dtype), seed_of(name, seed))
    sized = [(sum(map(torch.numel, tensors)), call, tensors) for call, tensors in drawn]
    call, tensors = next(
        (call, tensors)
        for size, call, tensors in sorted(sized, key=lambda entry: -entry[0])
        if size <= 20_000 and all(y.numel() and y.isfinite().all() for y in call(*tensors))
    )
    saved = {"path": call.save(folder / f"{name}-{dtype}.pickle")}
    inputs = {f"x{number}": tensor for number, tensor in enumerate(tensors)}
    return Case(
        f"op_db {name}", dtype, Builder(op_db.load, saved), Builder(op_db.load_decomposed, saved), inputs
    )
