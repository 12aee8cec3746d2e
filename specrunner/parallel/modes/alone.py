"""Training alone. The other modes override what they do differently."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar

from torch import Tensor, nn

from specrunner.build.arguments import Arguments
from specrunner.build.subject import Subject
from specrunner.model.setups import Parallel
from specrunner.parallel.replicas import Replica
from specrunner.parallel.seats import Seat


class Mode:
    own_seeds: ClassVar[bool] = False
    """Each rank builds the op from a seed of its own, since the mode is meant to synchronise it."""
    local_steps: ClassVar[bool] = False
    """Ranks step on their own gradients, so the single run must play each of them."""
    sharded: ClassVar[bool] = False
    """No rank holds a whole parameter, so `whole` is a collective."""
    needs_parameters: ClassVar[bool] = True

    def __init__(self, subject: Subject, seat: Seat, saved: Mapping[str, Any] | None = None) -> None:
        """`saved` is an earlier `state()` to resume from."""
        self.subject = subject
        self.seat = seat
        self.settings = subject.setup.parallel or Parallel("train")
        self.replica = Replica(subject)
        self.wrapper: nn.Module = self.replica
        self.notes: tuple[str, ...] = ()
        self.settling_steps = 0
        """For how many steps a fresh wrapper may add the ranks' gradients in another order than later."""

    def call(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        axes: Mapping[int, int | None],
    ) -> Any:
        """`function(op, *args, **kwargs)` as one forward. `axes` has the split axis of tensors, by `id`."""
        return self.wrapper(function, args, kwargs)

    def forward(self, arguments: Arguments, axes: Mapping[str, int]) -> Any:
        """The test's own call of the op."""

        def invoke(model: Any, *groups: dict[str, Any]) -> Any:
            return self.subject.invoke(Arguments(*groups), model)

        groups = (arguments.inputs, arguments.options, arguments.given)
        return self.call(invoke, groups, {}, axes_by_id(arguments, axes))

    def wraps_whole_loss(self, calls_model: bool) -> bool:
        """Whether the loss must be worked out inside one forward of the wrapper."""
        return False

    @contextmanager
    def micro_batch(self, *, last: bool) -> Iterator[None]:
        """Around a forward and its backward."""
        yield

    def after_step(self, number: int) -> bool:
        """Returns whether the ranks have just been synchronised."""
        return True

    def state(self) -> dict[str, Any]:
        """What the mode itself must save."""
        return {}

    def whole(self, tensor: Tensor) -> Tensor:
        return tensor

    def own_part(self, whole: Tensor, parameter: Tensor) -> Tensor:
        """The reverse of `whole`, for optimizer state that belongs to `parameter`."""
        return whole

    @contextmanager
    def unwrapped(self) -> Iterator[None]:
        """While the op is looked at, or called without its wrapper."""
        yield

    def replicas(self) -> list[Any]:
        """The op as each forward in this process last saw it, in the order of the seat's devices."""
        return [self.subject.model]


def axes_by_id(arguments: Arguments, axes: Mapping[str, int]) -> dict[int, int | None]:
    return {id(tensor): axes.get(name) for name, tensor in arguments.tensors().items()}
