"""What torchrun tells each of its processes, and the messages to and from its store's client."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass

from specrunner.core.setups import Setup
from specrunner.execute.scheduler import matching_devices

_VARIABLES = frozenset(
    {"RANK", "LOCAL_RANK", "GROUP_RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"}
    | {"TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT", "TORCHELASTIC_USE_AGENT_STORE"}
)


@dataclass(frozen=True, slots=True)
class Launch:
    """This process's place among those that torchrun started."""

    rank: int
    local_rank: int
    node: int
    world_size: int
    address: tuple[str, int]
    """Of the store."""
    serves_store: bool
    """Most often torchrun's agent does. Otherwise it leaves that to rank 0."""
    prefix: str
    """For our keys, which a restart must not find again."""

    def device_for(self, setup: Setup, accelerators: Sequence[str]) -> str:
        """The device for this process's rank: a host's ranks take its accelerators in turn."""
        fitting = matching_devices(setup.device, accelerators)
        return fitting[self.local_rank % len(fitting)] if fitting else "cpu"


def current_launch() -> Launch | None:
    """Reads torchrun's variables. `None` unless all are set, since other launchers set some too."""
    env = os.environ
    if not _VARIABLES.issubset(env):
        return None
    return Launch(
        int(env["RANK"]),
        int(env["LOCAL_RANK"]),
        int(env["GROUP_RANK"]),
        int(env["WORLD_SIZE"]),
        (env["MASTER_ADDR"], int(env["MASTER_PORT"])),
        env["TORCHELASTIC_USE_AGENT_STORE"] != "True" and env["RANK"] == "0",
        f"specrunner/{env['TORCHELASTIC_RUN_ID']}/{env['TORCHELASTIC_RESTART_COUNT']}",
    )


@dataclass(frozen=True, slots=True)
class Chunk:
    """Part of an encoded message. To the store's client `rank` is the receiver, and from it the sender."""

    rank: int
    data: bytes


@dataclass(frozen=True, slots=True)
class Disconnected:
    """The last message of the store's client: a peer or the store no longer answers."""

    reason: str
