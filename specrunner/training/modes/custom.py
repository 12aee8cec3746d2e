"""`mode: custom`: the user's `wrap` makes the module that each rank trains."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.fsdp import FSDPModule
from torch.distributed.tensor import DTensor
from torch.nn.parallel import DistributedDataParallel

from specrunner.core.values import Call
from specrunner.runtime.errors import BuildError, op_code
from specrunner.runtime.names import resolve
from specrunner.runtime.subject import Subject
from specrunner.training.context import RankContext
from specrunner.training.modes.base import Replica, build_replica
from specrunner.training.modes.sharded import Sharded
from specrunner.training.records import Named
from specrunner.training.shards import Originals, Shards


class Custom(Sharded):
    """Trains what `wrap` returns, and shows its tensors whole and under the op's own names."""

    loads_unwrapped = False

    def __init__(
        self, subject: Subject, context: RankContext, saved: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__(subject, context)
        if not isinstance(subject.model, nn.Module):
            raise BuildError(f"`mode: {self.settings.mode}` needs an op that is a module.")
        originals = Originals(subject.model)
        subject.model = wrapped = self.wrap(subject.model)
        self.replica = self.wrapper = Replica(subject)
        names = originals.names_in(wrapped)
        subject.aliases = {self._in_subject(new): self._in_subject(old) for new, old in names.items()}
        before = {self._in_subject(name): each for name, each in originals.tensors.items()}
        self._added = {
            self._in_subject(name) for name, _ in nn.Module.named_buffers(wrapped) if name not in names
        }
        own = {
            name: each for name, each in (subject.parameters() | subject.buffers()).items() if name in before
        }
        with op_code("gathering of shards"):
            self.shards = Shards(own, before, self.context, self.whole)
        self.is_cut_by_hand = bool(self.shards.names)
        self.context.along_data.average_gradients(self.replica.arguments.parameters())
        if context.world_size > 2 and any(isinstance(x, DistributedDataParallel) for x in wrapped.modules()):
            self.settling_steps = 2

    def wrap(self, module: nn.Module) -> nn.Module:
        """The module to train on this rank."""
        factory = self.settings.wrap
        assert factory is not None
        function = resolve(factory.dotted)
        args, kwargs = (
            self.subject.values.arguments_of(factory, "wrap") if isinstance(factory, Call) else ([], {})
        )
        with op_code("`wrap`"):
            wrapped = function(module, self.context.mesh, *args, **kwargs)
        if not isinstance(wrapped, nn.Module):
            found = "nothing" if wrapped is None else f"a {type(wrapped).__name__}"
            raise BuildError(
                f"The `wrap` `{factory.dotted}` returns {found}. It must return the module to train."
            )
        return wrapped

    def gathered(self, tensors: Named) -> Named:
        whole = super().gathered({name: each for name, each in tensors.items() if name not in self._added})
        with op_code("gathering of shards"):
            return self.shards.joined(whole)

    def gathered_gradients(self, gradients: Named) -> Named:
        # A rank whose expert had no token must still take part in gathering the others' gradients.
        missing = {
            name: torch.zeros_like(each)
            for name, each in self.subject.parameters().items()
            if isinstance(each, DTensor) and each.requires_grad and name not in gradients
        }
        either = gradients | missing
        return self.gathered({name: either[name] for name in self.subject.parameters() if name in either})

    def gradient_norm(self, gradients: Named) -> Tensor:
        # In one order on all ranks, or their replicas would drift apart by rounding.
        return super().gradient_norm(dict(sorted(self.gathered_gradients(gradients).items())))

    def after_step(self, number: int) -> bool:
        self._reshard()
        return True

    @contextmanager
    def unwrapped(self) -> Iterator[None]:
        subject = self.subject
        parameters = subject.parameters()
        with torch.no_grad():
            state = self.gathered(parameters | subject.buffers())
            gradients = self.gathered_gradients(
                {n: t.grad for n, t in parameters.items() if t.grad is not None}
            )
            plain = build_replica(subject.setup, self.context, subject.draw, None)
            for name, tensor in (plain.parameters() | plain.buffers()).items():
                tensor.data = state.get(name, tensor).detach().clone()
                tensor.grad = gradients.get(name)
        wrapped, aliases = subject.model, subject.aliases
        subject.model, subject.aliases = plain.model, {}
        try:
            yield
        finally:
            subject.model, subject.aliases = wrapped, aliases

    def _reshard(self) -> None:
        """FSDP leaves a unit's weights whole after a forward that no backward followed."""
        for layer in self.replica.modules():
            if isinstance(layer, FSDPModule):
                layer.reshard()

    def _in_subject(self, name: str) -> str:
        return f"model.{name}" if name in self.subject.arguments.named else name
