"""One rank's copy of the op, and the module around it that a mode wraps."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor, nn

from specrunner.build.dtypes import dtype_named
from specrunner.build.errors import BuildError
from specrunner.build.modules import place
from specrunner.build.nested import leaves
from specrunner.build.subject import Subject
from specrunner.model.setups import Setup
from specrunner.parallel.factories import make
from specrunner.parallel.seats import Seat


def build_replica(setup: Setup, seat: Seat, draw: int, op_seed: int | None) -> Subject:
    subject = Subject(setup, seat.device, draw, op_seed)
    if setup.parallel and setup.parallel.transform:
        if not isinstance(subject.model, nn.Module):
            raise BuildError("`transform` has no effect, since the op is not a module. Remove it.")
        changed = make("transform", setup.parallel.transform, subject.model, subject.values, nn.Module)
        subject.model = place(changed, seat.device, dtype_named(setup.dtype))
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
        return function(self.model, *args, **kwargs)


def plain_attributes(module: nn.Module) -> Iterator[tuple[str, Any]]:
    """What the module and its layers hold that is no layer, and not registered as state."""
    for prefix, layer in module.named_modules():
        registered = {id(t) for t in (*layer.parameters(recurse=False), *layer.buffers(recurse=False))}
        for name, value in vars(layer).items():
            if name not in _EVERY_MODULE_HAS:
                for full, leaf in leaves(value, f"{prefix}.{name}" if prefix else name):
                    if not (isinstance(leaf, Tensor) and id(leaf) in registered):
                        yield full, leaf


_EVERY_MODULE_HAS = frozenset(vars(nn.Module()))
