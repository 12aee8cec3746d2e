"""Running an op through `torch.compile`, and making sure that it was compiled."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch._dynamo.utils
import torch._functorch.config
import torch._inductor.config
from torch._inductor.exc import InvalidCxxCompiler

from specrunner.core.wording import suggestion
from specrunner.runtime.errors import BuildError, OpRaised, op_code
from specrunner.runtime.subject import Subject


@contextmanager
def fresh_compiler() -> Iterator[None]:
    """Spans forward and backward, since the backward is compiled when it first runs."""
    # After eight shapes or options of one function, torch would quietly run it uncompiled.
    torch.compiler.reset()
    try:
        with (
            # Inductor would draw other random numbers than eager code does from the same seed.
            torch._inductor.config.patch(fallback_random=True),
            # The key of this cache misses an edit to the backward of a custom operator.
            torch._functorch.config.patch(enable_autograd_cache=False),
        ):
            yield
    except OpRaised as raised:
        if InvalidCxxCompiler.__name__ in str(raised.error):
            raise BuildError(
                "`compile: true` needs a C++ compiler, and none was found.",
                "Install one, name it in the variable CXX, or write `compile: aot_eager`, which needs none.",
            ) from raised.error
        raise


def compiled_forward(subject: Subject, backend: bool | str) -> Any:
    name = backend if isinstance(backend, str) else "inductor"
    if name not in (known := torch.compiler.list_backends(exclude_tags=())):
        hint = suggestion(name, known) or " Try `true`, `aot_eager` or `eager`."
        raise BuildError(f"`{name}` is not a backend of `torch.compile`.{hint}")
    arguments = subject.arguments.copies()
    graphs_before = _graphs()
    subject.seed_call()
    with op_code("forward"):
        subject.output = torch.compile(subject.invoke, backend=name)(arguments)
    if _graphs() == graphs_before:
        raise BuildError(
            "`torch.compile` compiled nothing, so the op would be compared with itself.",
            "The op has no tensor operation that can be traced, or compiling is switched off.",
        )
    return subject.output


def _graphs() -> int:
    return int(torch._dynamo.utils.counters["stats"]["unique_graphs"])
