"""Running an op through `torch.compile`, and making sure that it was compiled."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from specrunner.core.wording import suggestion
from specrunner.runtime.errors import BuildError, OpRaised, op_code
from specrunner.runtime.subject import Subject
from specrunner.runtime.torch_internals import compiled_graphs, compiling_like_eager, lacks_cxx_compiler


@contextmanager
def fresh_compiler() -> Iterator[None]:
    """Resets the compiler. Put it around the backward too, which is compiled when it first runs."""
    # After eight shapes or options of one function, torch would quietly run it uncompiled.
    torch.compiler.reset()
    try:
        with compiling_like_eager():
            yield
    except OpRaised as raised:
        if lacks_cxx_compiler(raised.error):
            raise BuildError(
                "`compile: true` needs a C++ compiler, and none was found.",
                "Install one, name it in the variable CXX, or write `compile: aot_eager`, which needs none.",
            ) from raised.error
        raise


def compiled_forward(subject: Subject, backend: bool | str) -> Any:
    """Calls the op through `torch.compile`. It is an error if nothing was compiled."""
    name = backend if isinstance(backend, str) else "inductor"
    if name not in (known := torch.compiler.list_backends(exclude_tags=())):
        hint = suggestion(name, known) or " Try `true`, `aot_eager` or `eager`."
        raise BuildError(f"`{name}` is not a backend of `torch.compile`.{hint}")
    arguments = subject.arguments.copies()
    graphs_before = compiled_graphs()
    subject.seed_call()
    with op_code("forward"):
        subject.output = torch.compile(subject.invoke, backend=name)(arguments)
    if compiled_graphs() == graphs_before:
        raise BuildError(
            "`torch.compile` compiled nothing, so the op would be compared with itself.",
            "The op has no tensor operation that can be traced, or compiling is switched off.",
        )
    return subject.output
