"""An ONNX file as a module. onnxruntime runs it, and gives outputs but no gradients."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from specrunner.core.wording import listed
from specrunner.runtime.errors import BuildError
from specrunner.runtime.signatures import Wanted, require_fit, wrong_dtype

_DTYPES = {"tensor(float)": torch.float32, "tensor(double)": torch.float64}


def open_session(runtime: Any, path: Path, device: torch.device) -> Any:
    """An inference session of the `onnxruntime` module on the device."""
    providers: list[Any] = ["CPUExecutionProvider"]
    if device.type != "cpu":
        if device.type != "cuda" or "CUDAExecutionProvider" not in runtime.get_available_providers():
            raise BuildError(
                f"This onnxruntime cannot run a model on {device.type}.",
                "Use `device: cpu`. For cuda, install `onnxruntime-gpu` in place of `onnxruntime`.",
            )
        providers.insert(0, ("CUDAExecutionProvider", {"device_id": device.index or 0}))
    options = runtime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    return runtime.InferenceSession(str(path), options, providers=providers)


class OnnxModel(nn.Module):
    """Takes tensors by position or by name. Returns the one output, or several by name."""

    def __init__(self, session: Any, shown: str) -> None:
        super().__init__()
        self.shown = shown
        self.wanted = [_wanted(each) for each in session.get_inputs()]
        self.outputs = [_wanted(each) for each in session.get_outputs()]
        # A function, since a session cannot be copied with the module.
        self._run: Callable[[Any], Any] = lambda feed: session.run(None, feed)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Runs the session."""
        names = [each.name for each in self.wanted]
        given = dict(zip(names, args, strict=False)) | kwargs
        if len(args) + len(kwargs) != len(names) or given.keys() != set(names):
            raise BuildError(
                f"`{self.shown}` takes {listed(names, 12)}, and the test's arguments do not fit that.",
                "`inputs` are passed in the order written, and `options` by name.",
            )
        require_fit(self.shown, self.wanted, [given[name] for name in names])
        for name, _, dtype in self.wanted:
            if dtype and given[name].dtype is not dtype:
                raise wrong_dtype(self.shown, name, dtype, given[name])
        arrays = self._run({name: each.numpy(force=True) for name, each in given.items()})
        device = next((each.device for each in given.values()), "cpu")
        results = [
            torch.as_tensor(array, device=device) if each.dtype else array
            for each, array in zip(self.outputs, arrays, strict=True)
        ]
        return results[0] if len(results) == 1 else dict(zip(self.output_names, results, strict=True))

    @property
    def output_names(self) -> list[str]:
        """As the file has them."""
        return [each.name for each in self.outputs]


def _wanted(argument: Any) -> Wanted:
    dtype = _DTYPES.get(argument.type) or vars(torch).get(argument.type.removeprefix("tensor(")[:-1])
    sizes: Sequence[Any] = argument.shape
    # onnxruntime gives no axes both for a scalar and where it does not know them.
    shape = tuple(size if isinstance(size, int) else None for size in sizes) or None
    return Wanted(argument.name, shape, dtype if isinstance(dtype, torch.dtype) else None)
