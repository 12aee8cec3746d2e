"""Mistakes that show only when a test's keys are seen together.

These are checks in the wrong mode, settings that can have no effect, and names that clash.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any

from specrunner.core import wording
from specrunner.core.checks import BUILT_IN
from specrunner.core.hunts import Hunt
from specrunner.core.modes import MODES, ONE_PROCESS_MODES, TRAINING_MODES, Parallel
from specrunner.core.setups import Setup, Train, mode_of
from specrunner.core.values import Call, Computed, Dict, Formula, Saved, names_in, parts_of, saved_model_in
from specrunner.plan.setups import PlannedCheck
from specrunner.spec.files import WrittenTest
from specrunner.spec.nodes import Entries, Node, Problem
from specrunner.spec.scope import FAILED
from specrunner.spec.wording import one_of, quoted

MAPPED_RANK_MODES = ("ddp", "bmuf", "custom")
"""Those in which ranks can train a module that has a `device_map`."""

_CAST_BY_AUTOCAST = ("float32", "float16", "bfloat16")


def misplaced_checks(checks: tuple[PlannedCheck, ...], mode: str) -> Iterator[Problem]:
    """A problem for each check that cannot run in `mode`."""
    for each in checks:
        modes = each.check.manifest.modes
        if mode in modes:
            continue
        ways = (
            [f"`parallel` with the mode {one_of(parallel)}"]
            if (parallel := sorted(modes - ONE_PROCESS_MODES))
            else []
        )
        if "single" in modes:
            ways.insert(0, "a test without `parallel`")
        elif "train" in modes:
            ways.insert(0, "`train`")
        where = "in this test" if mode in ONE_PROCESS_MODES else f"with `mode: {mode}`"
        yield Problem(
            each.place, f"`{each.check.name}` makes no sense {where}. It needs {', or '.join(ways)}."
        )


def ineffective_settings(
    test: WrittenTest, setup: Setup, checks: tuple[PlannedCheck, ...]
) -> Iterator[Problem]:
    """A problem for each key that the test's other keys leave without effect."""
    if setup.call and "model" not in setup.call.names:
        message = "`call` does not use `model`, so the op would never run. Write it like `model(x)`."
        yield Problem(test.place("call"), message)
    if setup.call and "model" in setup.named:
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
    if setup.train and setup.train.step:
        for key in ("loss", "accumulate", "clip_grad_norm"):
            if getattr(setup.train, key) != getattr(Train(), key):
                message = (
                    f"`{key}` has no effect beside `step`, which does the whole step. Do that in your step."
                )
                yield Problem(place_of(test, "train", key), message)
    if setup.parallel:
        yield from _device_map_conflicts(test, setup, setup.parallel)
        for path, message in setup.parallel.conflicts():
            yield Problem(place_of(test, "parallel", *path), message)
        for path, message in _ineffective_parallel_keys(setup.parallel, (setup.train or Train()).steps):
            yield Problem(place_of(test, "parallel", *path), message)


def _device_map_conflicts(test: WrittenTest, setup: Setup, parallel: Parallel) -> Iterator[Problem]:
    if setup.device_map and parallel.mode not in (*MAPPED_RANK_MODES, "pool"):
        message = (
            f"`mode: {parallel.mode}` needs the whole module on one device, so it takes no `device_map`."
        )
        yield Problem(test.place("device_map"), f"{message} Use {one_of(MAPPED_RANK_MODES)}.")
    elif parallel.backend == "nccl" and "cpu" in setup.device_map.values():
        message = "nccl cannot exchange what `device_map` keeps on the CPU. Remove `backend`, or use `gloo`."
        yield Problem(place_of(test, "parallel", "backend"), message)


def missing_gradients(setup: Setup, check: PlannedCheck) -> Iterator[Problem]:
    """A problem if the check needs gradients, and the op or its reference is a model that has none."""
    settings = check.check.settings
    ops = [setup.op, *([settings["op"]] if "op" in settings and not check.check.plugin else [])]
    without = [saved for saved in map(saved_model_in, ops) if saved and not saved.has_gradients]
    if without and (
        check.check.manifest in (BUILT_IN["gradcheck"], BUILT_IN["gradgradcheck"])
        or setup.mode in TRAINING_MODES
        or any(settings.get(key) is True for key in ("gradients", "backward", "every_parameter"))
    ):
        yield Problem(
            check.place, f"{quoted(without[0].path)} computes outputs only, and this needs gradients."
        )


def _is_nameless_tensor(setup: Setup, checks: tuple[PlannedCheck, ...]) -> bool:
    """Whether `inputs: {shape: [3]}` describes a tensor, and is no argument as it is for `torch.zeros`."""
    if next(iter(setup.inputs), None) != "shape" or setup.call or isinstance(setup.op, Formula):
        return False
    if any(hasattr(part, "traits") for part in parts_of(setup.inputs.values())):
        return False
    # The default check of a plain test needs a tensor.
    needs_tensor = BUILT_IN[MODES[mode_of(None, None)].default_check]
    return "fill" in setup.inputs or any(each.check.manifest is needs_tensor for each in checks)


def _has_something_to_cast(setup: Setup) -> bool:
    return setup.dtype in _CAST_BY_AUTOCAST or any(
        part.traits.dtype in _CAST_BY_AUTOCAST
        for part in parts_of(setup.named.values())
        if hasattr(part, "traits")
    )


def _ineffective_parallel_keys(parallel: Parallel, steps: int) -> Iterator[tuple[tuple[str, ...], str]]:
    more_steps = f"training ends after step {steps}. Lower it, or raise `steps` under `train`."
    if parallel.block_steps > steps:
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


GROUPS = ("inputs", "options", "given")


def place_of(test: WrittenTest, *path: str) -> Node:
    """The key at `path`, or the nearest one above it that is written out."""
    place, node = test.place(path[0]), test.get(path[0])
    for key in path[1:]:
        if isinstance(node, Entries) and key in node.keys:
            place, node = node.keys[key], node.values[key]
    return place


def conflicts(test: WrittenTest, fields: Mapping[str, Any]) -> Iterator[Problem]:
    """Keys that contradict the op, names that stand for two values, and formulas that need each other."""
    if "eval" in test.own and fields["eval"] is False and isinstance(fields.get("op"), Saved):
        yield Problem(
            test.place("eval"), "`eval: false` has no effect: a saved model runs in evaluation mode."
        )
    groups: dict[str, str] = {}
    needs = {}
    for group in GROUPS:
        values = fields.get(group)
        for name, value in values.items() if isinstance(values, dict) else ():
            if (first := groups.setdefault(name, group)) != group:
                message = (
                    f"{quoted(name)} is under both `{first}` and `{group}`. Keep one, or rename the other."
                )
                yield Problem(place_of(test, group, name), message)
            if type(value) in (Computed, list, Dict, Call):
                needs[name] = names_in([value])
    if not any(needs.values()):
        return
    try:
        TopologicalSorter({name: sorted(needed) for name, needed in needs.items()}).prepare()
    except CycleError as error:
        circle = error.args[1][::-1]
        chain = " needs ".join(map(quoted, circle))
        message = f"These formulas go round in a circle: {chain}. Give one of them a value of its own."
        yield Problem(place_of(test, groups[circle[0]], circle[0]), message)


def unknown_kept_names(
    test: WrittenTest, fields: Mapping[str, Any], variables: Iterable[str]
) -> Iterator[Problem]:
    """Names under `hunt.keep` that the test lacks. One under `defaults` may be meant for other tests."""
    if "hunt" in test.own and isinstance(hunt := fields["hunt"], Hunt) and FAILED not in fields.values():
        known = [*(name for group in GROUPS for name in fields.get(group, ())), *variables]
        for name in hunt.keep:
            if name not in known:
                message = f"`keep` names {quoted(name)}, which is no value or variable of this test."
                yield Problem(place_of(test, "hunt", "keep"), message + wording.suggestion(name, known))
