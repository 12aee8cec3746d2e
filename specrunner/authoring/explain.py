"""`explain`: a planned case in plain words. Nothing that the spec names is imported.

The words for a check or a mode come from the schema, the manifest and the mode's definition.
"""

from __future__ import annotations

import ast
import dataclasses
import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from specrunner.core.cases import Case, Plan, trains, why_not_hunted
from specrunner.core.checks import ANY_DTYPE, Check
from specrunner.core.modes import MODES, TRAINING_MODES
from specrunner.core.setups import Setup, Train
from specrunner.core.values import (
    Call,
    Chain,
    Computed,
    DeviceName,
    Dict,
    Filled,
    Formula,
    Here,
    Name,
    Op,
    Saved,
    Stored,
    TensorValue,
    Traits,
    Value,
    Written,
    saved_model_in,
)
from specrunner.core.wording import counted
from specrunner.report.text import one_line, shorten, time_span
from specrunner.spec.files import WrittenTest, read_spec
from specrunner.spec.nodes import Entries, Node
from specrunner.spec.schema import definition
from specrunner.spec.spelling import changed_fields, spelled, with_variables
from specrunner.spec.words import dtype_named

_WIDTH, _LABEL_WIDTH = 100, 13


def explanations(plan: Plan) -> Iterator[str]:
    """A text for each case, with everything that bears on it under short labels."""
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
            yield label, f"{name}: {_value_in_words(value, setup, is_input=label == 'Inputs')}"
    if setup.parallel:
        yield "Parallel", MODES[setup.mode].explanation.format(setup.parallel)
        others = _changed(setup.parallel, setup, "mode", "world_size", "samples")
        yield from (("Parallel", words) for words in others)
    if setup.mode in TRAINING_MODES and case.check.manifest.judges_training:
        yield from (("Training", words) for words in _training(setup.train or Train(), setup))
    elif setup.train:
        yield "Training", f"none: {case.check.name} looks at the untrained op, whatever `train` says"
    yield from (("Check", words) for words in _check(case, setup))
    yield from (("Tolerance", words) for words in _tolerance(case.check, setup, test))
    yield from (("Hunt", words) for words in _hunt(case, setup))
    yield from (("Runs", words) for words in _conditions(case, setup))


def _op(setup: Setup) -> Iterator[str]:
    yield _op_in_words(setup.op, setup)
    if setup.imports:
        yield f"is looked up after importing {', '.join(module.dotted for module in setup.imports)}"
    if setup.call:
        yield f"is `model` in {_formula_in_words(setup.call, setup)}"
    elif not isinstance(setup.op, Formula):
        arguments = [*setup.inputs, *(f"{name}={name}" for name in setup.options)]
        yield f"is called with ({', '.join(arguments)})"
    if setup.eval or (setup.eval is None and saved_model_in(setup.op)):
        yield "is in evaluation mode"
    yield from (f"keeps {name} on {device}" for name, device in setup.device_map.items())
    if isinstance(setup.weights, Stored):
        yield f"takes its weights from {setup.weights.path}"
    elif isinstance(setup.weights, Mapping):
        yield from (f"has {name} set to {_value_in_words(x, setup)}" for name, x in setup.weights.items())
    elif setup.weights:
        yield "has its weights drawn at random"


def _training(train: Train, setup: Setup) -> Iterator[str]:
    optimizer = _op_in_words(train.optimizer, setup) if train.optimizer else "optim.SGD(lr=0.1)"
    yield f"{counted(train.steps, 'step')} of {optimizer}"
    default_loss = "the mean squared distance from a random target"
    if train.loss or not train.step:
        yield f"loss: {_formula_in_words(train.loss, setup) if train.loss else default_loss}"
    yield from _changed(train, setup, "loss", "optimizer", "steps")


def _check(case: Case, setup: Setup) -> Iterator[str]:
    name, settings = case.check.name, case.check.settings
    schema = definition("checkSettings")["properties"].get(name) or case.check.manifest.settings_schema or {}
    # The tolerance has its own lines, which know what this case's is.
    yield f"{name}: {schema.get('description', 'a check from another package.').partition(' By default')[0]}"
    for key, value in settings.items():
        about = schema.get("properties", {}).get(key, {}).get("description", "").partition(". ")[0]
        if name == "matches" and not case.check.plugin and key in ("autocast", "weights"):
            yield _reference_autocast(value, setup) if key == "autocast" else _reference_weights(value)
        else:
            yield f"{key}: {_setting(value, setup)}" + (f"  ({about.rstrip('.')})" if about else "")


def _reference_autocast(dtype: str | bool, setup: Setup) -> str:
    theirs, ours = (
        f"under autocast to {each}" if each else "without autocast"
        for each in (dtype, setup.settings.autocast)
    )
    return f"autocast: the reference runs {theirs}, and the op {ours}"


def _reference_weights(choice: str | Stored) -> str:
    if choice == "copy":
        return "weights: the reference is given the op's, so only the code is compared"
    source = f"loads them from {choice.path}" if isinstance(choice, Stored) else "keeps its own"
    return f"weights: the reference {source}. Gradients are not compared for weights that differ"


def _hunt(case: Case, setup: Setup) -> Iterator[str]:
    if note := why_not_hunted(setup, case):
        yield note
    elif hunt := case.hunt:
        is_training = trains(setup, case)
        variations = counted(hunt.count(trains=is_training), "variation")
        yield (
            f"if the written inputs pass, up to {variations} of "
            f"{', '.join(hunt.families(trains=is_training))}"
        )
        yield from (
            f"${each.name} is varied as a size" for each in hunt.variables if each.name not in hunt.keep
        )
        yield from (f"{name} stays as it is written" for name in hunt.keep)
        yield from (
            f'an exception that says "{words}" is a stated limit, and no failure' for words in hunt.refuses
        )


def _conditions(case: Case, setup: Setup) -> Iterator[str]:
    limit = time_span(setup.timeout).removesuffix(" 0 s")
    dtype = "the model's own dtype" if setup.own_dtype else setup.dtype
    yield f"on {setup.device}, in {dtype}, with seed {setup.seed}, for at most {limit}"
    if setup.repeat > 1:
        yield f"on {setup.repeat} fresh draws of the inputs, and stops at the first that fails"
    if setup.retries:
        yield f"again if it fails, up to {counted(setup.retries, 'time')}"
    if needs := list(_changed(setup.requires, setup)):
        yield f"only where there is {'; '.join(needs)}, and is skipped elsewhere"
    yield from (f"with the environment variable {name}={value}" for name, value in setup.env.items())
    yield from (f"with the setting {each}" for each in _changed(setup.settings, setup))
    if case.known_failure is not None:
        yield f"as a known failure: it is skipped if it fails, and fails if it passes. {case.known_failure}"
        if case.known_message:
            yield f'and stays a failure if its report lacks "{case.known_message}"'


def _changed(record: Any, setup: Setup, *already_said: str) -> Iterator[str]:
    for name, value in changed_fields(record).items():
        if name not in already_said:
            yield f"{name}: {_setting(value, setup)}"


def _setting(value: Any, setup: Setup) -> str:
    if isinstance(value, Op):
        return _op_in_words(value, setup)
    if isinstance(value, Mapping):
        return ", ".join(f"{key} = {_setting(item, setup)}" for key, item in value.items())
    if dataclasses.is_dataclass(value) and not isinstance(value, TensorValue | Dict | Here):
        return ", ".join(_changed(value, setup))
    return spelled(list(value)) if isinstance(value, tuple) else _value_in_words(value, setup)


def _tolerance(check: Check, setup: Setup, test: WrittenTest) -> Iterator[str]:
    """The bounds in force and the origin of each, or nothing for a check that has no use for them."""
    if (rule := check.tolerance_rule(setup)) is None:
        return
    dtype, bounds = check.compared_dtype(setup, setup.dtype), check.bounds(setup, setup.dtype)
    yield "an entry may be off by atol + rtol × the size of the right value"
    for bound, default_origin in (("rtol", rule.rtol_origin), ("atol", rule.atol_origin)):
        if getattr(bounds.written, bound) is None:
            origin = default_origin.format(dtype=dtype)
        else:
            origin = _origin(check, bound, (dtype, setup.dtype), test)
        yield f"{bound} {getattr(bounds, bound):g}, {origin}"
    if check.allows_rounding(setup):
        yield (
            "these defaults are not the last word: a larger difference passes, with a note, if a run in "
            "float64 shows that rounding explains it. A written `tolerance` is taken as it is"
        )


def _origin(check: Check, bound: str, dtypes: tuple[str, ...], test: WrittenTest) -> str:
    """Where the bound `rtol` or `atol` is written, in the order in which `Check.tolerance` looks."""
    for is_own, tolerances in ((True, check.own_tolerances), (False, check.test_tolerances)):
        for dtype in (*dtypes, ANY_DTYPE):
            if getattr(tolerances.get(dtype), bound, None) is None:
                continue
            key = "`tolerance`" if dtype == ANY_DTYPE else f"`tolerance` for {dtype}"
            if is_own:
                return f"from the check's own {key}"
            own, inherited = test.own.get("tolerance"), test.defaults.values.get("tolerance")
            if own and (not inherited or _sets(own, bound, dtype)):
                return f"from the test's {key}, line {own.line + 1}"
            return f"from the {key} in the file's `defaults`, line {(inherited or test.node).line + 1}"
    raise AssertionError(f"No `{bound}` is written.")


def _sets(tolerance: Node, bound: str, dtype: str) -> bool:
    """Whether a written `tolerance` has this bound for this dtype."""
    if not isinstance(tolerance, Entries) or bound in tolerance.keys:
        return True
    return any(_sets(node, bound, "") for key, node in tolerance.values.items() if dtype_named(key) == dtype)


_FILLS = {
    "normal": "drawn from a normal distribution with mean {mean:g} and std {std:g}",
    "uniform": "drawn evenly from {low:g} up to {high:g}",
    "integers": "of whole numbers drawn from {low:g} up to, and not including, {high:g}",
    "bernoulli": "of zeros and ones, each a one with chance {p:g}",
    "edges": "of zeros, ones, minus ones and ties",
    "zeros": "of zeros",
    "ones": "of ones",
    "eye": "that is the identity on its last two axes",
    "arange": "that counts 0, 1, 2 and so on",
    "linspace": "in even steps from {low:g} to {high:g}",
    "symmetric": "that is random and symmetric",
    "positive_definite": "that is random, symmetric and positive definite",
    "orthogonal": "that is random and orthogonal",
    "unit": "of random vectors of length 1",
    "simplex": "of random positive numbers that sum to 1 along the last axis",
}
_FILL_DEFAULTS = {"mean": 0.0, "std": 1.0, "low": 0.0, "high": 1.0, "p": 0.5}


def _op_in_words(op: Op, setup: Setup) -> str:
    match op:
        case Name(dotted):
            return dotted
        case Call():
            return _inline(op, setup)
        case Saved(path, trusted):
            return f"the model saved in {path}" + ", whose own code may run" * trusted
        case Chain(links):
            return ", then ".join(_op_in_words(link, setup) for link in links)
    return _formula_in_words(op, setup)


def _formula_in_words(formula: Formula, setup: Setup) -> str:
    if not formula.variables:
        return " ".join(formula.text.split())
    return with_variables(formula, lambda _, value: ast.Name(_inline(value, setup)))


def _value_in_words(value: Value, setup: Setup, *, is_input: bool = False) -> str:
    match value:
        case Filled() | Written() | Stored() | Computed():
            return "; ".join(_tensor(value, setup, is_input))
        case Dict(entries):
            parts = (f"{key} ({_value_in_words(x, setup, is_input=is_input)})" for key, x in entries.items())
            return f"a dict of {', '.join(parts) or 'nothing'}"
        case list() | tuple() if any(isinstance(item, TensorValue | Dict) for item in value):
            parts = (f"({_value_in_words(item, setup, is_input=is_input)})" for item in value)
            return f"a list of {', '.join(parts)}"
    return shorten(_inline(value, setup), 300)


def _inline(value: Value, setup: Setup) -> str:
    if isinstance(value, Call):
        arguments = [_inline(item, setup) for item in value.args]
        arguments += (f"{key}={_inline(item, setup)}" for key, item in value.kwargs.items())
        return f"{value.dotted}({', '.join(arguments)})"
    if isinstance(value, DeviceName):
        return str(value)
    return f'"{value}"' if type(value) is str else spelled(value)


def _tensor(value: TensorValue, setup: Setup, is_input: bool) -> Iterator[str]:
    traits = value.traits
    dtype = traits.dtype
    match value:
        case Filled(shape, fill, parameters):
            dtype = dtype or (
                "int64" if fill == "integers" else "floating" if setup.own_dtype else setup.dtype
            )
            yield f"{_a(dtype)} tensor of shape {list(shape)}, {_fill(fill, parameters)}"
        case Written(values):
            yield f"the tensor {shorten(spelled(values), 200)}" + (f" in {dtype}" if dtype else "")
        case Stored(path, key):
            yield f"the tensor {f'`{key}` ' if key else ''}in {path}" + (f", as {dtype}" if dtype else "")
            yield from (f"with {name}: {_setting(each, setup)}" for name, each in value.reading.items())
        case Computed(formula):
            yield f"worked out as {_formula_in_words(formula, setup)}" + (f", in {dtype}" if dtype else "")
    yield from _traits(traits, dtype, is_input)


def _traits(traits: Traits, dtype: str | None, is_input: bool) -> Iterator[str]:
    if traits.seed is not None:
        yield f"with its own seed, {traits.seed}"
    if traits.device:
        yield f"on {traits.device}"
    if traits.pattern:
        yield f"with the pattern {traits.pattern}"
    if traits.layout:
        yield f"laid out as {traits.layout}"
    if traits.density is not None:
        yield f"with a share of {traits.density:g} of its entries kept"
    if traits.split != 0:
        yield "whole on every rank" if traits.split is None else f"shared out along axis {traits.split}"
    if traits.requires_grad is False:
        yield "has no gradient"
    elif traits.requires_grad or (is_input and (dtype is None or "float" in dtype or "complex" in dtype)):
        yield "has a gradient" if dtype else "has a gradient, if it is floating"


def _fill(fill: str | float, parameters: Mapping[str, float]) -> str:
    if fill not in _FILLS:
        return f"filled with {fill}"
    return _FILLS[str(fill)].format(**_FILL_DEFAULTS | dict(parameters))


def _a(dtype: str) -> str:
    return f"an {dtype}" if dtype.startswith("int") else f"a {dtype}"
