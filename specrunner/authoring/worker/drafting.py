"""From an op's name to the draft of its spec."""

from __future__ import annotations

import dataclasses
import inspect
import itertools
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from specrunner.authoring.new import Argument, Draft
from specrunner.authoring.worker.attempts import Outcome, Stage, forward, verdict_for
from specrunner.authoring.worker.parameters import Overload, Parameter, in_plain_words, op_overloads
from specrunner.authoring.worker.promises import promises_of
from specrunner.authoring.worker.saved_inputs import likely_inputs
from specrunner.authoring.worker.search import Attempt, Search, named_by_error
from specrunner.core.checks import Check
from specrunner.core.diagnostics import UsageError
from specrunner.core.results import Status, Verdict
from specrunner.core.setups import DEFAULT_TIMEOUT, Setup
from specrunner.core.values import Filled, Name, Saved, Value
from specrunner.core.wording import suggestion
from specrunner.execute.worker.calls import Steps
from specrunner.report.text import shorten
from specrunner.runtime.errors import BuildError
from specrunner.runtime.names import resolve
from specrunner.runtime.saved_models import SavedModel, saved_model

_MOST_GRADIENT_CHECKS = 4
_ALL_ZERO = "it is all zeros at the inputs that were tried. If it is not at others, use `gradcheck` there"
_LONGEST_COMMENT = 64
_KINDS_IN_WORDS = {
    "tensor": "a tensor",
    "tensors": "a list of tensors",
    "int": "a whole number",
    "ints": "a list of whole numbers",
    "float": "a number",
    "floats": "a list of numbers",
    "bool": "true or false",
    "module": "a module, which can stand for a function",
}


def draft(steps: Steps, base: Setup, answers: Mapping[str, Value]) -> Draft:
    """Searches for a call of the op that works, and checks its gradient and what else it promises.

    `base` names the op, and its `timeout` is for one call. `answers` are values that the author gave.
    """
    if isinstance(base.op, Saved):
        return _draft_of_saved(steps, base, base.op, answers)
    assert isinstance(base.op, Name)
    dotted = base.op.dotted
    if ending := steps.begin("import", DEFAULT_TIMEOUT):
        raise UsageError(f"Importing `{dotted}` {ending}.")
    # Or only the first attempt would hear a warning from compiled code.
    torch.set_warn_always(True)
    search = Search(steps, base, op_overloads(_op_named(dotted)), answers)
    found, setup = _with_a_gradient(steps, base, dotted, search)
    return found if found.problem else dataclasses.replace(found, promises=promises_of(steps, setup))


def _draft_of_saved(steps: Steps, base: Setup, saved: Saved, answers: Mapping[str, Value]) -> Draft:
    name = Path(saved.path).name
    if ending := steps.begin("load", DEFAULT_TIMEOUT):
        raise UsageError(f"Loading `{name}` {ending}.")
    try:
        model = saved_model(saved, base.folder)
    except BuildError as error:
        advice = error.headline.replace("write `trusted: true` beside `file`", "add --trusted")
        raise UsageError("\n".join((advice, *error.details))) from error
    base = dataclasses.replace(base, dtype=model.dtype, timeout=6 * base.timeout)
    found, setup = _with_likely_inputs(steps, base, name, model, answers)
    if found.problem and not model.wanted:
        tried = next(Search(steps, base, op_overloads(model.fresh()), answers).results())
        found, setup = _draft_of(name, tried), tried.candidate.setup(base)
    if found.problem:
        return found
    verdict = verdict_for(steps, setup, Check("runs"))
    return dataclasses.replace(found, no_gradient="", verdict=verdict, promises=promises_of(steps, setup))


def _with_likely_inputs(
    steps: Steps, base: Setup, name: str, model: SavedModel, answers: Mapping[str, Value]
) -> tuple[Draft, Setup]:
    """The first that work, or else the likeliest and why they do not."""
    drafts: dict[str, tuple[Draft, Setup]] = {}
    for groups in likely_inputs(model):
        inputs, options = ({key: answers.get(key, x) for key, x in group.items()} for group in groups)
        setup = dataclasses.replace(base, inputs=inputs, options=options)
        if (key := f"forward {inputs} {options}") in drafts:
            continue
        ending = steps.begin(key, base.timeout)
        outcome = Outcome(Stage.OUTPUT, f"The op {ending}.") if ending else forward(setup)[0]
        problem = "" if outcome.stage >= Stage.NO_VARIABLE else outcome.message
        arguments = [Argument(each, "inputs", x, missing=bool(problem)) for each, x in inputs.items()]
        arguments += (Argument(each, "options", x, missing=bool(problem)) for each, x in options.items())
        drafts[key] = Draft(name, tuple(arguments), expected=outcome.expected, problem=problem), setup
        if ending or not problem:
            return drafts[key]
    return next(iter(drafts.values()), (Draft(name, (), problem="Its inputs are not known."), base))


def _with_a_gradient(steps: Steps, base: Setup, dotted: str, search: Search) -> tuple[Draft, Setup]:
    """Only a gradient check that shows nothing is a reason to try other inputs. A failure stands."""
    drafts = []
    for tried in itertools.islice(search.results(), _MOST_GRADIENT_CHECKS):
        found = dataclasses.replace(_draft_of(dotted, tried), crashes=tuple(search.crashes))
        drafts.append((found, setup := tried.candidate.setup(base)))
        if not (found.problem or found.no_gradient):
            verdict = verdict_for(steps, setup, Check("gradcheck"))
            drafts[-1] = dataclasses.replace(found, verdict=verdict), setup
            if verdict.kind != "Undecided" and not _is_all_zero(verdict):
                return drafts[-1]
    first, setup = drafts[0]
    if not (first.verdict and _is_all_zero(first.verdict)):
        return first, setup
    checked = (each for each in drafts if each[0].verdict and not _is_all_zero(each[0].verdict))
    return next(checked, (dataclasses.replace(first, no_gradient=_ALL_ZERO, verdict=None), setup))


def _is_all_zero(verdict: Verdict) -> bool:
    return verdict.status is Status.PASSED and bool(verdict.data.get("gradient", {}).get("all_zero"))


def _op_named(dotted: str) -> Any:
    op = resolve(dotted)
    if inspect.ismodule(op):
        inside = [name for name, each in vars(op).items() if getattr(each, "__module__", "") == op.__name__]
        example = suggestion(dotted.rpartition(".")[2], inside, f"{dotted}.")
        raise UsageError(
            f"`{dotted}` is a file or a package. Name a function or a class in it, "
            f"as in `{dotted}.{inside[0] if inside else 'NAME'}`.{example}"
        )
    if not callable(op):
        raise UsageError(f"`{dotted}` is a {type(op).__name__}, which cannot be called as an op.")
    if inspect.isclass(op) and not issubclass(op, nn.Module | torch.autograd.Function):
        raise UsageError(
            f"`{dotted}` is a class, but no `nn.Module` or `autograd.Function`. To test one of its methods, "
            f"write a spec whose op is a formula, as in `op: {dotted}(x).METHOD(y)`."
        )
    return op


def _draft_of(dotted: str, tried: Attempt) -> Draft:
    candidate, outcome = tried.candidate, tried.outcome
    works = outcome.stage >= Stage.NO_VARIABLE
    written = list(candidate.arguments())
    missing: list[Parameter] = []
    if not works:
        in_stage = [each for each, _ in written if each.of_constructor or outcome.stage != Stage.CONSTRUCTOR]
        suspects = [candidate.overload.parameters[index] for index in named_by_error(candidate, outcome)]
        missing = [each for each in in_stage if each in suspects] or in_stage
    return Draft(
        dotted,
        tuple(
            _commented(argument, parameter, candidate.overload, parameter in missing)
            for parameter, argument in written
        ),
        candidate.dtype,
        is_factory=candidate.overload.is_factory,
        no_gradient=outcome.message if Stage.NO_VARIABLE <= outcome.stage <= Stage.NO_GRADIENT else "",
        expected=outcome.expected,
        problem="" if works else outcome.message,
        source_file=getattr(sys.modules.get(dotted.partition(".")[0]), "__file__", None) or "",
    )


def _commented(argument: Argument, parameter: Parameter, overload: Overload, is_missing: bool) -> Argument:
    comment = in_plain_words(parameter.text) if overload.has_own_texts else ""
    if is_missing:
        comment = shorten(comment, 2 * _LONGEST_COMMENT) or " or ".join(
            _KINDS_IN_WORDS.get(kind, kind) for kind in parameter.kinds
        )
    elif isinstance(argument.value, Filled) and argument.value.traits.requires_grad is False:
        comment = "taken as data, so its gradient is not checked"
    elif len(comment) > _LONGEST_COMMENT or comment.startswith("("):
        comment = ""
    return dataclasses.replace(argument, comment=comment, missing=is_missing)
