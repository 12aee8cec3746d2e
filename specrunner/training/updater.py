"""The optimizer of a training, with its scheduler and gradient clipping."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import ConstantLR, ReduceLROnPlateau

from specrunner.core.setups import Train
from specrunner.core.values import Call, Formula
from specrunner.runtime.errors import BuildError, op_code
from specrunner.runtime.names import used_by
from specrunner.runtime.nested import leaves
from specrunner.runtime.ops import make
from specrunner.training.modes.base import Mode

# On a GPU the default is `foreach`, which refuses a mix of sharded and plain parameters.
_DEFAULT_OPTIMIZER = Call("optim.SGD", (), {"lr": 0.1, "foreach": False})


@dataclass(slots=True)
class Clipping:
    """The `clip_grad_norm` of a training, and the largest norm that it has met."""

    limit: float
    largest: float = 0.0


class Updater:
    """The optimizer with its scheduler and gradient clipping."""

    def __init__(self, train: Train, parameters: Mapping[str, Tensor], mode: Mode, model: Any) -> None:
        """`model` is what formulas get under that name."""
        self.parameters = parameters
        self.clipping = None if train.clip_grad_norm is None else Clipping(train.clip_grad_norm)
        self._mode = mode
        values, factory = mode.subject.values, train.optimizer or _DEFAULT_OPTIMIZER
        self.scheduler: Any = None
        if isinstance(factory, Formula):
            self.optimizer, self.scheduler = _unpacked(
                self._built("optimizer", factory, model=model), factory
            )
        else:
            self.optimizer = make("optimizer", factory, list(parameters.values()), values, Optimizer)
        if isinstance(train.scheduler, Formula):
            self.scheduler = self._built("scheduler", train.scheduler, model=model, optimizer=self.optimizer)
        elif train.scheduler:
            self.scheduler = make("scheduler", train.scheduler, self.optimizer, values, object)
        elif self.scheduler is None and train.step and "scheduler" in train.step.names:
            self.scheduler = ConstantLR(self.optimizer, 1.0, 0)
        if train.scheduler and not hasattr(self.scheduler, "step"):
            written = train.scheduler.text if isinstance(train.scheduler, Formula) else train.scheduler.dotted
            raise BuildError(f"The scheduler `{written}` returns nothing that has a `step`.")
        closure = inspect.signature(self.optimizer.step).parameters.get("closure")
        self.needs_closure = closure is not None and closure.default is closure.empty
        self.reads_loss = self.needs_closure or isinstance(self.scheduler, ReduceLROnPlateau)
        """Its decisions depend on the loss, so all ranks must give it the same one."""

    def step(self, find_gradients: Callable[[], Tensor]) -> None:
        """`find_gradients` returns the loss. An optimizer such as L-BFGS asks for it several times."""
        losses = []

        def closure() -> Any:
            losses.append(find_gradients())
            return losses[-1]

        if not self.needs_closure:
            closure()
        with op_code("optimizer"):
            self.optimizer.step(*[closure] * self.needs_closure)
        self.schedule(losses[0] if losses else torch.zeros(()))

    def schedule(self, loss: Tensor) -> None:
        """Steps the scheduler, if there is one."""
        if self.scheduler:
            with op_code("scheduler"):
                self.scheduler.step(*[loss] * isinstance(self.scheduler, ReduceLROnPlateau))

    def state(self) -> Iterator[tuple[str, Any]]:
        """The optimizer's state by name, such as `exp_avg of fc.weight`."""
        for name, parameter in self.parameters.items():
            for key, value in self.optimizer.state.get(parameter, {}).items():
                yield from ((f"{full} of {name}", leaf) for full, leaf in leaves(value, str(key)))
        for index, group in enumerate(self.optimizer.param_groups):
            yield f"lr of group {index}", group.get("lr")

    @torch.no_grad()
    def clip(self) -> None:
        """Scales the gradients down to `clip_grad_norm`, if the test has that."""
        if self.clipping is None:
            return
        gradients = {name: each.grad for name, each in self.parameters.items() if each.grad is not None}
        with op_code("clipping"):
            norm = self._mode.gradient_norm(gradients)
            torch.nn.utils.clip_grads_with_norm_(self.parameters.values(), self.clipping.limit, norm, False)
        self.clipping.largest = max(self.clipping.largest, float(norm))

    def _built(self, key: str, formula: Formula, **own: Any) -> Any:
        subject = self._mode.subject
        scope = subject.arguments.named | own
        function = subject.values.function(formula, scope)
        with op_code(f"formula of the {key}"):
            return function(**used_by(formula, scope))


def _unpacked(made: Any, formula: Formula) -> tuple[Optimizer, Any]:
    """The optimizer and any scheduler, from each form that Lightning's `configure_optimizers` may return."""
    parts = list(_parts(made))
    optimizers = [each for each in parts if isinstance(each, Optimizer)]
    schedulers = [each for each in parts if hasattr(each, "step") and not isinstance(each, Optimizer)]
    if not optimizers:
        found = "nothing" if made is None else f"a {type(made).__name__}"
        raise BuildError(f"The optimizer `{formula.text}` returns {found}, which is no Optimizer.")
    if len(optimizers) > 1 or len(schedulers) > 1:
        raise BuildError(
            f"`{formula.text}` returns several optimizers or schedulers, and a training has one of each.",
            "Pick one by its index.",
        )
    return optimizers[0], next(iter(schedulers), None)


def _parts(made: Any) -> Iterator[Any]:
    if isinstance(made, Mapping | list | tuple):
        for each in made.values() if isinstance(made, Mapping) else made:
            yield from _parts(each)
    else:
        yield made
