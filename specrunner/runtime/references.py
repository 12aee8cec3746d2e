"""Builds the reference that an op is compared with, and gives it the op's inputs and weights."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from specrunner.core.setups import Setup
from specrunner.core.tolerances import epsilon
from specrunner.core.values import Formula, Op, Stored, saved_model_in
from specrunner.core.wording import listed
from specrunner.runtime.errors import BuildError, OpRaised, describe, is_out_of_memory, spec_code, stack
from specrunner.runtime.inputs import Arguments
from specrunner.runtime.nested import tensors_in
from specrunner.runtime.renaming import aliases, suggested_rename
from specrunner.runtime.saved_models import in_own_dtype
from specrunner.runtime.subject import Subject
from specrunner.runtime.tensors import SPARSE_LAYOUTS, arrange, as_entries, is_inexact, name_of, widened
from specrunner.runtime.trial import Trial
from specrunner.runtime.weights import load_weights, training_mode_notes


@contextmanager
def as_reference() -> Iterator[None]:
    """Around the reference's code. What it raises says nothing about the op, so the case is an error."""
    try:
        yield
    except OpRaised as raised:
        if is_out_of_memory(raised.error):
            raise
        headline = f"The reference's {raised.stage} raised {describe(raised.error)}"
        hint = ["A numpy or scipy reference needs `numpy: true`."] * ("numpy()" in str(raised.error))
        raise BuildError(headline, *hint, *stack(raised.error)) from raised.error
    except BuildError as error:
        raise BuildError(f"In the reference: {error.headline}", *error.details) from error


def with_op(setup: Setup, op: Op) -> Setup:
    """The setup with another op.

    A formula replaces the test's `call` too, and one that names `model` is a call of the test's own op.
    """
    named = setup.named
    if isinstance(op, Formula) and "model" in op.names and "model" not in named:
        return dataclasses.replace(setup, call=op)
    if op != setup.op:
        setup = dataclasses.replace(setup, device_map={})
    if isinstance(op, Formula):
        return dataclasses.replace(setup, op=op, call=None)
    with as_reference():
        return in_own_dtype(dataclasses.replace(setup, op=op, own_dtype=bool(saved_model_in(op))))


def build_reference(trial: Trial, setup: Setup, device: torch.device) -> Subject:
    """Builds the reference. It ignores `weights`, and `eval` unless it is a module."""
    reference = Subject(dataclasses.replace(setup, eval=False, weights=None), device, trial.draw)
    # A saved model is in evaluation mode without being told, and so is what it is compared with.
    if setup.eval or (setup.eval is None and saved_model_in(trial.setup.op)):
        for module in reference.modules().values():
            module.eval()
    trial.subjects.append(reference)
    return reference


_AXES_FOR_LAYOUT = {"channels_last": (4, 5), "sparse_csr": (2,)}


def share_arguments(subject: Subject, reference: Subject, own: Collection[str]) -> set[str]:
    """Shares all but the arguments named in `own`, and returns the full names of the shared tensors."""
    theirs = reference.arguments.tensors()
    shared = {
        full: tensor
        for name, value in subject.arguments.named.items()
        if name not in own
        for full, tensor in tensors_in(value, name).items()
        if full in theirs
    }
    for name, tensor in shared.items():
        _share(name, tensor, theirs[name])
    return set(shared)


def use_names_of(subject: Subject, reference: Subject, rename: Mapping[str, str]) -> None:
    """From now on, the reference calls its parameters and buffers what the op calls them."""
    if rename:
        reference.aliases = aliases([*subject.parameters(), *subject.buffers()], rename)


def pair_weights(subject: Subject, reference: Subject, choice: str | Stored | None) -> set[str]:
    """Gives the reference its weights as `matches: {weights: ...}` says. Returns the names of equal ones."""
    if set(map(id, subject.parameters().values())) & set(map(id, reference.parameters().values())):
        # A factory has built both around one cached layer.
        reference.model = copy.deepcopy(reference.model)
    if choice is None and reference.saved and reference.setup.op != subject.setup.op:
        choice = "own"
        if subject.setup.eval is None and isinstance(subject.model, nn.Module):
            subject.values.notes.update(training_mode_notes(subject.model))
    elif choice is None and subject.saved and reference.parameters() and not subject.parameters():
        raise BuildError(
            f"`{subject.saved.path}` has no weights that could be copied to the reference.",
            "Under `matches`, write `weights: own` if the reference loads its own, or `weights: FILE`.",
        )
    elif choice is None:
        _refuse_to_overwrite(subject, reference)
    elif not reference.parameters() and not reference.buffers():
        raise BuildError("`weights` under `matches` has no effect, since the reference has no weights.")
    if choice in (None, "copy"):
        subject.move_off_constants()
        share_weights(subject, reference)
        return set(subject.parameters())
    if isinstance(choice, Stored):
        if not isinstance(reference.model, nn.Module):
            raise BuildError("A file under `matches: {weights: ...}` needs a reference that is a module.")
        with as_reference():
            load_weights(reference.model, choice, reference.values)
    theirs = reference.parameters()
    pairs = {name: (ours, theirs[name]) for name, ours in subject.parameters().items() if name in theirs}
    # Other weights have other gradients, even where the two models compute the same.
    return {name for name, pair in pairs.items() if _are_equal(*pair)}


def share_weights(subject: Subject, reference: Subject) -> None:
    """Copies the op's parameters and saved buffers to the reference, pairing them by name."""
    ours, theirs = subject.parameters(), reference.parameters()
    if ours.keys() != theirs.keys():
        own_names = {alias: name for name, alias in reference.aliases.items()}
        raise _left_over(ours, theirs, {own_names.get(name, name): each for name, each in theirs.items()})
    for name, parameter in ours.items():
        _share(name, parameter, theirs[name])
    # What is left out of the state dict is a constant of the implementation, and so is under test.
    our_buffers, their_buffers = (each.buffers(saved_only=True) for each in (subject, reference))
    for name in our_buffers.keys() & their_buffers.keys():
        if our_buffers[name].shape == their_buffers[name].shape:
            _share(name, our_buffers[name], their_buffers[name])


def _refuse_to_overwrite(subject: Subject, reference: Subject) -> None:
    """Raises if both sides loaded weights of their own. After a copy, any two releases would agree."""
    if subject.setup.weights is not None or subject.setup.op == reference.setup.op:
        return
    ours, theirs = _weights(subject), _weights(reference)
    names = [
        name
        for name, tensor in ours.items()
        if name in theirs and tensor.shape == theirs[name].shape and not _are_equal(tensor, theirs[name])
        if not _is_constant(tensor) and not _is_constant(theirs[name])
    ]
    for side, weights in ((subject, ours), (reference, theirs)):
        if names:
            setup = dataclasses.replace(side.setup, seed=side.setup.seed + 1)
            other = Subject(setup, side.device, side.draw)
            other.aliases = side.aliases
            reseeded = _weights(other)
            names = [name for name in names if name in reseeded and _are_equal(weights[name], reseeded[name])]
    if names:
        raise BuildError(
            f"The op and the reference each bring weights of their own, which differ: {listed(names, 3)}.",
            "Say under `matches` which the reference should use: `weights: own` keeps them, `weights: copy` "
            "gives it the op's and so compares only the code, and `weights: FILE` loads others.",
        )


def _weights(subject: Subject) -> dict[str, Tensor]:
    weights = subject.parameters() | subject.buffers(saved_only=True)
    return {name: entries for name, tensor in weights.items() if (entries := as_entries(tensor)) is not None}


def _is_constant(tensor: Tensor) -> bool:
    return not tensor.numel() or bool((tensor == tensor.reshape(-1)[0]).all())


def _are_equal(ours: Tensor, theirs: Tensor) -> bool:
    """Equal but for a cast, or for the rounding of a table that each side computes in its own way."""
    first, second = as_entries(ours), as_entries(theirs)
    if first is None or second is None or first.shape != second.shape:
        return False
    if first.dtype is second.dtype and torch.equal(first, second):
        return True
    rounding = max(epsilon(name_of(first.dtype)), epsilon(name_of(second.dtype)), 1e-5)
    gap = (widened(first) - widened(second)).abs().nan_to_num(0, 0)
    return float(gap.max()) <= rounding * float(widened(second).abs().nan_to_num(0, 0).max())


def rearranged(arguments: Arguments, layout: str) -> Arguments:
    """Copies of the arguments, each in the layout if it can take it."""

    def change(name: str, tensor: Tensor) -> Tensor:
        if layout in SPARSE_LAYOUTS and not is_inexact(tensor.dtype):
            return tensor
        return in_layout(tensor.detach(), layout).requires_grad_(tensor.requires_grad)

    changed = dataclasses.replace(arguments.map(change), layouts={})
    before, after = arguments.tensors(), changed.tensors()
    if not arguments.layouts and all(
        _arrangement(before[name]) == _arrangement(after[name]) for name in before
    ):
        axes = " or ".join(map(str, _AXES_FOR_LAYOUT.get(layout, ())))
        raise BuildError(
            f"`layout: {layout}` has no effect, since it changes no input.",
            f"It is for tensors with {axes} axes that lie otherwise in memory."
            if axes
            else "Name a layout that the inputs do not have.",
        )
    return changed


def in_layout(tensor: Tensor, layout: str) -> Tensor:
    """The tensor in that layout, or as it is if it has the wrong number of axes for it."""
    fits = tensor.dim() in _AXES_FOR_LAYOUT.get(layout, (tensor.dim(),))
    return arrange(tensor, layout, "") if fits and tensor.dim() else tensor


def _arrangement(tensor: Tensor) -> object:
    return tensor.stride() if tensor.layout is torch.strided else tensor.layout


@torch.no_grad()
def _share(name: str, ours: Tensor, theirs: Tensor) -> None:
    """Both end with the numbers that the less precise one can hold, so that no rounding of inputs shows."""
    if ours.is_nested:
        # Two nested tensors never have equal shapes. Both come from one formula and one seed.
        return
    if ours.shape != theirs.shape:
        raise BuildError(
            f"`{name}` has shape {list(ours.shape)} in the op and {list(theirs.shape)} in the reference.",
            "Weights pair by name, and must have the same shape.",
        )
    with spec_code(f"Copying `{name}` to the reference"):
        theirs.copy_(ours)
        if theirs.dtype is not ours.dtype:
            ours.copy_(theirs)


def _left_over(
    ours: Mapping[str, Tensor], theirs: Mapping[str, Tensor], as_named: Mapping[str, Tensor]
) -> BuildError:
    sides = {
        "the op": [name for name in ours if name not in theirs],
        "the reference": [name for name in theirs if name not in ours],
    }
    problems = [f"only {side} has {listed(names)}" for side, names in sides.items() if names]
    advice = (
        "A reference that is a formula can use the op's own: `op: F.linear(x, model.weight, model.bias)`."
    )
    if rename := suggested_rename(ours, as_named):
        entries = ", ".join(f"{left}: {right}" for left, right in rename.items())
        advice = (
            f"They have the same shapes in the same order. To pair them so, write `rename: {{{entries}}}`."
        )
    elif ours and theirs:
        advice = (
            "If they only have other names, pair them with `rename: {blocks: layers}`, the op's on the left."
        )
    return BuildError(f"Weights pair by name, and some are left over: {'; '.join(problems)}.", advice)
