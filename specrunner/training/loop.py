"""The one training loop, as one rank runs it in any mode."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any, TypeAlias

import torch
from torch import Tensor

from specrunner.core.findings import Detached
from specrunner.core.results import verdict_of
from specrunner.core.setups import Train
from specrunner.runtime.errors import BuildError, Stopped, op_code
from specrunner.runtime.inputs import Arguments
from specrunner.runtime.nested import map_tensors
from specrunner.runtime.seeds import derived_seed, seed_globals
from specrunner.runtime.subject import Subject
from specrunner.training.batches import Batch, Slice
from specrunner.training.context import RankContext
from specrunner.training.losses import Loss
from specrunner.training.modes.base import Mode, axes_by_id
from specrunner.training.own_step import OwnStep
from specrunner.training.records import Named
from specrunner.training.sync_batchnorm import synchronise_batch_norms
from specrunner.training.updater import Updater
from specrunner.training.weighting import Weighting
from specrunner.training.wrapped import Wrapped

OnGradients: TypeAlias = Callable[[float | None], None]
"""Called once gradients are exchanged, with the rank's weighted loss. The user's step has not told it yet."""


class Training:
    """One rank's op, wrapper and optimizer, and the step that trains them."""

    def __init__(
        self, subject: Subject, context: RankContext, mode: type[Mode], saved: Mapping[str, Any] | None = None
    ) -> None:
        setup = subject.setup
        self.subject = subject
        self.context = context
        self.settings = setup.train or Train()
        if not _trainable(subject) and (mode.needs_parameters or setup.train):
            raise BuildError("There is nothing to train: the op has no parameter that needs a gradient.")
        if setup.parallel and setup.parallel.sync_batchnorm:
            synchronise_batch_norms(subject, context.along_data)
        self.mode = mode(subject, context, saved)
        trainable = _trainable(subject)
        self.updater = Updater(self.settings, trainable, self.mode, self.model()) if trainable else None
        self._own_step = None
        if self.settings.step and self.updater:
            self._own_step = OwnStep(self.settings.step, self.mode, self.updater)
        self.clips_first = False
        """Gradients are shown after clipping, as those of the user's step are."""
        self.step_loss = math.nan
        """The weighted loss with which the last step began."""
        self._kept: Named | None = None
        """The gradients that the user's step gave the optimizer. It may have cleared them since."""
        self._loss = Loss(self.settings.loss, subject, context, self.mode.whole)
        self.last: Slice | None = None
        """With `arguments`, `output` and `loss`, what the last forward worked on."""
        self.arguments = subject.arguments
        self.output: Any = None
        self.loss: Tensor | None = None

    @property
    def has_output(self) -> bool:
        """Whether a step calls the op and keeps its output. A loss formula may call it itself."""
        return self._loss.needs_output and not self._own_step

    def model(self, axes: Mapping[int, int | None] | None = None) -> Any:
        """What the user's code gets as `model`. A step gives the split axes of its tensors, by `id`."""
        if type(self.mode) is Mode:
            return self.subject.model
        return Wrapped(self.mode, axes or {}, methods=axes is not None)

    def gradients(self) -> Named:
        """The gradient of each parameter that has one."""
        if self._kept is not None:
            return self._kept
        return {name: each.grad for name, each in self.subject.parameters().items() if each.grad is not None}

    def put_back_gradients(self) -> None:
        """Undoes a `zero_grad` at the end of the user's last step."""
        parameters = self.subject.parameters()
        for name, gradient in (self._kept or {}).items():
            parameters[name].grad = gradient

    def batch(self, number: int) -> Batch:
        """The whole batch of a step. Steps count from 1."""
        return Batch(self.subject, self.subject.draw + number - 1)

    def slices(self, batch: Batch) -> list[Slice]:
        """This rank's slice of each micro-batch."""
        return batch.slices(self.context.along_data, self.settings.accumulate)

    def seed(self, number: int, salt: str) -> None:
        """Seeds a step. Its random numbers depend on no earlier step, so a resumed run draws the same."""
        draw = self.subject.draw + number - 1
        seed_globals(derived_seed(self.subject.setup.seed, f"<step {salt}>", draw), self.context.device)

    def step(self, number: int, slices: Sequence[Slice], on_gradients: OnGradients | None = None) -> bool:
        """Runs one step, and returns whether it ended in a synchronisation of the ranks."""
        losses = []

        def closure() -> Tensor:
            losses.append(self.find_gradients(slices))
            if self.updater and self.clips_first:
                self.updater.clip()
            if on_gradients:
                on_gradients(losses[-1])
            if self.updater and not self.clips_first:
                self.updater.clip()
            return self._loss_for_updater(losses[-1])

        if self._own_step and self.updater:
            losses.append(self._run_own_step(self._own_step.run, slices[0], on_gradients))
            if self.updater.scheduler and not self._own_step.steps_scheduler:
                self.updater.schedule(self._loss_for_updater(losses[0]))
        elif self.updater:
            self.updater.step(closure)
        else:
            closure()
        self.step_loss = losses[0] if losses else math.nan
        return self.mode.after_step(number)

    def find_gradients(self, slices: Sequence[Slice]) -> float:
        """Runs the forward and backward of each slice, and returns the weighted loss."""
        self.forget_gradients()
        if not self._own_step:
            return sum(self._backward(part, last=part is slices[-1]) for part in slices)
        loss = self._run_own_step(self._own_step.rehearse, slices[0], lambda _: None)
        self.put_back_gradients()
        self._kept = None
        return loss

    def forget_gradients(self) -> None:
        """Clears the gradients."""
        self.mode.replica.zero_grad()

    @torch.no_grad()
    def predict(self, part: Slice) -> Any:
        """The op's output alone."""
        return self._output(part, part.copies())

    def _run_own_step(self, run: Callable[..., Any], part: Slice, on_gradients: OnGradients | None) -> float:
        self.last, self.arguments, self._kept = part, part.copies(), None

        def show() -> None:
            if on_gradients:
                self._kept = None
                on_gradients(None)
                self._kept = {name: self.mode.copy(each) for name, each in self.gradients().items()}

        weighting = Weighting(part)
        with weighting.watching():
            loss = run(self.model(axes_by_id(self.arguments, part.axes)), self.arguments.named, show)
        self.loss = loss if isinstance(loss, Tensor) else torch.tensor(loss, dtype=torch.float64)
        return weighting.of(float(loss))

    def _backward(self, part: Slice, *, last: bool) -> float:
        weighting = Weighting(part)
        with self.mode.micro_batch(last=last):
            with weighting.watching() if self.settings.loss else nullcontext():
                loss = self._forward(part)
            if not loss.requires_grad:
                raise Stopped(verdict_of(Detached("loss"), "The forward or the loss detaches it."))
            with op_code("backward"):
                # Even an empty slice runs it, since its peers wait for this rank's gradients.
                (loss * weighting.weight).backward()
        return weighting.of(loss.item())

    def _forward(self, part: Slice) -> Tensor:
        self.last, self.arguments, self.output = part, part.copies(), None
        arguments, output = self.arguments, None

        def whole_loss(model: Any) -> Tensor:
            nonlocal output
            if self._loss.needs_output:
                with op_code("forward"):
                    output = self.subject.invoke(arguments, model)
            return self._loss(part, arguments, model, output)

        if self.mode.wraps_whole_loss(self._loss.calls_model):
            with op_code("forward"):
                loss: Tensor = self.mode.call(whole_loss, (), {}, {})
        else:
            output = self._output(part, arguments) if self._loss.needs_output else None
            loss = self._loss(part, arguments, Wrapped(self.mode, axes_by_id(arguments, part.axes)), output)
        self.output = map_tensors(lambda _, tensor: self.mode.whole(tensor.detach()), output, "")
        self.loss = loss.detach()
        return loss

    def _output(self, part: Slice, arguments: Arguments) -> Any:
        with op_code("forward"):
            return self.mode.forward(arguments, part.axes)

    def _loss_for_updater(self, own: float) -> Tensor:
        loss = torch.tensor(own, dtype=torch.float64)
        if not (self.updater and self.updater.reads_loss) or self.mode.local_steps:
            return loss
        return self.context.total(loss.to(self.context.device)).cpu() / self.context.world_size


def _trainable(subject: Subject) -> dict[str, Tensor]:
    return {name: each for name, each in subject.parameters().items() if each.requires_grad}
