"""What one test asks for once its row, device, dtype and world size are chosen."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from specrunner.core.modes import Parallel
from specrunner.core.values import Call, Formula, Name, Op, Stored, Value

DEFAULT_TIMEOUT = 300.0


@dataclass(frozen=True, slots=True)
class Requirements:
    """The `requires` key. A case is skipped on a machine that lacks one of these."""

    gpus: int = 0
    packages: tuple[str, ...] = ()
    env: tuple[str, ...] = ()
    torch: str | None = None
    """A valid version specifier, such as `>=2.12`."""


@dataclass(frozen=True, slots=True)
class TorchSettings:
    """The `settings` key. `None` leaves torch's own default in force."""

    cudnn_benchmark: bool | None = None
    deterministic: bool | None = None
    tf32: bool | None = None
    threads: int | None = None
    autocast: str | None = None
    """The dtype to cast to."""
    default_dtype: str | None = None


@dataclass(frozen=True, slots=True)
class Train:
    """The `train` key."""

    loss: Formula | None = None
    optimizer: Name | Call | Formula | None = None
    scheduler: Name | Call | Formula | None = None
    steps: int = 3
    accumulate: int = 1
    clip_grad_norm: float | None = None
    step: Formula | None = None


def mode_of(parallel: Parallel | None, train: Train | None) -> str:
    """The name of the mode that a test with these two keys runs in."""
    if parallel:
        return parallel.mode
    return "train" if train else "single"


Weights: TypeAlias = Stored | Mapping[str, Value] | Literal["random"]


@dataclass(frozen=True, slots=True)
class Setup:
    """Everything that a test's checks share. Times are in seconds."""

    op: Op
    folder: str
    """The spec's folder, absolute."""
    import_paths: tuple[str, ...]
    """Absolute, in search order: the spec's folder, its `paths`, the working folder."""
    imports: tuple[Name, ...] = ()
    inputs: Mapping[str, Value] = field(default_factory=dict)
    options: Mapping[str, Value] = field(default_factory=dict)
    given: Mapping[str, Value] = field(default_factory=dict)
    call: Formula | None = None
    device: str = "cpu"
    dtype: str = "float64"
    own_dtype: bool = False
    """The op is a saved model and no dtype is written, so a worker replaces `dtype` with the model's."""
    eval: bool | None = None
    """`None` when the author left it out."""
    weights: Weights | None = None
    device_map: Mapping[str, str] = field(default_factory=dict)
    parallel: Parallel | None = None
    train: Train | None = None
    seed: int = 0
    """The test's own seed plus the run's."""
    run_seed: int = 0
    repeat: int = 1
    timeout: float = DEFAULT_TIMEOUT
    retries: int = 0
    requires: Requirements = Requirements()
    env: Mapping[str, str] = field(default_factory=dict)
    settings: TorchSettings = TorchSettings()

    @property
    def mode(self) -> str:
        """A name in `core.modes.MODES`."""
        return mode_of(self.parallel, self.train)

    @property
    def named(self) -> dict[str, Value]:
        """`inputs`, `options` and `given` as one mapping."""
        return {**self.inputs, **self.options, **self.given}

    @property
    def device_kind(self) -> str:
        """The device without its index, such as `cuda`."""
        return self.device.partition(":")[0]
