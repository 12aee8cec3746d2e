"""Which tensors in an op's output are checked."""

from typing import Any

from torch import Tensor

from specrunner.runtime.nested import contents, tensors_in
from specrunner.runtime.tensors import is_inexact


class OutputTensors:
    """Picks the tensors in containers, and those in plain objects that need a gradient at the first call.

    A plain object, such as a cache, may hold anything else besides, and promises no gradient for that.
    """

    def __init__(self) -> None:
        self._held: list[str] | None = None

    def __call__(self, output: Any) -> dict[str, Tensor]:
        """Returns them by name."""
        tensors = {"output": output} if isinstance(output, Tensor) else tensors_in(output, "output")
        if self._held is None:
            self._held = [] if isinstance(output, Tensor) else _held_names(output, tensors)
        if not self._held:
            return tensors
        parts = contents(output, "output")
        return tensors | {name: parts[name] for name in self._held if name in parts}


def _held_names(output: Any, declared: dict[str, Tensor]) -> list[str]:
    floating = [tensor for tensor in declared.values() if is_inexact(tensor.dtype) and tensor.numel()]
    # Results that are all detached fail, and a cache beside them must not excuse that.
    if floating and not any(tensor.requires_grad for tensor in floating):
        return []
    seen = {id(tensor) for tensor in floating}
    return [
        name
        for name, part in contents(output, "output").items()
        if isinstance(part, Tensor) and part.requires_grad and name not in declared and id(part) not in seen
    ]
