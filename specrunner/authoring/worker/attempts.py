"""Trying one set of guesses on the op, built just as `run` would build it."""

from __future__ import annotations

import dataclasses
import enum
import math
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from specrunner.authoring.new import Argument, Group
from specrunner.authoring.worker.guesses import COMMON_SHAPES, LEFT_OUT, Shape, TensorGuess, value_of
from specrunner.authoring.worker.parameters import Overload, Parameter
from specrunner.core.cases import Case, CaseInfo
from specrunner.core.checks import Check
from specrunner.core.results import Verdict, errored
from specrunner.core.setups import Setup
from specrunner.core.values import Call, Name, Value
from specrunner.execute.worker.calls import Steps
from specrunner.runtime.backward import random_backward
from specrunner.runtime.errors import BuildError, OpRaised, describe, own_frames
from specrunner.runtime.nested import leaves
from specrunner.runtime.subject import Subject
from specrunner.runtime.tensors import as_entries, is_inexact, name_of, not_finite, widened
from specrunner.runtime.torch_internals import version_of
from specrunner.runtime.trial import Trial, run_check

CPU = torch.device("cpu")
_ROUNDINGS_OF_ZERO = 16
"""What rounding leaves of a zero gradient, such as that of a softmax's sum, beside the output's size."""
_NO_DERIVATIVE = re.compile(r"derivative for .* is not implemented|is not differentiable with respect to")


class Stage(enum.IntEnum):
    """How far an attempt got. From `NO_VARIABLE` on, it makes a spec."""

    UNBOUND = enum.auto()
    CONSTRUCTOR = enum.auto()
    FORWARD = enum.auto()
    OUTPUT = enum.auto()
    NO_VARIABLE = enum.auto()
    NO_GRADIENT = enum.auto()
    TRIVIAL = enum.auto()
    WARNED = enum.auto()
    GOOD = enum.auto()


@dataclass(frozen=True, slots=True)
class Candidate:
    """One overload, with a guess for each of its parameters."""

    overload: Overload = field(repr=False)
    guesses: tuple[Any, ...]
    """One for each of the overload's parameters."""
    main: int | None
    """The position of the call's first tensor."""
    dtype: str = "float64"

    @property
    def main_shape(self) -> Shape:
        """The shape of the main tensor, which those of the others follow."""
        guess = None if self.main is None else self.guesses[self.main]
        return guess.shape_for(COMMON_SHAPES[0]) if isinstance(guess, TensorGuess) else COMMON_SHAPES[0]

    def changed(self, changes: Mapping[int, Any]) -> Candidate:
        """The candidate with other guesses at these positions."""
        guesses = tuple(changes.get(index, guess) for index, guess in enumerate(self.guesses))
        return dataclasses.replace(self, guesses=guesses)

    def tensors(self) -> dict[int, TensorGuess]:
        """The guesses that are tensors, by position."""
        return {index: guess for index, guess in enumerate(self.guesses) if isinstance(guess, TensorGuess)}

    def arguments(self) -> Iterator[tuple[Parameter, Argument]]:
        """The arguments to write. `inputs` run up to the last tensor that can be passed by position."""
        last_input = -1
        for index, (parameter, guess) in enumerate(zip(self.overload.parameters, self.guesses, strict=True)):
            if not parameter.of_constructor:
                if guess is LEFT_OUT or not parameter.by_position:
                    break
                if index == self.main or isinstance(guess, TensorGuess) or not parameter.by_name:
                    last_input = index
        for index, (parameter, guess) in enumerate(zip(self.overload.parameters, self.guesses, strict=True)):
            group: Group = "inputs" if index <= last_input else "options"
            group = "constructor" if parameter.of_constructor else group
            if parameter.of_constructor and isinstance(guess, TensorGuess):
                guess = dataclasses.replace(guess, constant=True)
            if guess is not LEFT_OUT:
                value = value_of(guess, self.main_shape, by_name=group != "inputs")
                yield parameter, Argument(parameter.name, group, value)

    def setup(self, base: Setup) -> Setup:
        """`base` with the candidate's arguments and dtype."""
        groups: dict[str, dict[str, Value]] = {"constructor": {}, "inputs": {}, "options": {}}
        for _, argument in self.arguments():
            groups[argument.group][argument.name] = argument.value
        op = base.op
        if isinstance(op, Name) and (groups["constructor"] or self.overload.is_factory):
            op = Call(op.dotted, (), groups["constructor"])
        return dataclasses.replace(
            base, op=op, inputs=groups["inputs"], options=groups["options"], dtype=self.dtype
        )


@dataclass(frozen=True, slots=True)
class Outcome:
    """What became of one call."""

    stage: Stage
    message: str = ""
    lines: tuple[int, ...] = ()
    """Of each frame of the op's own code, outermost first. A later line means that the call got further."""
    code: str = ""
    """What the op's outermost line says."""
    expected: Mapping[str, Value] = field(default_factory=dict)
    nonzero_gradients: frozenset[str] = frozenset()
    """The tensors whose gradient is not all zeros."""

    @property
    def progress(self) -> tuple[Stage, tuple[int, ...]]:
        """Greater for a call that got further."""
        return self.stage, self.lines

    @property
    def signature(self) -> object:
        """Equal for calls that ended in the same way, apart from the numbers in the message."""
        return self.progress, re.sub(r"[\d\W]+", " ", self.message)[:120]


def forward(setup: Setup) -> tuple[Outcome, Subject | None]:
    """Builds and calls the op. The subject is `None` unless the output is fit to be checked."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            subject = Subject(setup, CPU)
            copies = subject.arguments.copies()
            versions = [version_of(tensor) for tensor in copies.tensors().values()]
            output = subject.forward(copies)
        except (BuildError, OpRaised) as error:
            return _failure(error), None
    entries = {name: as_entries(leaf) for name, leaf in leaves(output, "output")}
    numbers = {name: tensor for name, tensor in entries.items() if tensor is not None and tensor.numel()}
    if not numbers:
        return Outcome(Stage.OUTPUT, f"It returns {output!r:.60}, which holds no number."), None
    for name, tensor in numbers.items():
        if where := not_finite(name, tensor):
            return Outcome(Stage.OUTPUT, f"The output is not finite in {where}."), None
    name, tensor = next(iter(numbers.items()))
    expected: dict[str, Value] = {} if name == "output" else {"of": name}
    expected["shape"] = list(tensor.shape)
    if isinstance(dict(leaves(output, "output"))[name], Tensor) and not is_inexact(tensor.dtype):
        expected["dtype"] = name_of(tensor.dtype)
    if subject.variables() and versions != [version_of(tensor) for tensor in copies.tensors().values()]:
        # `expect` hands the op the tensors themselves, which autograd will not let it overwrite.
        expected = {}
    warning = next((str(each.message) for each in caught), "")
    return Outcome(Stage.WARNED if warning else Stage.GOOD, warning, expected=expected), subject


def backward(subject: Subject, outcome: Outcome, *, is_torchs: bool) -> Outcome:
    """Finds a call that has no gradient worth checking. A broken backward is left for the check to fail."""

    def reached(stage: Stage, message: str) -> Outcome:
        return dataclasses.replace(outcome, stage=stage, message=message)

    floating = [each for each in _entries(subject.output) if each is not None and is_inexact(each.dtype)]
    if not subject.variables():
        return reached(Stage.NO_VARIABLE, "the op has no floating input or parameter")
    if not floating:
        return reached(Stage.NO_GRADIENT, "the op returns whole numbers or booleans")
    if any(_is_same(floating[0], each) for each in subject.arguments.tensors().values()):
        return reached(Stage.TRIVIAL, "The output is the input.")
    try:
        gradients = random_backward(subject, subject.output)
    except (BuildError, OpRaised) as error:
        message = _failure(error).message
        if "corresponding forward input was not a Variable" in message:
            return reached(Stage.OUTPUT, message)
        declared = is_torchs and _NO_DERIVATIVE.search(message)
        return reached(Stage.NO_GRADIENT, f"torch has none ({message})") if declared else outcome
    if not gradients:
        return outcome if _follows_its_inputs(subject, 1e-4) else reached(Stage.NO_GRADIENT, _FLAT)
    dense = {name: as_entries(gradient) for name, gradient in gradients.items()}
    nonzero_gradients = frozenset(
        name for name, each in dense.items() if each is not None and bool((each != 0).any())
    )
    epsilon = max(torch.finfo(each.dtype).eps for each in floating)
    rounding = _ROUNDINGS_OF_ZERO * epsilon * _largest(floating)
    # A gradient of zeros may be the bug, so it is only shunned where the output stands still too.
    if _largest(dense.values()) <= rounding and not _follows_its_inputs(subject, 8 * epsilon**0.5, rounding):
        return reached(Stage.TRIVIAL, "The gradient is all zeros.")
    return dataclasses.replace(outcome, nonzero_gradients=nonzero_gradients)


_FLAT = "the output is outside the graph, and stays the same when the inputs move a little"


def _entries(output: Any) -> list[Tensor | None]:
    return [as_entries(leaf) for _, leaf in leaves(output, "output")]


def _is_same(first: Tensor, second: Tensor) -> bool:
    is_dense = first.layout is second.layout is torch.strided and not first.is_nested
    return is_dense and first.dtype is second.dtype and torch.equal(first, second)


def _largest(tensors: Iterable[Tensor | None]) -> float:
    """NaN counts as infinite."""
    filled = (each.detach() for each in tensors if each is not None and each.numel())
    return max((float(widened(each).abs().nan_to_num(math.inf).max()) for each in filled), default=0.0)


def _has_moved(old: Tensor, new: Tensor | None, rounding: float) -> bool:
    if new is None or new.shape != old.shape:
        return True
    return (
        _largest([widened(new) - widened(old)]) > rounding
        if is_inexact(old.dtype)
        else not _is_same(old, new)
    )


def _follows_its_inputs(subject: Subject, step: float, rounding: float = 0.0) -> bool:
    """It steps to both sides, since one step can cross a jump of an op that is flat elsewhere."""
    before = _entries(subject.output)
    moves = [(each, step * torch.rand_like(each)) for each in subject.variables().values()]
    for factor in (1, -2):
        with torch.no_grad():
            for variable, move in moves:
                variable.add_(factor * move)
        try:
            after = _entries(subject.forward())
        except (BuildError, OpRaised):
            return True
        pairs = zip(before, after, strict=False)
        if not any(old is not None and _has_moved(old, new, rounding) for old, new in pairs):
            return False
    return True


def _failure(error: BuildError | OpRaised) -> Outcome:
    if isinstance(error, BuildError):
        return Outcome(Stage.UNBOUND, error.headline)
    frames = own_frames(error.error)
    message = str(error.error).strip()
    # TorchScript puts its own stack before the cause.
    rest = message.rpartition("\n")[2] if "TorchScript" in message else message.partition("\n")[2]
    rest = " ".join(rest.split())
    return Outcome(
        Stage.CONSTRUCTOR if error.stage == "constructor" else Stage.FORWARD,
        f"{describe(error.error)} {rest}".strip()[:400],
        tuple(frame.lineno or 0 for frame in frames),
        (frames[0].line or "") if frames else "",
    )


def verdict_for(steps: Steps, setup: Setup, check: Check) -> Verdict:
    """Runs one check on the written inputs. A crash or a hang is an error."""
    if ending := steps.begin(f"{check} {setup}", 6 * setup.timeout):
        return errored(f"The check {ending}.")
    case = Case(CaseInfo(0, "", 1, 1, "", "", check.name, "cpu", setup.dtype), check)
    return run_check(Trial(case, setup, (CPU,)))
