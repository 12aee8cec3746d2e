"""`placement`: every tensor of a replica is on that replica's device."""

from __future__ import annotations

import itertools
import socket
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from specrunner.core.findings import Finding
from specrunner.core.results import Verdict, passed, skipped, verdict_of
from specrunner.core.wording import listed
from specrunner.runtime.device_maps import mapped_devices, owner
from specrunner.runtime.errors import BuildError
from specrunner.runtime.trial import Trial
from specrunner.training.evaluation import BaseEvaluator
from specrunner.training.modes.base import plain_attributes
from specrunner.training.rank import Rank, RankRecorder

Strays = dict[str, str]
"""The device of each tensor that is on the wrong one."""
Placement = tuple[str, str, Strays]
"""A replica's host, its device, and its tensors that are elsewhere."""


@dataclass(frozen=True)
class WrongDevice(Finding):
    """A replica has tensors on another device than its own."""

    kind = "WrongDevice"
    replica: int
    device: str
    strays: Strays

    def headline(self) -> str:
        elsewhere = next(iter(self.strays.values()))
        return f"Replica {self.replica} is on {self.device}, but has {listed(self.strays)} on {elsewhere}."

    def details(self) -> Iterable[str]:
        return ("Only parameters and buffers follow a module to its device: register it as a buffer.",)


class Recorder(RankRecorder):
    """Lists the tensors of this rank's replicas that are on another device."""

    def __init__(self, trial: Trial) -> None:
        super().__init__(trial)
        self.shares_training = trial.device.type != "cpu"

    def report(self, rank: Rank) -> list[Placement]:
        if not self.shares_training:
            return [("", "cpu", {})]
        if not isinstance(rank.shared.subject.model, nn.Module):
            raise BuildError("`placement` has nothing to check, since the op is not a module.")
        replicas = zip(rank.context.devices, rank.shared.mode.replicas(), strict=False)
        host, device_map = socket.gethostname(), self.trial.setup.device_map
        return [
            (host, str(device), strays(replica, device, mapped_devices(device_map, device)))
            for device, replica in replicas
        ]


class Evaluator(BaseEvaluator):
    """Fails on the first replica with such a tensor, and skips where replicas share a device."""

    def verdict(self, reports: Sequence[Any]) -> Verdict:
        replicas: list[Placement] = list(itertools.chain(*reports))
        places = {(host, device) for host, device, _ in replicas}
        if self.trial.device.type == "cpu" or len(places) == 1 < len(replicas):
            return skipped(f"The replicas share {replicas[0][1]}, so no tensor can be on another's device.")
        for number, (_, device, found) in enumerate(replicas):
            if found:
                return verdict_of(WrongDevice(number, device, found))
        return passed()


def strays(replica: nn.Module, home: torch.device, parts: Mapping[str, torch.device]) -> Strays:
    """The parameters, buffers and plain attributes that are not on their part's device, or else `home`."""
    values = itertools.chain(replica.named_parameters(), replica.named_buffers(), plain_attributes(replica))
    # DDP, as a `wrap` may return it, keeps the op under this name.
    prefix = "module." if isinstance(replica, nn.parallel.DistributedDataParallel) else ""
    return {
        name: str(each.device)
        for name, each in values
        if isinstance(each, Tensor)
        and each.device != parts.get(owner(name.removeprefix(prefix), parts) or "", home)
    }
