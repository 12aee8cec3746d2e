"""The one training loop, as one rank runs it in any mode."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau

from specrunner.core.findings import Detached
from specrunner.core.results import verdict_of
from specrunner.core.setups import Train
from specrunner.core.values import Call
from specrunner.runtime.errors import BuildError, Stopped, op_code
from specrunner.runtime.inputs import Arguments, Values
from specrunner.runtime.nested import leaves, map_tensors
from specrunner.runtime.ops import make
from specrunner.runtime.seeds import derived_seed, seed_globals
from specrunner.runtime.subject import Subject
from specrunner.training.batches import Batch, Slice
from specrunner.training.context import RankContext
from specrunner.training.losses import Loss
from specrunner.training.modes.base import Mode, axes_by_id
from specrunner.training.sync_batchnorm import synchronise_batch_norms

OnGradients: TypeAlias = Callable[[float], None]
"""Takes the rank's weighted loss, once gradients are exchanged and before they are clipped."""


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
            synchronise_batch_norms(subject, context)
        self.mode = mode(subject, context, saved)
        trainable = _trainable(subject)
        self.updater = Updater(self.settings, trainable, subject.values) if trainable else None
        self._loss = Loss(self.settings.loss, subject, context)
        self.last: Slice | None = None
        """With `arguments`, `output` and `loss`, what the last forward worked on."""
        self.arguments = subject.arguments
        self.output: Any = None
        self.loss: Tensor | None = None

    @property
    def has_output(self) -> bool:
        """Whether a step calls the op and keeps its output. A loss formula may call it itself."""
        return self._loss.needs_output

    def batch(self, number: int) -> Batch:
        """The whole batch of a step. Steps count from 1."""
        return Batch(self.subject, self.subject.draw + number - 1)

    def slices(self, batch: Batch) -> list[Slice]:
        """This rank's slice of each micro-batch."""
        return batch.slices(self.context, self.settings.accumulate)

    def seed(self, number: int, salt: str) -> None:
        """Seeds a step. Its random numbers depend on no earlier step, so a resumed run draws the same."""
        draw = self.subject.draw + number - 1
        seed_globals(derived_seed(self.subject.setup.seed, f"<step {salt}>", draw), self.context.device)

    def step(self, number: int, slices: Sequence[Slice], on_gradients: OnGradients | None = None) -> bool:
        """Runs one step, and returns whether it ended in a synchronisation of the ranks."""

        def closure() -> Tensor:
            loss = self.find_gradients(slices)
            if on_gradients:
                on_gradients(loss)
            return self._loss_for_updater(loss)

        if self.updater:
            self.updater.step(closure)
        else:
            closure()
        return self.mode.after_step(number)

    def find_gradients(self, slices: Sequence[Slice]) -> float:
        """Runs the forward and backward of each slice, and returns the weighted loss."""
        self.forget_gradients()
        return sum(self._backward(part, last=part is slices[-1]) for part in slices)

    def forget_gradients(self) -> None:
        """Clears the gradients."""
        self.mode.replica.zero_grad()

    @torch.no_grad()
    def predict(self, part: Slice) -> Any:
        """The op's output alone."""
        return self._output(part, part.copies())

    def _backward(self, part: Slice, *, last: bool) -> float:
        with self.mode.micro_batch(last=last):
            loss = self._forward(part)
            if not loss.requires_grad:
                raise Stopped(verdict_of(Detached("loss"), "The forward or the loss detaches it."))
            with op_code("backward"):
                # Even an empty slice runs it, since its peers wait for this rank's gradients.
                (loss * part.weight).backward()
        # The mean of an empty slice is NaN.
        return loss.item() * part.weight if part.size else 0.0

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
            loss = self._loss(part, arguments, _Wrapped(self.mode, axes_by_id(arguments, part.axes)), output)
        self.output, self.loss = map_tensors(lambda _, tensor: tensor.detach(), output, ""), loss.detach()
        return loss

    def _output(self, part: Slice, arguments: Arguments) -> Any:
        with op_code("forward"):
            return self.mode.forward(arguments, part.axes)

    def _loss_for_updater(self, own: float) -> Tensor:
        loss = torch.tensor(own, dtype=torch.float64)
        if not (self.updater and self.updater.reads_loss) or self.mode.local_steps:
            return loss
        return self.context.total(loss.to(self.context.device)).cpu() / self.context.world_size


class _Wrapped:
    """What a loss knows as `model`: calls go through the mode's wrapper, and all else to the op."""

    def __init__(self, mode: Mode, axes: Mapping[int, int | None]) -> None:
        self.__mode = mode
        self.__axes = axes

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with op_code("forward"):
            return self.__mode.call(lambda model, /, *a, **k: model(*a, **k), args, kwargs, self.__axes)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__mode.subject.model, name)

    def __getitem__(self, key: Any) -> Any:
        return self.__getattr__("__getitem__")(key)

    def __iter__(self) -> Iterator[Any]:
        yield from self.__getattr__("__iter__")()

    def __len__(self) -> int:
        return int(self.__getattr__("__len__")())


def _trainable(subject: Subject) -> dict[str, Tensor]:
    return {name: each for name, each in subject.parameters().items() if each.requires_grad}


_DEFAULT_OPTIMIZER = Call("optim.SGD", (), {"lr": 0.1})


class Updater:
    """The optimizer with its scheduler and gradient clipping."""

    def __init__(self, train: Train, parameters: Mapping[str, Tensor], values: Values) -> None:
        self.parameters = parameters
        self._clip_norm = train.clip_grad_norm
        factory = train.optimizer or _DEFAULT_OPTIMIZER
        self.optimizer = make("optimizer", factory, list(parameters.values()), values, Optimizer)
        self.scheduler: Any = train.scheduler and make(
            "scheduler", train.scheduler, self.optimizer, values, object
        )
        if train.scheduler and not hasattr(self.scheduler, "step"):
            raise BuildError(f"The scheduler `{train.scheduler.dotted}` returns nothing that has a `step`.")
        closure = inspect.signature(self.optimizer.step).parameters.get("closure")
        self._needs_closure = closure is not None and closure.default is closure.empty
        self.reads_loss = self._needs_closure or isinstance(self.scheduler, ReduceLROnPlateau)
        """Its decisions depend on the loss, so all ranks must give it the same one."""

    def step(self, find_gradients: Callable[[], Tensor]) -> None:
        """`find_gradients` returns the loss. An optimizer such as L-BFGS asks for it several times."""
        losses = []

        def closure() -> Any:
            losses.append(find_gradients())
            self._clip()
            return losses[-1]

        with op_code("optimizer"):
            if self._needs_closure:
                self.optimizer.step(closure)
            else:
                closure()
                self.optimizer.step()
        if self.scheduler:
            with op_code("scheduler"):
                self.scheduler.step(*losses[: isinstance(self.scheduler, ReduceLROnPlateau)])

    def state(self) -> Iterator[tuple[str, Any]]:
        """The optimizer's state by name, such as `exp_avg of fc.weight`."""
        for name, parameter in self.parameters.items():
            for key, value in self.optimizer.state.get(parameter, {}).items():
                yield from ((f"{full} of {name}", leaf) for full, leaf in leaves(value, str(key)))
        for index, group in enumerate(self.optimizer.param_groups):
            yield f"lr of group {index}", group.get("lr")

    @torch.no_grad()
    def _clip(self) -> None:
        if self._clip_norm is None:
            return
        gradients = [each.grad for each in self.parameters.values() if each.grad is not None]
        # `clip_grad_norm_` itself refuses sparse gradients.
        entries = [each.coalesce().values() if each.is_sparse else each for each in gradients]
        with op_code("clipping"):
            norm = torch.nn.utils.get_total_norm(entries)
            torch.nn.utils.clip_grads_with_norm_(self.parameters.values(), self._clip_norm, norm, False)
