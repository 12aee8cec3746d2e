"""From gradients to new parameters: clipping, the optimizer and its scheduler."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau

from specrunner.build.errors import BuildError, op_code
from specrunner.build.nested import leaves
from specrunner.build.values import Values
from specrunner.model.setups import Train
from specrunner.model.values import Call
from specrunner.parallel.factories import make

_DEFAULT_OPTIMIZER = Call("optim.SGD", (), {"lr": 0.1})


class Updater:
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
