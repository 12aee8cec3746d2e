"""`mode: ddp`."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

from torch.nn.parallel import DistributedDataParallel

from specrunner.core.wording import listed
from specrunner.runtime.device_maps import owner
from specrunner.runtime.errors import Explained, OpRaised, message_of, op_code, spec_code
from specrunner.runtime.names import resolve
from specrunner.runtime.subject import Subject
from specrunner.runtime.torch_internals import DDP_IGNORED
from specrunner.training.context import RankContext
from specrunner.training.modes.base import Mode


class Ddp(Mode):
    """Wraps the op in `DistributedDataParallel`."""

    own_seeds = True
    wrapper: DistributedDataParallel

    def __init__(
        self, subject: Subject, context: RankContext, saved: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__(subject, context)
        settings = self.settings
        # DDP rearranges its buckets after one step, or two with a static graph. Two terms have one sum.
        self.settling_steps = 2 if context.world_size > 2 else 0
        self._ignored = set(getattr(subject.model, DDP_IGNORED, ()))
        if subject.setup.device_map:
            self._exchange_mapped_parts()
        setattr(self.replica, DDP_IGNORED, [f"model.{name}" for name in self._ignored])
        with _advice_on_sync_batchnorm(), op_code("DDP wrapper"), warnings.catch_warnings():
            # Its successor, `forward_sync_buffers`, is not in torch 2.11 and still syncs once when it is off.
            warnings.filterwarnings("ignore", "`broadcast_buffers` is deprecated")
            self.wrapper = DistributedDataParallel(
                self.replica,
                broadcast_buffers=settings.broadcast_buffers,
                bucket_cap_mb=settings.bucket_cap_mb,
                find_unused_parameters=settings.find_unused_parameters,
                static_graph=settings.static_graph,
            )
        if settings.comm_hook:
            hook = resolve(settings.comm_hook.dotted)
            with spec_code(f"Registering the `comm_hook` `{settings.comm_hook.dotted}`"):
                self.wrapper.register_comm_hook(None, hook)

    def _exchange_mapped_parts(self) -> None:
        """DDP refuses parameters on two kinds of device, so it is told to leave these to us."""
        subject = self.subject
        mapped = {
            name: each
            for name, each in (subject.parameters() | subject.buffers()).items()
            if owner(name, subject.setup.device_map) and name not in self._ignored
        }
        self._ignored |= mapped.keys()
        with op_code("first broadcast"):
            self.context.take_from_rank_zero(mapped.values())
        self.context.average_gradients(mapped.values())

    def wraps_whole_loss(self, calls_model: bool) -> bool:
        # DDP exchanges no gradient unless its forward ran.
        return not calls_model

    @contextmanager
    def micro_batch(self, *, last: bool) -> Iterator[None]:
        if not last:
            with self.no_sync():
                yield
        elif self.settings.find_unused_parameters or self.settings.static_graph:
            yield
        else:
            with self._every_parameter_used():
                yield

    @contextmanager
    def no_sync(self) -> Iterator[None]:
        # A static graph fails an internal assertion under it. Exchanging each time gives the same sum.
        with nullcontext() if self.settings.static_graph else self.wrapper.no_sync():
            yield

    @contextmanager
    def _every_parameter_used(self) -> Iterator[None]:
        """DDP only complains in the next forward, by index, and after the last step there is none."""
        unused = {
            name: parameter
            for name, parameter in self.subject.parameters().items()
            if parameter.requires_grad and name not in self._ignored
        }
        with ExitStack() as hooks:
            for name, parameter in unused.items():

                def mark(_: object, name: str = name) -> None:
                    unused.pop(name, None)

                hooks.enter_context(parameter.register_post_accumulate_grad_hook(mark))
            yield
        if not unused:
            return
        try:
            with op_code("next forward"):
                self.wrapper(lambda _: None, (), {})
        except OpRaised as raised:
            raise Explained(
                raised,
                f"The loss does not use {listed(unused)}, so DDP never finishes exchanging gradients. "
                "Remove or freeze what is unused, or set `find_unused_parameters: true`.",
            ) from raised.error


@contextmanager
def _advice_on_sync_batchnorm() -> Iterator[None]:
    try:
        yield
    except OpRaised as raised:
        if "SyncBatchNorm layers only work" not in message_of(raised.error):
            raise
        headline = (
            "DDP refuses `nn.SyncBatchNorm` on a CPU. Set `sync_batchnorm: true` to run ours in its place."
        )
        raise Explained(raised, headline) from raised.error
