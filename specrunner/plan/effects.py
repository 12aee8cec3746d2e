"""Finds checks that make no sense in a mode, and settings that can have no effect."""

from __future__ import annotations

from collections.abc import Iterator

from specrunner.core.modes import Parallel
from specrunner.core.setups import Setup, Train
from specrunner.core.values import Formula, parts_of
from specrunner.plan.setups import PlannedCheck
from specrunner.plan.usage import place_of
from specrunner.spec.files import WrittenTest
from specrunner.spec.nodes import Problem
from specrunner.spec.wording import listed

_CAST_BY_AUTOCAST = ("float32", "float16", "bfloat16")


def misplaced_checks(checks: tuple[PlannedCheck, ...], mode: str) -> Iterator[Problem]:
    for each in checks:
        modes = each.manifest.modes
        if mode in modes:
            continue
        ways = (
            [f"`parallel` with the mode {listed(parallel)}"]
            if (parallel := sorted(modes - {"single", "train"}))
            else []
        )
        if "single" in modes:
            ways.insert(0, "a test without `parallel`")
        elif "train" in modes:
            ways.insert(0, "`train`")
        where = "in this test" if mode in ("single", "train") else f"with `mode: {mode}`"
        yield Problem(
            each.place, f"`{each.check.name}` makes no sense {where}. It needs {', or '.join(ways)}."
        )


def idle_settings(test: WrittenTest, setup: Setup, checks: tuple[PlannedCheck, ...]) -> Iterator[Problem]:
    if setup.call and "model" not in setup.call.names:
        message = "`call` does not use `model`, so the op would never run. Write it like `model(x)`."
        yield Problem(test.place("call"), message)
    if setup.call and "model" in {**setup.inputs, **setup.options, **setup.given}:
        message = "In `call`, `model` is the op, so no value can have that name. Rename the value."
        yield Problem(test.place("call"), message)
    if setup.settings.default_dtype not in (None, "float64", *_CAST_BY_AUTOCAST):
        yield Problem(
            place_of(test, "settings", "default_dtype"),
            f"`default_dtype` cannot be {setup.settings.default_dtype}. "
            "Choose from `float64`, `float32`, `float16` or `bfloat16`.",
        )
    if _is_nameless_tensor(setup, checks):
        yield Problem(test.place("inputs"), "Each tensor under `inputs` needs a name:\nx: {shape: [3, 4]}")
    if setup.settings.autocast and not _has_something_to_cast(setup):
        yield Problem(
            place_of(test, "settings", "autocast"),
            f"`autocast` has no effect on {setup.dtype}, which it never casts. Set `dtype: float32`.",
        )
    if setup.parallel:
        for path, message in _idle_parallel_keys(setup.parallel, (setup.train or Train()).steps):
            yield Problem(place_of(test, "parallel", *path), message)


def _is_nameless_tensor(setup: Setup, checks: tuple[PlannedCheck, ...]) -> bool:
    """Whether `inputs: {shape: [3]}` describes a tensor, and is no argument as it is for `torch.zeros`."""
    if next(iter(setup.inputs), None) != "shape" or setup.call or isinstance(setup.op, Formula):
        return False
    if any(hasattr(part, "traits") for part in parts_of(setup.inputs.values())):
        return False
    return "fill" in setup.inputs or any(each.check.name == "gradcheck" for each in checks)


def _has_something_to_cast(setup: Setup) -> bool:
    return setup.dtype in _CAST_BY_AUTOCAST or any(
        part.traits.dtype in _CAST_BY_AUTOCAST
        for part in parts_of([setup.inputs, setup.options, setup.given])
        if hasattr(part, "traits")
    )


def _idle_parallel_keys(parallel: Parallel, steps: int) -> Iterator[tuple[tuple[str, ...], str]]:
    more_steps = f"training ends after step {steps}. Lower it, or raise `steps` under `train`."
    if parallel.mode == "bmuf" and parallel.block_steps > steps:
        yield (
            ("block_steps",),
            f"With `block_steps: {parallel.block_steps}` no block is ever finished: {more_steps}",
        )
    if not (fault := parallel.fault):
        return
    if fault.step > steps:
        yield ("fault", "step"), f"A `fault` at step {fault.step} has no effect: {more_steps}"
    if fault.rank >= parallel.world_size:
        ranks = f"the {parallel.world_size} ranks are numbered 0 to {parallel.world_size - 1}"
        yield ("fault", "rank"), f"A `fault` on rank {fault.rank} has no effect: {ranks}."
    if fault.seconds is not None and fault.action != "delay":
        yield (
            ("fault", "seconds"),
            f"`seconds` has no effect on a `fault` of `{fault.action}`. It is for `delay`.",
        )
