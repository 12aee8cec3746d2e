"""The process-wide state that a case may set or disturb, and that the next must not inherit."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch.nn.modules import module as module_hooks

from specrunner.core.setups import TorchSettings
from specrunner.execute.worker.traces import Traces
from specrunner.runtime.names import AFTER_IMPORT, SET_BY_IMPORTS
from specrunner.runtime.tensors import dtype_named


@dataclass(frozen=True, slots=True)
class _Knob:
    read: Callable[[], Any]
    write: Callable[[Any], object] | None = None
    """`None` where only a fresh process undoes a change."""


def _attribute(owner: object, name: str) -> _Knob:
    return _Knob(lambda: getattr(owner, name), lambda value: setattr(owner, name, value))


def _write_tf32(allowed: bool | tuple[bool, bool]) -> None:
    matmul, cudnn = allowed if isinstance(allowed, tuple) else (allowed, allowed)
    torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32 = matmul, cudnn


def _global_hooks() -> int:
    hooks = ("_global_forward_hooks", "_global_forward_pre_hooks", "_global_backward_hooks")
    return sum(len(getattr(module_hooks, name, ())) for name in hooks)


def _umask() -> int:
    os.umask(mask := os.umask(0o077))
    return mask


_KNOBS = {
    "default_dtype": _Knob(torch.get_default_dtype, torch.set_default_dtype),
    "threads": _Knob(torch.get_num_threads, torch.set_num_threads),
    "deterministic": _Knob(torch.are_deterministic_algorithms_enabled, torch.use_deterministic_algorithms),
    "cudnn_benchmark": _attribute(torch.backends.cudnn, "benchmark"),
    "tf32": _Knob(
        lambda: (torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32), _write_tf32
    ),
    "matmul_precision": _Knob(torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
    "cudnn": _attribute(torch.backends.cudnn, "enabled"),
    "cudnn_deterministic": _attribute(torch.backends.cudnn, "deterministic"),
    "mkldnn": _attribute(torch.backends.mkldnn, "enabled"),
    "flash_attention": _Knob(torch.backends.cuda.flash_sdp_enabled, torch.backends.cuda.enable_flash_sdp),
    "math_attention": _Knob(torch.backends.cuda.math_sdp_enabled, torch.backends.cuda.enable_math_sdp),
    "efficient_attention": _Knob(
        torch.backends.cuda.mem_efficient_sdp_enabled, torch.backends.cuda.enable_mem_efficient_sdp
    ),
    "grad": _Knob(torch.is_grad_enabled, torch.set_grad_enabled),
    "anomaly": _Knob(torch.is_anomaly_enabled, torch.set_anomaly_enabled),
    "cpu_autocast": _Knob(
        lambda: torch.is_autocast_enabled("cpu"), lambda on: torch.set_autocast_enabled("cpu", on)
    ),
    "cuda_autocast": _Knob(
        lambda: torch.is_autocast_enabled("cuda"), lambda on: torch.set_autocast_enabled("cuda", on)
    ),
    "default_device": _Knob(torch.get_default_device, lambda _: torch.set_default_device(None)),
    "flush_denormal": _Knob(lambda: sys.float_info.min / 2 == 0, torch.set_flush_denormal),
    "numpy_errors": _Knob(np.geterr, lambda settings: np.seterr(**settings)),
    "working_folder": _Knob(os.getcwd, os.chdir),
    "umask": _Knob(_umask, os.umask),
    "autograd_threads": _Knob(torch._C._is_multithreading_enabled, torch.autograd.set_multithreading_enabled),
    "inference": _Knob(torch.is_inference_mode_enabled),
    "process_group": _Knob(lambda: dist.is_available() and dist.is_initialized()),
    # torch has no public view of these four.
    "dual_level": _Knob(lambda: torch.autograd.forward_ad._current_level),
    "saved_tensor_hooks": _Knob(lambda: torch._C._autograd._top_saved_tensors_default_hooks(False)),
    "modes": _Knob(lambda: (torch._C._len_torch_dispatch_stack(), torch._C._len_torch_function_stack())),
    "module_hooks": _Knob(_global_hooks),
    "closed_streams": _Knob(lambda: [each and each.closed for each in (sys.__stdout__, sys.__stderr__)]),
}
_SETTINGS = ("default_dtype", "threads", "deterministic", "cudnn_benchmark", "tf32")
_NO_SETTINGS = TorchSettings()


class ProcessState:
    """Remembers the state at its making, and returns to it after each case."""

    def __init__(self) -> None:
        self._clean = _read_all()
        self._environment = dict(os.environ)
        self._undecoded = _undecoded_environment()
        self._traces = Traces()
        self.disturbed = False
        """Whether the last case changed a setting. One that does may well have changed what we cannot see."""

    @contextlib.contextmanager
    def for_case(self, settings: TorchSettings) -> Iterator[None]:
        expected = self._clean
        if settings != _NO_SETTINGS:
            apply_settings(settings)
            expected = _read_all()
        AFTER_IMPORT.append(self._traces.accept)
        try:
            yield
        finally:
            AFTER_IMPORT.pop()
            found = _read_all()
            self.disturbed = found != expected or self._traces.any_left()
            if found != self._clean:
                for name, knob in _KNOBS.items():
                    if knob.write and found[name] != self._clean[name]:
                        knob.write(self._clean[name])
            self._restore_environment()

    def _restore_environment(self) -> None:
        if _undecoded_environment() != self._undecoded:
            self._environment |= SET_BY_IMPORTS
            for name in os.environ.keys() - self._environment.keys():
                del os.environ[name]
            os.environ.update(self._environment)
            self._undecoded = _undecoded_environment()


def _undecoded_environment() -> dict[bytes, bytes]:
    """Decoding every variable after every case would take a fifth of a small one's time."""
    return dict(vars(os.environ)["_data"])


def apply_settings(settings: TorchSettings) -> None:
    if settings.deterministic:
        # cuBLAS refuses to be deterministic without it.
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    for name in _SETTINGS:
        if (value := getattr(settings, name)) is not None and (write := _KNOBS[name].write):
            write(dtype_named(value) if name == "default_dtype" else value)


def use_threads(share: int) -> None:
    """Takes this process's share of the cores, unless the user has chosen a number."""
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(share)


def _read_all() -> dict[str, Any]:
    found = {}
    for name, knob in _KNOBS.items():
        try:
            found[name] = knob.read()
        except (RuntimeError, OSError):
            # The folder was removed, or precision was set in a way that torch's older flags cannot express.
            found[name] = None
    return found
