"""What one test asks for once its row, device, dtype and world size are chosen."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from specrunner.model.values import Call, Formula, Name, Op, Stored, Value

Mode: TypeAlias = Literal["single", "train", "pool", "data_parallel", "ddp", "fsdp", "bmuf"]
"""How a setup runs. `single` has neither `parallel` nor `train`; `train` has only the latter."""

RANK_PROCESS_MODES: frozenset[Mode] = frozenset({"ddp", "fsdp", "bmuf"})
MULTI_RANK_MODES: frozenset[Mode] = RANK_PROCESS_MODES | {"data_parallel"}
TRAINING_MODES: frozenset[Mode] = MULTI_RANK_MODES | {"train"}
ALL_MODES: frozenset[Mode] = TRAINING_MODES | {"single", "pool"}

DEFAULT_TIMEOUT = 300.0


@dataclass(frozen=True, slots=True)
class Requirements:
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
class Fault:
    rank: int
    step: int
    action: Literal["crash", "raise", "hang", "delay"]
    seconds: float | None = None


@dataclass(frozen=True, slots=True)
class Parallel:
    mode: Mode
    world_size: int = 2
    samples: int = 8
    workers_per_device: int | None = None
    """`None` is 2 on a CPU and 1 elsewhere."""
    backend: Literal["auto", "gloo", "nccl"] = "auto"
    find_unused_parameters: bool = False
    broadcast_buffers: bool = True
    static_graph: bool = False
    bucket_cap_mb: float | None = None
    comm_hook: Name | None = None
    sync_batchnorm: bool = False
    transform: Name | Call | None = None
    barrier_timeout: float = 30.0
    fault: Fault | None = None
    block_steps: int = 1
    block_momentum: float | None = None
    """`None` is 1 - 1/ranks."""
    block_lr: float = 1.0
    nesterov: bool = False


@dataclass(frozen=True, slots=True)
class Train:
    loss: Formula | None = None
    optimizer: Name | Call | None = None
    scheduler: Name | Call | None = None
    steps: int = 3
    accumulate: int = 1
    clip_grad_norm: float | None = None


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
    eval: bool = False
    weights: Weights | None = None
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
    def mode(self) -> Mode:
        if self.parallel:
            return self.parallel.mode
        return "train" if self.train else "single"

    @property
    def device_kind(self) -> str:
        return self.device.partition(":")[0]
