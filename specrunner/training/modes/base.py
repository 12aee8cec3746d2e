"""Training in one process, which every mode subclasses, and the module that a mode wraps."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar

from torch import Tensor, nn

from specrunner.core.modes import Parallel
from specrunner.core.setups import Setup
from specrunner.runtime.device_maps import mapped_devices, place_parts
from specrunner.runtime.errors import BuildError
from specrunner.runtime.inputs import Arguments
from specrunner.runtime.nested import leaves
from specrunner.runtime.ops import make
from specrunner.runtime.subject import Subject
from specrunner.runtime.tensors import dtype_named
from specrunner.training.context import RankContext
from specrunner.training.records import Named


class Mode:
    """Training in one process. A subclass overrides what its mode does differently."""

    own_seeds: ClassVar[bool] = False
    """Each rank builds the op from a seed of its own, since the mode is meant to synchronise it."""
    local_steps: ClassVar[bool] = False
    """Ranks step on their own gradients, so the single run must simulate each of them."""
    sharded: ClassVar[bool] = False
    """No rank holds a whole parameter, so `whole` is a collective."""
    needs_parameters: ClassVar[bool] = True
    loads_unwrapped: ClassVar[bool] = True
    """Its state dict fits the op as it is before wrapping."""

    def __init__(
        self, subject: Subject, context: RankContext, saved: Mapping[str, Any] | None = None
    ) -> None:
        """`saved` is an earlier `state()` to resume from."""
        self.subject = subject
        self.context = context
        self.settings = subject.setup.parallel or Parallel("train")
        self.replica = Replica(subject)
        self.wrapper: nn.Module = self.replica
        self.notes: tuple[str, ...] = ()
        self.is_cut_by_hand = False
        """The user's `wrap` has replaced some weights with this rank's slice, as plain tensors."""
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

    @contextmanager
    def no_sync(self) -> Iterator[None]:
        """Around a forward and a backward whose gradients are not yet to be exchanged."""
        yield

    def after_step(self, number: int) -> bool:
        """Returns whether the ranks have just been synchronised."""
        return True

    def state(self) -> dict[str, Any]:
        """What the mode itself must save."""
        return {}

    def whole(self, tensor: Tensor) -> Tensor:
        """A parameter, gradient or optimizer state with all its shards."""
        return tensor

    def copy(self, tensor: Tensor) -> Tensor:
        """A copy of this rank's part."""
        return tensor.clone()

    def gathered(self, tensors: Named) -> Named:
        """Parameters, buffers or optimizer state by name, each with all its shards."""
        return {name: self.whole(each) for name, each in tensors.items()}

    def gathered_gradients(self, gradients: Named) -> Named:
        """The same for gradients, of which each rank may lack some."""
        return self.gathered(gradients)

    def gradient_norm(self, gradients: Named) -> Tensor:
        """The norm of all gradients, with all their shards."""
        # `clip_grad_norm_` itself refuses sparse gradients.
        entries = [each.coalesce().values() if each.is_sparse else each for each in gradients.values()]
        return self.whole(nn.utils.get_total_norm(entries))

    def own_part(self, whole: Tensor, parameter: Tensor) -> Tensor:
        """The reverse of `whole`, for optimizer state that belongs to `parameter`."""
        return whole

    @contextmanager
    def unwrapped(self) -> Iterator[None]:
        """While the op is looked at, or called without its wrapper."""
        yield

    def replicas(self) -> list[Any]:
        """The op as each forward in this process last saw it, in the order of the context's devices."""
        return [self.subject.model]


def axes_by_id(arguments: Arguments, axes: Mapping[str, int]) -> dict[int, int | None]:
    """The split axis of each tensor among the arguments, by its `id`."""
    return {id(tensor): axes.get(name) for name, tensor in arguments.tensors().items()}


def build_replica(setup: Setup, context: RankContext, draw: int, op_seed: int | None) -> Subject:
    """Builds the op for one rank, and applies the test's `transform`."""
    subject = Subject(setup, context.device, draw, op_seed)
    if setup.parallel and setup.parallel.transform:
        if not isinstance(subject.model, nn.Module):
            raise BuildError("`transform` has no effect, since the op is not a module. Remove it.")
        changed = make("transform", setup.parallel.transform, subject.model, subject.values, nn.Module)
        dtype, parts = dtype_named(setup.dtype), mapped_devices(setup.device_map, context.device)
        subject.model = place_parts(changed, context.device, dtype, parts)
        if setup.eval:
            changed.eval()
    return subject


class Replica(nn.Module):
    """Holds the op and any modules among its arguments.

    Its forward runs any function of the op, so that a `call` goes through the mode's wrapper too.
    """

    def __init__(self, subject: Subject) -> None:
        super().__init__()
        self.model = subject.model
        self.arguments = nn.ModuleList(module for prefix, module in subject.modules().items() if prefix)

    def forward(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Calls `function` with the op as its first argument."""
        return function(self.model, *args, **kwargs)


def plain_attributes(module: nn.Module) -> Iterator[tuple[str, Any]]:
    """What the module and its layers hold that is no layer, and not registered as state."""
    for prefix, layer in module.named_modules():
        if isinstance(layer, nn.parallel.DistributedDataParallel):
            continue
        registered = {id(t) for t in (*layer.parameters(recurse=False), *layer.buffers(recurse=False))}
        for name, value in vars(layer).items():
            if name not in _EVERY_MODULE_HAS:
                for full, leaf in leaves(value, f"{prefix}.{name}" if prefix else name):
                    if not (isinstance(leaf, Tensor) and id(leaf) in registered):
                        yield full, leaf


_EVERY_MODULE_HAS = frozenset(vars(nn.Module()))
