"""Standing between a function and torch's kernels."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch.utils._python_dispatch import TorchDispatchMode


class Interceptor(TorchDispatchMode):
    """Inside a `with`, every operator goes through `call`."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    def call(self, name: str, op: Any, args: Any, kwargs: Any) -> Any:
        raise NotImplementedError

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise torch imports its compiler, which takes a second, only to switch it off.

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        return self.call(func.overloadpacket.__name__, func, args, kwargs or {})
