"""The process-wide state that a case may set or disturb, and that the next must not inherit."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from specrunner.core.setups import TorchSettings
from specrunner.runtime.names import AFTER_IMPORT, SET_BY_IMPORTS
from specrunner.runtime.tensors import dtype_named
from specrunner.runtime.torch_internals import autograd_uses_threads, open_contexts

_SPEC_SETTINGS = ("default_dtype", "threads", "deterministic", "cudnn_benchmark", "tf32")
_NO_SETTINGS = TorchSettings()
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGCHLD, signal.SIGALRM)
_PATCHABLE = (vars(torch), vars(torch.nn), vars(torch.nn.functional), vars(torch.Tensor))
# The compiler wraps the first when it loads, and the second follows the default dtype.
_REBOUND_BY_TORCH = [list(vars(torch)).index(name) for name in ("manual_seed", "Storage")]
# Their threads wait for work, and a new worker for each case would load a compiler or a model each time.
_OWNERS_OF_IDLE_THREADS = ("torch.", "tqdm.", "concurrent.", "multiprocessing.")


@dataclass(frozen=True, slots=True)
class _Setting:
    read: Callable[[], Any]
    write: Callable[[Any], object] | None = None
    """`None` where only a fresh process undoes a change."""


def _attribute(owner: object, name: str) -> _Setting:
    return _Setting(lambda: getattr(owner, name), lambda value: setattr(owner, name, value))


def _write_tf32(allowed: bool | tuple[bool, bool]) -> None:
    matmul, cudnn = allowed if isinstance(allowed, tuple) else (allowed, allowed)
    torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32 = matmul, cudnn


def _umask() -> int:
    os.umask(mask := os.umask(0o077))
    return mask


_SETTINGS = {
    "default_dtype": _Setting(torch.get_default_dtype, torch.set_default_dtype),
    "threads": _Setting(torch.get_num_threads, torch.set_num_threads),
    "deterministic": _Setting(torch.are_deterministic_algorithms_enabled, torch.use_deterministic_algorithms),
    "cudnn_benchmark": _attribute(torch.backends.cudnn, "benchmark"),
    "tf32": _Setting(
        lambda: (torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32), _write_tf32
    ),
    "matmul_precision": _Setting(torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
    "cudnn": _attribute(torch.backends.cudnn, "enabled"),
    "cudnn_deterministic": _attribute(torch.backends.cudnn, "deterministic"),
    "mkldnn": _attribute(torch.backends.mkldnn, "enabled"),
    "flash_attention": _Setting(torch.backends.cuda.flash_sdp_enabled, torch.backends.cuda.enable_flash_sdp),
    "math_attention": _Setting(torch.backends.cuda.math_sdp_enabled, torch.backends.cuda.enable_math_sdp),
    "efficient_attention": _Setting(
        torch.backends.cuda.mem_efficient_sdp_enabled, torch.backends.cuda.enable_mem_efficient_sdp
    ),
    "grad": _Setting(torch.is_grad_enabled, torch.set_grad_enabled),
    "anomaly": _Setting(torch.is_anomaly_enabled, torch.set_anomaly_enabled),
    "cpu_autocast": _Setting(
        lambda: torch.is_autocast_enabled("cpu"), lambda on: torch.set_autocast_enabled("cpu", on)
    ),
    "cuda_autocast": _Setting(
        lambda: torch.is_autocast_enabled("cuda"), lambda on: torch.set_autocast_enabled("cuda", on)
    ),
    "default_device": _Setting(torch.get_default_device, lambda _: torch.set_default_device(None)),
    "flush_denormal": _Setting(lambda: sys.float_info.min / 2 == 0, torch.set_flush_denormal),
    "numpy_errors": _Setting(np.geterr, lambda settings: np.seterr(**settings)),
    "working_folder": _Setting(os.getcwd, os.chdir),
    "umask": _Setting(_umask, os.umask),
    "autograd_threads": _Setting(autograd_uses_threads, torch.autograd.set_multithreading_enabled),
    "inference": _Setting(torch.is_inference_mode_enabled),
    "process_group": _Setting(lambda: dist.is_available() and dist.is_initialized()),
    "contexts": _Setting(open_contexts),
    "closed_streams": _Setting(lambda: [each and each.closed for each in (sys.__stdout__, sys.__stderr__)]),
}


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
        """Applies a case's settings for the block, and then undoes them and whatever the case changed."""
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
                for name, setting in _SETTINGS.items():
                    if setting.write and found[name] != self._clean[name]:
                        setting.write(self._clean[name])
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
    """Puts a test's `settings` into force."""
    if settings.deterministic:
        # cuBLAS refuses to be deterministic without it.
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    for name in _SPEC_SETTINGS:
        if (value := getattr(settings, name)) is not None and (write := _SETTINGS[name].write):
            write(dtype_named(value) if name == "default_dtype" else value)


def use_threads(share: int) -> None:
    """Takes this process's share of the cores, unless the user has chosen a number."""
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(share)


def _read_all() -> dict[str, Any]:
    found = {}
    for name, setting in _SETTINGS.items():
        try:
            found[name] = setting.read()
        except (RuntimeError, OSError):
            # The folder was removed, or precision was set in a way that torch's older flags cannot express.
            found[name] = None
    return found


class Traces:
    """What a case can leave behind that cannot be undone."""

    def __init__(self) -> None:
        self.accept()

    def accept(self) -> None:
        """Takes the process as it is now for clean."""
        self._settings = _settings()
        self._members = [list(namespace.values()) for namespace in _PATCHABLE]

    def any_left(self) -> bool:
        """Whether anything has changed since `accept`."""
        return _settings() != self._settings or any(map(_is_patched, _PATCHABLE, self._members))


def _settings() -> tuple[object, ...]:
    return (
        [thread for thread in threading.enumerate() if not _is_idle(thread)],
        [signal.getsignal(number) for number in _SIGNALS],
        signal.getitimer(signal.ITIMER_REAL) != (0, 0),
        [each for each in warnings.filters if each[0] == "error"],
        sys.path[:1],
        sys.getrecursionlimit(),
        sys.gettrace(),
    )


def _is_idle(thread: threading.Thread) -> bool:
    code = vars(thread).get("_target") or type(thread)
    return str(getattr(code, "__module__", "")).startswith(_OWNERS_OF_IDLE_THREADS)


def _is_patched(namespace: Any, before: list[object]) -> bool:
    """Names that were added since, as by the import of a submodule, stand last and do not count."""
    now = list(namespace.values())
    del now[len(before) :]
    for index in _REBOUND_BY_TORCH if namespace is vars(torch) else ():
        now[index] = before[index]
    return now != before
