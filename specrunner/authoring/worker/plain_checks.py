"""The checks that can be written as a few lines of plain torch.

Nothing need be added here for a new check or key: a case that has one is exported as a call of specrunner.
"""

from __future__ import annotations

import contextlib
import dataclasses
import math
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import nn

from specrunner.authoring.worker.plain_ops import (
    Imports,
    NoPlainForm,
    argument_sources,
    builder,
    builder_of,
    call_source,
    construction,
    formula_source,
    model_lines,
    parameter_list,
    tensor_source,
    value_source,
    values_source,
)
from specrunner.authoring.worker.script_library import jacobian_entry
from specrunner.core.findings import WrongGradient
from specrunner.core.modes import Parallel
from specrunner.core.results import Status, Verdict
from specrunner.core.setups import Train
from specrunner.core.tolerances import GRADIENT_RTOL
from specrunner.core.values import Call, Computed, Formula, Name, Written, parts_of
from specrunner.runtime.errors import OpRaised
from specrunner.runtime.inputs import Arguments, Values
from specrunner.runtime.references import pair_weights
from specrunner.runtime.subject import Subject
from specrunner.runtime.tensors import dtype_named
from specrunner.runtime.trial import Trial, run_check
from specrunner.spec.spelling import changed_fields
from specrunner.training.batches import Batch
from specrunner.training.context import RankContext
from specrunner.training.losses import Loss

_MOST_ENTRIES_FOR_TORCH = 600
"""torch's check calls the op twice for each entry, and builds the whole Jacobian."""
_STEPS = (1e-6, 1e-8, 1e-4, 1e-10, 1e-2)
_WRAPPER_KEYS = ("broadcast_buffers", "bucket_cap_mb", "find_unused_parameters", "static_graph")
_GRADIENT_KEYS = "wrt eps forward_ad nondet_tol linear method"
_CHECK_KEYS = {
    "gradcheck": _GRADIENT_KEYS,
    "gradgradcheck": _GRADIENT_KEYS,
    "runs": "backward every_parameter",
    "expect": "of equals shape dtype min max finite",
    "raises": "type message",
    "matches": "op options device dtype layout compile numpy gradients autocast weights",
    "same_as_single": "",
}
_TEST_KEYS = (
    "op folder import_paths imports inputs options given call device dtype eval weights parallel train "
    "seed run_seed repeat timeout retries requires env settings"
)


def _require_known_keys(trial: Trial) -> None:
    """Code that ignored a key could give the right verdict by chance, so each key must be listed here."""
    setup, check = trial.setup, trial.check
    if check.plugin or check.name not in _CHECK_KEYS:
        raise NoPlainForm
    written_and_known = [(check.settings, _CHECK_KEYS[check.name]), (changed_fields(setup), _TEST_KEYS)]
    if check.name == "same_as_single" and setup.parallel and setup.mode == "ddp":
        parallel_keys = " ".join(("mode world_size backend barrier_timeout transform", *_WRAPPER_KEYS))
        train_keys = "loss optimizer scheduler steps accumulate clip_grad_norm"
        written_and_known += [
            (changed_fields(setup.parallel), parallel_keys),
            (changed_fields(setup.train or Train()), train_keys),
            (changed_fields(setup.settings), ""),
        ]
    elif setup.parallel or (setup.train and check.manifest.judges_training):
        raise NoPlainForm
    else:
        written_and_known.append((changed_fields(setup.settings), "autocast"))
    if any(written.keys() - known.split() for written, known in written_and_known):
        raise NoPlainForm


def plain_bodies(trial: Trial, verdict: Verdict, imports: Imports) -> Iterator[str]:
    """Each way to write the case, the most telling first. Raises `NoPlainForm` if there is none."""
    _require_known_keys(trial)
    name = trial.check.name
    if trial.setup.parallel:
        yield _training(trial, imports)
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


def _bounds(trial: Trial) -> str:
    bounds = trial.check.bounds(trial.setup, trial.setup.dtype)
    return _keywords({"rtol": bounds.rtol, "atol": bounds.atol})


def _expect(trial: Trial, subject: Subject, imports: Imports) -> Iterator[str]:
    settings, named = trial.settings, list(subject.arguments.named)
    results = {"output": "output", "model": "tested.model", "grad": "grad"}
    parameter_list([*named, *results, "tested", "actual", "expected"])

    def worked_out(formula: Formula, values: str) -> str:
        used = [name for name in (*named, "model") if name in formula.names]
        source = formula_source(formula, [*named, *results], subject.values, imports)
        arguments = ", ".join(results.get(name) or f"{values}[{name!r}]" for name in used)
        return f"(lambda {', '.join(used)}: {source})({arguments})" if used else source

    yield "tested = build()"
    yield "output = tested.forward(lambda tensor: tensor)"
    if any(type(part) is Formula and "grad" in part.code for part in parts_of(settings.values())):
        yield "grad = Gradients(tested.backward(output, torch.ones_like))"
    of = settings.get("of")
    name = of.text if of else "output"
    yield f"actual = {worked_out(of, 'tested.values') if of else 'output'}"
    if "shape" in settings:
        shape = tuple(settings["shape"])
        yield f"require(actual.shape == {shape}, {name!r} + f' has shape {{actual.shape}}, not {shape}')"
    if "dtype" in settings:
        dtype = dtype_named(settings["dtype"])
        yield f"require(actual.dtype == {dtype}, {name!r} + f' has dtype {{actual.dtype}}, not {dtype}')"
    if settings.get("finite") is False:
        raise NoPlainForm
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
    """Runs the check, which builds both sides. That may change their buffers, so those come from `fresh`."""
    settings = trial.settings
    once = Trial(trial.case, dataclasses.replace(trial.setup, repeat=1), trial.devices, trial.draw)
    run_check(once)
    if len(once.subjects) != 2:
        raise NoPlainForm
    tested, reference = once.subjects
    fresh_reference, unequal = fresh, []
    if settings.get("weights", "copy") != "copy":
        fresh_reference = Subject(reference.setup, reference.device, trial.draw)
        equal = pair_weights(fresh, fresh_reference, settings["weights"])
        unequal = [name for name in fresh.parameters() if name not in equal]
    sides = ("build", tested, fresh), ("build_reference", reference, fresh_reference)
    lines = [builder_of(name, ran, imports, _like(ran.buffers(), new.buffers())) for name, ran, new in sides]
    lines.append("tested, reference = build(), build_reference()")
    if "compile" in settings:
        backend = f", backend={settings['compile']!r}" * isinstance(settings["compile"], str)
        lines.append(f"reference.call = torch.compile(reference.call{backend})")
    extra = ", gradients=False" * bool(settings.get("numpy") or not settings.get("gradients", True))
    if unequal:
        extra += f", unequal_weights={unequal}"
    if settings.get("numpy"):
        extra += ", prepare=lambda tensor: tensor.numpy(force=True)"
    return "\n".join([*lines, f"check_matches(tested, reference{_bounds(trial)}{extra})"])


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
    """A check of one entry, if central differences at some step give the value that the real check found."""
    output = worst["output"], tuple(worst["output_index"])
    variable = worst["variable"], tuple(worst["variable_index"])
    right, wrong = float(worst["numeric"]), float(worst["analytic"])
    bounds = trial.check.bounds(trial.setup, trial.setup.dtype)
    rtol, atol = bounds.rtol, bounds.atol
    if bounds.written.atol is None:
        # The default would hide the error of a tiny gradient.
        atol = float(f"{min(atol, rtol * abs(right - wrong)):.1g}")
    exec(build, namespace := imports.namespace())
    for step in _STEPS:
        _, numeric = jacobian_entry(namespace["build"](), output, variable, step)
        # Within the wide bounds of half precision, a useless step could agree by chance.
        if abs(numeric - right) <= (atol + min(rtol, GRADIENT_RTOL) * abs(right)) / 4:
            label = f"d {output[0]}{list(output[1])} / d {variable[0]}{list(variable[1])}"
            yield (
                "# The entry of the Jacobian that is furthest off. The others are not checked here.\n"
                f"backward, numeric = jacobian_entry(build(), {output}, {variable}, step={step})\n"
                f"require(\n    abs(backward - numeric) <= {atol} + {rtol} * abs(numeric),\n"
                f"    {label!r} + f': backward gives {{backward}}, finite differences give {{numeric}}',\n)"
            )
            return


def _training(trial: Trial, imports: Imports) -> str:
    """`same_as_single` under DDP."""
    setup, parallel, train = trial.setup, trial.setup.parallel, trial.setup.train or Train()
    assert parallel is not None
    if isinstance(train.optimizer, Formula) or isinstance(train.scheduler, Formula):
        raise NoPlainForm
    first_draw = trial.draw * train.steps
    subject = Subject(setup, trial.device, first_draw)
    batches = [Batch(subject, first_draw + step) for step in range(train.steps)]
    axes = batches[0].axes
    is_plain = isinstance(subject.model, nn.Module) and axes and axes.keys() <= subject.arguments.named.keys()
    if not is_plain or subject.arguments.layouts:
        raise NoPlainForm

    def made(factory: Name | Call, key: str, first: str) -> str:
        more = argument_sources(factory, subject.values, imports, key) if isinstance(factory, Call) else []
        return f"{imports.name(factory.dotted)}({', '.join([first, *more])})"

    model = model_lines(subject, imports, seed=f"{setup.seed % 2**31} + rank")
    if parallel.transform:
        model.append(f"model = {made(parallel.transform, 'transform', 'model')}")
    optimizer = made(train.optimizer or Call("optim.SGD", (), {"lr": 0.1}), "optimizer", "parameters")
    settings = ["batches=batches", f"axes={axes}", "loss=loss", f"optimizer=lambda parameters: {optimizer}"]
    if train.scheduler:
        settings.append(f"scheduler=lambda optimizer: {made(train.scheduler, 'scheduler', 'optimizer')}")
    settings += _written(train, ("accumulate", "clip_grad_norm"))
    wrapped = ", ".join(["build(rank)", *_written(parallel, _WRAPPER_KEYS)])
    names = parameter_list(["model", "rank", "world_size", *subject.arguments.named])
    size = parallel.world_size
    return "\n".join(
        [
            _block("def build(rank):", [*model, "return model"], ""),
            _block(f"def loss({names}):", list(_loss(subject, batches[0], imports)), ""),
            _block(
                "batches = [", [f"{values_source(each.values, each.arguments)}," for each in batches], "]"
            ),
            _block("settings = dict(", [f"{each}," for each in settings], ")\n"),
            _block(
                "def work(rank):",
                [f"return train(nn.parallel.DistributedDataParallel({wrapped}), rank, {size}, **settings)"],
                "",
            ),
            f"ranks = on_ranks(THIS_CASE, rank, {size}, work)",
            f"check_same_as_single(ranks, train(build(0), 0, 1, **settings){_bounds(trial)})",
        ]
    )


def _block(start: str, lines: list[str], end: str) -> str:
    return "\n".join([start, textwrap.indent("\n".join(lines), "    "), end])


def _written(record: Train | Parallel, keys: tuple[str, ...]) -> list[str]:
    return [f"{key}={value!r}" for key, value in changed_fields(record).items() if key in keys]


def _loss(subject: Subject, batch: Batch, imports: Imports) -> Iterator[str]:
    formula = (subject.setup.train or Train()).loss
    if formula is None or "output" in formula.names:
        yield f"output = {call_source(subject.values, imports)}"
    if formula:
        names = ["output", "model", "rank", "world_size", *subject.arguments.named]
        yield f"return {formula_source(formula, names, subject.values, imports)}"
        return
    # The default loss draws its targets when it first sees the outputs.
    context = RankContext((subject.device,))
    loss, (whole,) = Loss(None, subject, context), batch.slices(context, 1)
    loss(whole, whole.drawn, subject.model, subject.forward())
    targets = loss.targets.items()
    terms = [
        f"({name} - {tensor_source(x.to(subject.device))}).abs().square().mean()" for (name, _), x in targets
    ]
    yield f"return {' + '.join(terms)}"
