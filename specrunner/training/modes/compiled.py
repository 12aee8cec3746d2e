"""Training in one process under `torch.compile`, which `trains_like` can ask for."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from specrunner.runtime.errors import spec_code
from specrunner.runtime.subject import Subject
from specrunner.training.context import RankContext
from specrunner.training.modes.base import Mode


def compiled_mode(backend: bool | str) -> type[Mode]:
    """The mode in which each forward, and so its backward, is compiled with this backend."""
    name = backend if isinstance(backend, str) else "inductor"

    class Compiled(Mode):
        def __init__(
            self, subject: Subject, context: RankContext, saved: Mapping[str, Any] | None = None
        ) -> None:
            super().__init__(subject, context)
            with spec_code(f"`compile: {name}`"):
                self.wrapper = torch.compile(self.replica, backend=name)  # type: ignore[assignment]

        def wraps_whole_loss(self, calls_model: bool) -> bool:
            return not calls_model

    return Compiled
