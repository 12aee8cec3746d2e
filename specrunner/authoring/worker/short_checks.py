"""A case as a few lines of plain torch. Where there are several ways, the most telling comes first."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from specrunner.authoring.standalone.checks import jacobian_entry
from specrunner.authoring.worker.short_subjects import builder, builder_of, construction
from specrunner.authoring.worker.sources import (
    Imports,
    NotShort,
    formula_source,
    parameter_list,
    value_source,
)
from specrunner.core.findings import WrongGradient
from specrunner.core.results import Status, Verdict
from specrunner.core.setups import TorchSettings
from specrunner.core.tolerances import GRADIENT_ATOL as ATOL
from specrunner.core.tolerances import GRADIENT_RTOL as RTOL
from specrunner.core.values import Computed, Formula, Written, parts_of
from specrunner.runtime.errors import OpRaised
from specrunner.runtime.inputs import Arguments, Values
from specrunner.runtime.subject import Subject
from specrunner.runtime.tensors import dtype_named
from specrunner.runtime.trial import Trial, run_check

_MOST_ENTRIES_FOR_TORCH = 600
"""torch's check calls the op twice for each entry, and builds the whole Jacobian."""
_STEPS = (1e-6, 1e-8, 1e-4, 1e-10, 1e-2)


def short_bodies(trial: Trial, verdict: Verdict, imports: Imports) -> Iterator[str]:
    name = trial.check.name
    autocast = trial.setup.settings.autocast
    if trial.setup.settings != TorchSettings(autocast=None if trial.setup.parallel else autocast):
        raise NotShort
    if trial.setup.parallel:
        # Importing the training loop is not worth it for other cases.
        from specrunner.authoring.worker.short_training import training_body

        yield training_body(trial, imports, _bounds(trial))
        return
    try:
        subject = trial.subject()
    except OpRaised:
        values = Values(trial.setup, trial.device, trial.draw)
        build = builder("build", values, Arguments.drawn(values), imports, construction(values, imports))
        yield f"{build}\n{_raises(trial.settings) if name == 'raises' else 'build()'}"
        return
    if name == "matches":
        yield _matches(trial, subject, imports)
        return
    if name in ("gradcheck", "gradgradcheck"):
        subject.move_off_constants()
    build = builder_of("build", subject, imports)
    if name == "runs":
        endings = [f"check_runs(build(){_keywords(trial.settings)})"]
    elif name == "raises":
        endings = [_raises(trial.settings)]
    elif name == "expect":
        endings = ["\n".join(_expect(trial, subject, imports))]
    else:
        endings = list(_gradient_checks(trial, subject, verdict, build, imports))
    yield from (f"{build}\n{ending}" for ending in endings)


def _keywords(settings: Mapping[str, Any]) -> str:
    return "".join(f", {key}={value!r}" for key, value in settings.items() if value is not None)


def _raises(settings: Mapping[str, Any]) -> str:
    kind = settings["type"].rpartition(".")[2] if "type" in settings else None
    return f"check_raises(build{_keywords({'kind': kind, 'message': settings.get('message')})})"


def _bounds(trial: Trial, *dtypes: str) -> str:
    bounds = trial.check.bounds(trial.setup, trial.setup.dtype, *dtypes)
    return _keywords({"rtol": bounds.rtol, "atol": bounds.atol})


def _expect(trial: Trial, subject: Subject, imports: Imports) -> Iterator[str]:
    settings, named = trial.settings, list(subject.arguments.named)
    results = {"output": "output", "model": "subject.model", "grad": "grad"}
    parameter_list([*named, *results, "subject", "actual", "expected"])

    def worked_out(formula: Formula, values: str) -> str:
        used = [name for name in (*named, "model") if name in formula.names]
        source = formula_source(formula, [*named, *results], subject.values, imports)
        arguments = ", ".join(results.get(name) or f"{values}[{name!r}]" for name in used)
        return f"(lambda {', '.join(used)}: {source})({arguments})" if used else source

    yield "subject = build()"
    yield "output = subject.forward(lambda tensor: tensor)"
    if any(type(part) is Formula and "grad" in part.code for part in parts_of(settings.values())):
        yield "grad = Gradients(subject.backward(output, torch.ones_like))"
    of = settings.get("of")
    name = of.text if of else "output"
    yield f"actual = {worked_out(of, 'subject.values') if of else 'output'}"
    if "shape" in settings:
        shape = tuple(settings["shape"])
        yield f"require(actual.shape == {shape}, {name!r} + f' has shape {{actual.shape}}, not {shape}')"
    if "dtype" in settings:
        dtype = dtype_named(settings["dtype"])
        yield f"require(actual.dtype == {dtype}, {name!r} + f' has dtype {{actual.dtype}}, not {dtype}')"
    if settings.get("finite") is False:
        raise NotShort
    if settings.get("finite"):
        yield f"require_finite(actual, {name!r})"
    if settings.keys() & {"min", "max"}:
        low, high = settings.get("min", -math.inf), settings.get("max", math.inf)
        yield f"require_within(actual, {name!r}, {value_source(low)}, {value_source(high)})"
    if "equals" in settings:
        equals = settings["equals"]
        if isinstance(equals, Computed):
            yield f"expected = {worked_out(equals.formula, 'build().values')}"
        else:
            exact = equals.values if isinstance(equals, Written) else subject.values.build(equals, "equals")
            yield f"expected = {value_source(exact, equals, 'equals', subject.values)}"
        yield f"require_close(actual, expected, {name!r}{_bounds(trial)})"


def _matches(trial: Trial, fresh: Subject, imports: Imports) -> str:
    """The check itself pairs the two sides, and only their buffers are the worse for its run."""
    settings = trial.settings
    once = Trial(trial.case, dataclasses.replace(trial.setup, repeat=1), trial.devices, trial.draw)
    run_check(once)
    if len(once.subjects) != 2:
        raise NotShort
    sides = zip(("build", "build_reference"), once.subjects, strict=True)
    lines = [builder_of(name, side, imports, _like(side.buffers(), fresh.buffers())) for name, side in sides]
    lines.append("subject, reference = build(), build_reference()")
    if "compile" in settings:
        backend = f", backend={settings['compile']!r}" * isinstance(settings["compile"], str)
        lines.append(f"reference.call = torch.compile(reference.call{backend})")
    extra = ", gradients=False" * bool(settings.get("numpy") or not settings.get("gradients", True))
    if settings.get("numpy"):
        extra += ", prepare=lambda tensor: tensor.numpy(force=True)"
    bounds = _bounds(trial, *filter(None, (settings.get("dtype"), trial.setup.settings.autocast)))
    return "\n".join([*lines, f"check_matches(subject, reference{bounds}{extra})"])


def _like(own: Mapping[str, Any], fresh: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: fresh[name].to(x) for name, x in own.items() if name in fresh and fresh[name].shape == x.shape
    }


def _gradient_checks(
    trial: Trial, subject: Subject, verdict: Verdict, build: str, imports: Imports
) -> Iterator[str]:
    settings, figures = trial.settings, verdict.data.get("gradient", {})
    if isinstance(verdict.finding, WrongGradient) and verdict.finding.strided:
        yield f"check_strided(build(), inputs={verdict.finding.strided == 'input'})"
        return
    if figures.get("pattern") == "nonlinear":
        yield "check_linear(build())"
        return
    if figures.get("pattern") in ("nan", "infinite") or (verdict.status.is_bad and not figures):
        yield "check_runs(build())"
    if figures.get("worst") and trial.check.name == "gradcheck":
        # Complex and sparse entries, for example, are beyond so short a check.
        with contextlib.suppress(LookupError, RuntimeError, TypeError, ValueError):
            yield from _wrong_entry(trial, figures["worst"][0], build, imports)
    wanted = settings.get("wrt")
    variables = {
        name: tensor
        for name, tensor in subject.variables().items()
        if not wanted or any(name == each or name.startswith((f"{each}.", f"{each}[")) for each in wanted)
    }
    is_torchs = settings.get("method", "auto") != "auto"
    is_small = sum(each.numel() for each in variables.values()) <= _MOST_ENTRIES_FOR_TORCH
    # Below double precision, torch's check fails right and wrong gradients alike.
    is_double = all(each.dtype.to_real().itemsize == 8 for each in variables.values())
    is_plain = not subject.values.symmetric and all(
        each.layout is torch.strided for each in variables.values()
    )
    if settings.get("forward_ad") or not is_plain:
        return
    if is_torchs or (is_small and is_double and (verdict.status is Status.PASSED or figures)):
        written = trial.check.tolerance(trial.setup.dtype)
        keywords = {key: settings.get(key) for key in ("eps", "nondet_tol")}
        keywords |= {"rtol": written.rtol, "atol": written.atol}
        keywords["fast_mode"] = settings.get("method") == "torch_fast" or None
        arguments = f"build(), {list(variables)}{_keywords(keywords)}"
        yield f"check_with_torch(torch.autograd.{trial.check.name}, {arguments})"


def _wrong_entry(trial: Trial, worst: Mapping[str, Any], build: str, imports: Imports) -> Iterator[str]:
    """Only with a step at which plain central differences give the value that the real check found."""
    output = worst["output"], tuple(worst["output_index"])
    variable = worst["variable"], tuple(worst["variable_index"])
    right, wrong = float(worst["numeric"]), float(worst["analytic"])
    written = trial.check.tolerance(trial.setup.dtype)
    rtol = RTOL if written.rtol is None else written.rtol
    atol = written.atol if written.atol is not None else float(f"{min(ATOL, RTOL * abs(right - wrong)):.1g}")
    exec(build, namespace := imports.namespace())
    for step in _STEPS:
        _, numeric = jacobian_entry(namespace["build"](), output, variable, step)
        if abs(numeric - right) <= (atol + rtol * abs(right)) / 4:
            label = f"d {output[0]}{list(output[1])} / d {variable[0]}{list(variable[1])}"
            yield (
                "# The entry of the Jacobian that is furthest off. The others are not checked here.\n"
                f"backward, numeric = jacobian_entry(build(), {output}, {variable}, step={step})\n"
                f"require(\n    abs(backward - numeric) <= {atol} + {rtol} * abs(numeric),\n"
                f"    {label!r} + f': backward gives {{backward}}, finite differences give {{numeric}}',\n)"
            )
            return
