"""A training step that the user wrote, and how its gradients are read from outside."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from numbers import Real
from typing import Any

from torch import Tensor
from torch.optim import Optimizer

from specrunner.core.values import Formula
from specrunner.runtime.errors import BuildError, op_code
from specrunner.runtime.names import used_by
from specrunner.training.modes.base import Mode
from specrunner.training.updater import Updater


class OwnStep:
    """The formula under `train.step`."""

    def __init__(self, formula: Formula, mode: Mode, updater: Updater) -> None:
        self._formula = formula
        self._mode = mode
        self._updater = updater
        self._known = {
            "rank": mode.context.rank,
            "world_size": mode.context.world_size,
            "optimizer": updater.optimizer,
            "scheduler": updater.scheduler,
        }
        names = dict.fromkeys(["model", *self._known, *mode.subject.arguments.named])
        self._function = mode.subject.values.function(formula, names)
        self.steps_scheduler = "scheduler" in formula.names

    def run(self, model: Any, named: Mapping[str, Any], on_gradients: Callable[[], None]) -> Tensor | float:
        """Runs the step and returns its loss. `on_gradients` is called as the optimizer's step begins."""
        with _before_update(self._updater.optimizer, on_gradients):
            return self._loss(model, named)

    def rehearse(
        self, model: Any, named: Mapping[str, Any], on_gradients: Callable[[], None]
    ) -> Tensor | float:
        """The same with an optimizer and a scheduler that stand still."""

        def no_update(closure: Callable[[], Any] | None = None) -> Any:
            loss = closure() if closure else None
            on_gradients()
            return loss

        with ExitStack() as replaced:
            replaced.enter_context(_stepping_with(self._updater.optimizer, no_update))
            if self._updater.scheduler:
                replaced.enter_context(_stepping_with(self._updater.scheduler, lambda *_, **__: None))
            return self._loss(model, named)

    def _loss(self, model: Any, named: Mapping[str, Any]) -> Tensor | float:
        with op_code("step"), self._mode.subject.autocast():
            loss = self._function(**used_by(self._formula, {**self._known, **named, "model": model}))
        if isinstance(loss, Tensor) and loss.numel() == 1 and loss.is_floating_point():
            return self._mode.whole(loss.detach()).sum()
        if isinstance(loss, Real):
            return float(loss)
        found = f"a {loss.dtype} of shape {list(loss.shape)}" if isinstance(loss, Tensor) else repr(loss)
        raise BuildError(
            f"The value of `step` must be the loss, but `{self._formula.text}` is {found:.60}.",
            "Return one real number from your step.",
        )


@contextmanager
def _before_update(optimizer: Optimizer, callback: Callable[[], None]) -> Iterator[None]:
    """With a closure, gradients exist only after each call of it."""
    depth = 0

    def before(_: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        nonlocal depth
        # The `step` of a subclass and that of its base each run the hooks.
        if (depth := depth + 1) > 1:
            return None
        closure = args[1] if len(args) > 1 else kwargs.get("closure")
        if not callable(closure):
            return callback()

        def watched() -> Any:
            loss = closure()
            callback()
            return loss

        if len(args) > 1:
            return (args[0], watched, *args[2:]), kwargs
        return args, kwargs | {"closure": watched}

    def after(*_: Any) -> None:
        nonlocal depth
        depth -= 1

    with optimizer.register_step_pre_hook(before), optimizer.register_step_post_hook(after):
        yield


@contextmanager
def _stepping_with(owner: Any, step: Callable[..., Any]) -> Iterator[None]:
    own = vars(owner).get("step")
    owner.step = step
    try:
        yield
    finally:
        del owner.step
        if own:
            owner.step = own
