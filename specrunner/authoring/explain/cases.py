"""Everything that bears on one case, under short labels."""

from __future__ import annotations

import dataclasses
import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from specrunner.authoring.explain.tolerances import tolerance_in_words
from specrunner.authoring.explain.values import formula_in_words, op_in_words, value_in_words
from specrunner.authoring.spelling import spelled
from specrunner.core.cases import Case, Plan
from specrunner.core.modes import Parallel
from specrunner.core.setups import Setup, Train
from specrunner.core.values import Call, Chain, Formula, Name, Stored
from specrunner.core.wording import counted
from specrunner.report.text import one_line, time_span
from specrunner.spec.files import WrittenTest, read_spec
from specrunner.spec.schema import definition

_WIDTH, _LABEL_WIDTH = 100, 13
_MODES = {
    "data_parallel": "nn.DataParallel, with the batch shared out among {0.world_size} replicas",
    "ddp": "DistributedDataParallel at a world size of {0.world_size}: a process for each slice of the batch",
    "fsdp": "fully_shard at a world size of {0.world_size}: a process for each slice of the batch",
    "bmuf": "block momentum at a world size of {0.world_size}: each process trains alone between averages",
    "pool": "a pool of processes, on {0.samples} independent draws of the inputs",
}


def explanations(plan: Plan) -> Iterator[str]:
    tests = {path: {test.name: test for test in read_spec(Path(path), path).tests} for path in plan.sources}
    for job in plan.jobs:
        for case in job.cases:
            lines = [one_line(case.info.id), ""]
            earlier = ""
            for label, words in _facts(case, job.setup, tests[case.info.path][case.info.test]):
                start = f"  {'' if label == earlier else label}".ljust(_LABEL_WIDTH)
                lines += textwrap.wrap(
                    words,
                    _WIDTH,
                    initial_indent=start,
                    subsequent_indent=" " * (_LABEL_WIDTH + 2),
                    break_on_hyphens=False,
                )
                earlier = label
            yield "\n".join(lines) + "\n"


def _facts(case: Case, setup: Setup, test: WrittenTest) -> Iterator[tuple[str, str]]:
    info = case.info
    yield "Written", f"in {info.path}, from line {info.line}. {info.description}"
    if case.skip is not None:
        yield "Skipped", f"so nothing below happens. {case.skip}"
    if case.problem:
        yield "Mistake", f"which makes this case an error: {case.problem.message}"
    if info.row:
        yield "Variables", ", ".join(f"{name} = {value}" for name, value in info.row.items())
    yield from (("Op", words) for words in _op(setup))
    for label, values in (("Inputs", setup.inputs), ("Options", setup.options), ("Given", setup.given)):
        for name, value in values.items():
            yield label, f"{name}: {value_in_words(value, setup, is_input=label == 'Inputs')}"
    if setup.parallel:
        yield "Parallel", _MODES[setup.mode].format(setup.parallel)
        unset = Parallel(setup.mode, setup.parallel.world_size, setup.parallel.samples)
        yield from (("Parallel", words) for words in _changed(setup.parallel, unset, setup))
    if setup.mode not in ("single", "pool") and case.check.manifest.judges_training:
        yield from (("Training", words) for words in _training(setup.train or Train(), setup))
    yield from (("Check", words) for words in _check(case, setup))
    if tolerance := list(tolerance_in_words(case.check, setup, test)):
        yield "Tolerance", "an entry may be off by atol + rtol × the size of the right value"
        yield from (("Tolerance", words) for words in tolerance)
    yield from (("Runs", words) for words in _conditions(case, setup))


def _op(setup: Setup) -> Iterator[str]:
    yield op_in_words(setup.op, setup)
    if setup.imports:
        yield f"is looked up after importing {', '.join(module.dotted for module in setup.imports)}"
    if setup.call:
        yield f"is `model` in {formula_in_words(setup.call, setup)}"
    elif not isinstance(setup.op, Formula):
        arguments = [*setup.inputs, *(f"{name}={name}" for name in setup.options)]
        yield f"is called with ({', '.join(arguments)})"
    if setup.eval:
        yield "is in evaluation mode"
    if isinstance(setup.weights, Stored):
        yield f"takes its weights from {setup.weights.path}"
    elif isinstance(setup.weights, Mapping):
        yield from (f"has {name} set to {value_in_words(x, setup)}" for name, x in setup.weights.items())
    elif setup.weights:
        yield "has its weights drawn at random"


def _training(train: Train, setup: Setup) -> Iterator[str]:
    optimizer = op_in_words(train.optimizer, setup) if train.optimizer else "optim.SGD(lr=0.1)"
    yield f"{counted(train.steps, 'step')} of {optimizer}"
    default_loss = "the mean squared distance from a random target"
    yield f"loss: {formula_in_words(train.loss, setup) if train.loss else default_loss}"
    yield from _changed(train, Train(train.loss, train.optimizer, steps=train.steps), setup)


def _check(case: Case, setup: Setup) -> Iterator[str]:
    name, settings = case.check.name, case.check.settings
    schema = definition("checkSettings")["properties"].get(name) or case.check.manifest.settings_schema or {}
    # The tolerance has its own lines, which know what this case's is.
    yield f"{name}: {schema.get('description', 'a check from another package.').partition(' By default')[0]}"
    for key, value in settings.items():
        about = schema.get("properties", {}).get(key, {}).get("description", "").partition(". ")[0]
        yield f"{key}: {_setting(value, setup)}" + (f"  ({about.rstrip('.')})" if about else "")


def _conditions(case: Case, setup: Setup) -> Iterator[str]:
    limit = time_span(setup.timeout).removesuffix(" 0 s")
    yield f"on {setup.device}, in {setup.dtype}, with seed {setup.seed}, for at most {limit}"
    if setup.repeat > 1:
        yield f"on {setup.repeat} fresh draws of the inputs, and stops at the first that fails"
    if setup.retries:
        yield f"again if it fails, up to {counted(setup.retries, 'time')}"
    if needs := list(_changed(setup.requires, type(setup.requires)(), setup)):
        yield f"only where there is {'; '.join(needs)}, and is skipped elsewhere"
    yield from (f"with the environment variable {name}={value}" for name, value in setup.env.items())
    yield from (
        f"with the setting {each}" for each in _changed(setup.settings, type(setup.settings)(), setup)
    )
    if case.known_failure is not None:
        yield f"as a known failure: it is skipped if it fails, and fails if it passes. {case.known_failure}"


def _changed(record: Any, unset: Any, setup: Setup) -> Iterator[str]:
    for field in dataclasses.fields(record):
        if (value := getattr(record, field.name)) != getattr(unset, field.name, None):
            yield f"{field.name}: {_setting(value, setup)}"


def _setting(value: Any, setup: Setup) -> str:
    if isinstance(value, Name | Call | Chain | Formula):
        return op_in_words(value, setup)
    if isinstance(value, Mapping):
        return ", ".join(f"{key} = {_setting(item, setup)}" for key, item in value.items())
    if dataclasses.is_dataclass(value) and type(value).__module__ == Setup.__module__:
        return ", ".join(_changed(value, None, setup))
    return spelled(list(value)) if isinstance(value, tuple) else value_in_words(value, setup)
