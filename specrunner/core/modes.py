"""The definition of each mode in which a test can run, and the settings under `parallel`."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from specrunner.core.values import Call, Name


@dataclass(frozen=True, slots=True)
class ModeDefinition:
    """What the stages that import no torch know about a mode."""

    name: str
    training: str = ""
    """For a mode that trains, its class in `training/modes/`, as `file:Class`."""
    ranks: Literal["none", "replicas", "processes"] = "none"
    """Whether `world_size` counts replicas in one process, or processes in a group."""
    explanation: str = ""
    """What `explain` says. `{0}` is the test's `Parallel`."""
    default_check: str = "same_as_single"
    """The built-in check of a test that has no `checks`."""


_SIZE = "at a world size of {0.world_size}"
_SLICES = f"{_SIZE}: a process for each slice of the batch"
_DEFINITIONS = (
    # These two are never written: a test with neither `parallel` nor `train`, and one with only `train`.
    ModeDefinition("single", default_check="gradcheck"),
    ModeDefinition("train", "base:Mode", default_check="gradcheck"),
    ModeDefinition("pool", explanation="a pool of processes, on {0.samples} independent draws of the inputs"),
    ModeDefinition(
        "data_parallel",
        "data_parallel:DataParallel",
        "replicas",
        "nn.DataParallel, with the batch shared out among {0.world_size} replicas",
    ),
    ModeDefinition("ddp", "ddp:Ddp", "processes", f"DistributedDataParallel {_SLICES}"),
    ModeDefinition("fsdp", "fsdp:Fsdp", "processes", f"fully_shard {_SLICES}"),
    ModeDefinition(
        "bmuf",
        "bmuf:Bmuf",
        "processes",
        f"block momentum {_SIZE}: each process trains alone between averages",
    ),
    ModeDefinition(
        "tensor_parallel",
        "tensor_parallel:TensorParallel",
        "processes",
        f"tensor parallelism {_SIZE}: a process for each shard of the module",
    ),
    ModeDefinition(
        "custom", "custom:Custom", "processes", f"your own `wrap` {_SIZE}: a process for each rank"
    ),
)
MODES = {mode.name: mode for mode in _DEFINITIONS}

ALL_MODES = frozenset(MODES)
TRAINING_MODES = frozenset(name for name, mode in MODES.items() if mode.training)
MULTI_RANK_MODES = frozenset(name for name, mode in MODES.items() if mode.ranks != "none")
RANK_PROCESS_MODES = frozenset(name for name, mode in MODES.items() if mode.ranks == "processes")
ONE_PROCESS_MODES = frozenset({"single", "train"})

DATA_AXIS = "data"
"""The axis of a mesh along which the batch is split."""


@dataclass(frozen=True, slots=True)
class Fault:
    """The `fault` key: something that one rank does wrong on purpose, at one step."""

    rank: int
    step: int = field(default=1, kw_only=True)
    action: Literal["crash", "raise", "hang", "delay"]
    seconds: float | None = None


@dataclass(frozen=True, slots=True)
class Parallel:
    """The `parallel` key."""

    mode: str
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
    plan: Mapping[str, str] | None = None
    wrap: Name | Call | None = None
    mesh: Mapping[str, int] | None = None

    @property
    def axes(self) -> Mapping[str, int]:
        """The sizes of the mesh's axes. Ranks count up along the last one first."""
        return self.mesh or {"tensor" if self.mode == "tensor_parallel" else DATA_AXIS: self.world_size}

    @property
    def plan_axes(self) -> list[str]:
        """The axes along which the batch is not split."""
        return [axis for axis in self.axes if axis != DATA_AXIS]

    def resized(self, world_size: int) -> Parallel | None:
        """The same settings for another number of ranks, or `None` if the mesh cannot have that many.

        Of several axes only `data` changes: `{data: 2, tensor: 2}` on 6 ranks is `{data: 3, tensor: 2}`.
        """
        axis = DATA_AXIS if len(self.axes) > 1 else next(iter(self.axes))
        others = self.world_size // self.axes.get(axis, 1)
        if axis not in self.axes or world_size % others:
            return None
        return replace(
            self, world_size=world_size, mesh={**self.axes, axis: world_size // others}, fault=None
        )

    def conflicts(self) -> Iterator[tuple[tuple[str, ...], str]]:
        """The path of each key that is missing or contradicts another, and a message about it."""
        if self.mode == "tensor_parallel" and bool(self.plan) == bool(self.wrap):
            yield (
                ("mode",),
                "`mode: tensor_parallel` needs either `plan` or `wrap`, to say how it is sharded.",
            )
        if self.mode == "custom" and not self.wrap:
            yield ("mode",), "`mode: custom` needs `wrap`, a function of `(module, mesh)`."
        if self.plan and len(self.plan_axes) != 1:
            yield ("mesh",), "A `plan` shards along one axis besides `data`, as in `{data: 2, tensor: 2}`."
        if self.mesh and (size := math.prod(self.mesh.values())) != self.world_size:
            yield ("mesh",), f"The `mesh` has {size} ranks, but `world_size` is {self.world_size}."
