"""The process-wide state that a case may set or disturb, and that the next must not inherit."""

from __future__ import annotations

import contextlib
import io
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from specrunner.core.setups import TorchSettings
from specrunner.execute.tasks import Task, needs_device_alone
from specrunner.runtime.names import SET_BY_IMPORTS
from specrunner.runtime.tensors import dtype_named
from specrunner.runtime.threads import THREADS
from specrunner.runtime.torch_internals import autograd_uses_threads, backend_switches, open_contexts

_SPEC_SETTINGS = ("default_dtype", "threads", "deterministic", "cudnn_benchmark", "tf32")
_NO_SETTINGS = TorchSettings()
_STREAMS = ("stdin", "stdout", "stderr")
_MOST_REPLACED_STREAMS = 20
_replaced_streams: list[object] = []
"""Kept alive, since a wrapper that is collected closes the stream that it wraps."""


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
    # After the two above, since writing one of those also sets some of these.
    **{name: _Setting(*accessors) for name, accessors in backend_switches().items()},
    "attention_fast_path": _Setting(
        torch.backends.mha.get_fastpath_enabled, torch.backends.mha.set_fastpath_enabled
    ),
    "only_warn_if_not_deterministic": _Setting(
        torch.is_deterministic_algorithms_warn_only_enabled,
        lambda on: torch.use_deterministic_algorithms(
            torch.are_deterministic_algorithms_enabled(), warn_only=on
        ),
    ),
    "grad": _Setting(torch.is_grad_enabled, torch.set_grad_enabled),
    "anomaly": _Setting(torch.is_anomaly_enabled, torch.set_anomaly_enabled),
    **{
        f"{device}_{name}": _Setting(partial(read, device), partial(write, device))
        for device in ("cpu", "cuda")
        for name, read, write in (
            ("autocast", torch.is_autocast_enabled, torch.set_autocast_enabled),
            ("autocast_dtype", torch.get_autocast_dtype, torch.set_autocast_dtype),
        )
    },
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
        self._streams = {name: (getattr(sys, name), _text_format(getattr(sys, name))) for name in _STREAMS}
        self.disturbed = False
        """Whether the last case changed a setting. One that does may well have changed what we cannot see."""

    @contextlib.contextmanager
    def for_case(self, settings: TorchSettings) -> Iterator[None]:
        """Applies a case's settings for the block, and then undoes them and whatever the case changed."""
        expected = self._clean
        if settings != _NO_SETTINGS:
            apply_settings(settings)
            expected = _read_all()
        try:
            yield
        finally:
            self._restore_streams()
            found = _read_all()
            self.disturbed = found != expected or len(_replaced_streams) > _MOST_REPLACED_STREAMS
            if found != self._clean:
                for name, setting in _SETTINGS.items():
                    # Read again, since one write can change several settings.
                    clean = self._clean[name]
                    if setting.write and clean is not None and _read(setting) != clean:
                        setting.write(clean)
                self.disturbed |= _read_all() != self._clean
            self._restore_environment()

    def _restore_streams(self) -> None:
        for name, (stream, text_format) in self._streams.items():
            if (replacement := getattr(sys, name, None)) is not stream:
                with contextlib.suppress(Exception):
                    replacement.flush()  # type: ignore[union-attr]
                _replaced_streams.append(replacement)
                setattr(sys, name, stream)
            if _text_format(stream) != text_format:
                with contextlib.suppress(ValueError, OSError):
                    stream.reconfigure(**text_format)

    def _restore_environment(self) -> None:
        if _undecoded_environment() != self._undecoded:
            self._environment |= SET_BY_IMPORTS
            for name in os.environ.keys() - self._environment.keys():
                del os.environ[name]
            os.environ.update(self._environment)
            self._undecoded = _undecoded_environment()


def _text_format(stream: object) -> dict[str, Any]:
    if not isinstance(stream, io.TextIOWrapper):
        return {}
    return {"encoding": stream.encoding, "errors": stream.errors, "line_buffering": stream.line_buffering}


def _undecoded_environment() -> dict[bytes, bytes]:
    """Decoding every variable after every case would take a fifth of a small one's time."""
    return dict(vars(os.environ)["_data"])


def apply_settings(settings: TorchSettings) -> None:
    """Puts a test's `settings` into force."""
    if settings.threads is not None:
        THREADS.withdraw()
    if settings.deterministic:
        # cuBLAS refuses to be deterministic without it.
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    for name in _SPEC_SETTINGS:
        if (value := getattr(settings, name)) is not None and (write := _SETTINGS[name].write):
            write(dtype_named(value) if name == "default_dtype" else value)


def use_threads(share: int) -> None:
    """Goes down to one thread, and lets a large op take this process's share of the cores."""
    THREADS.offer(share)


@contextlib.contextmanager
def threads_for(task: Task, share: int) -> Iterator[None]:
    """`use_threads` for the length of one task, unless its test sets `threads`."""
    if task.setup.settings.threads is None:
        THREADS.offer(share)
        if needs_device_alone(task.cases):
            # What is timed runs as it would outside a test.
            THREADS.take()
    try:
        yield
    finally:
        THREADS.withdraw()


def _read_all() -> dict[str, Any]:
    return {name: _read(setting) for name, setting in _SETTINGS.items()}


def _read(setting: _Setting) -> Any:
    try:
        return setting.read()
    except (RuntimeError, OSError, ValueError):
        # The folder is gone, a stream is detached, or the older flags cannot express the precision.
        return None
