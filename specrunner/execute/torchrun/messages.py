"""What rank 0 and its followers say to each other, and what their couriers say to them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from specrunner.core.setups import Setup


@dataclass(frozen=True, slots=True)
class Hello:
    """A follower's first message."""

    host: str
    node: int
    versions: Mapping[str, str]
    accelerators: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Begin:
    """Fork a rank. The answer is `News` of `Begun`, or of `Refused`."""

    group: int
    setup: Setup
    working_folder: str
    """Rank 0's, for which a follower puts its own in each path."""


@dataclass(frozen=True, slots=True)
class Begun:
    pid: int
    device: str


@dataclass(frozen=True, slots=True)
class Refused:
    reason: str
    is_skip: bool


@dataclass(frozen=True, slots=True)
class Order:
    """For the rank that was begun last."""

    action: Literal["send", "stack", "kill"]
    message: object = None


@dataclass(frozen=True, slots=True)
class Stack:
    dump: str


@dataclass(frozen=True, slots=True)
class News:
    """Of one group's rank, with what it has printed meanwhile."""

    group: int
    message: object
    stdout: str = ""
    stderr: str = ""


@dataclass(frozen=True, slots=True)
class Goodbye:
    """There are no more rank groups. A follower answers in kind."""


@dataclass(frozen=True, slots=True)
class Parcel:
    """A piece of an encoded message. To a courier `rank` is the receiver, and from one the sender."""

    rank: int
    data: bytes


@dataclass(frozen=True, slots=True)
class Lost:
    """A courier's last word."""

    reason: str
