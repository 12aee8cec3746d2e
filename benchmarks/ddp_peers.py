"""The training of ddp_speed.py as people test it under pytest, in two ways. `CASES` says how many cases."""

from __future__ import annotations

import copy
import os
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.multiprocessing as mp
import torch.nn.functional as F
from ddp_network import Network
from torch.nn.parallel import DistributedDataParallel

CASES = int(os.environ["CASES"])
RANKS = 2


def compare_with_one_process(rank: int, seed: int) -> None:
    torch.manual_seed(seed)
    single = Network().double()
    wrapped = DistributedDataParallel(copy.deepcopy(single))
    optimizers = [torch.optim.SGD(model.parameters(), lr=0.1) for model in (single, wrapped)]
    for _ in range(3):
        x, y = torch.randn(16, 8, dtype=torch.float64), torch.randn(16, 4, dtype=torch.float64)
        F.mse_loss(single(x), y).backward()
        F.mse_loss(wrapped(x.chunk(RANKS)[rank]), y.chunk(RANKS)[rank]).backward()
        for optimizer in optimizers:
            optimizer.step()
        for ours, theirs in zip(wrapped.parameters(), single.parameters(), strict=True):
            torch.testing.assert_close((ours, ours.grad), (theirs, theirs.grad))
        for optimizer in optimizers:
            optimizer.zero_grad()


def spawned_rank(rank: int, seed: int, store: Path) -> None:
    dist.init_process_group("gloo", init_method=store.as_uri(), rank=rank, world_size=RANKS)
    compare_with_one_process(rank, seed)
    dist.barrier()
    # Shutting torch down now and then kills a rank, and skipping it only makes this peer faster.
    os._exit(0)


@pytest.mark.parametrize("seed", range(CASES))
def test_spawned(seed: int, tmp_path: Path) -> None:
    mp.spawn(spawned_rank, (seed, tmp_path / "store"), nprocs=RANKS)


# Only where it is used: the import takes seconds, which each spawned rank would pay too.
if os.environ.get("PEER") == "warm":
    from torch.testing._internal.common_distributed import MultiProcContinuousTest

    class TestWarmRanks(MultiProcContinuousTest):
        world_size = RANKS

        @classmethod
        def backend_str(cls) -> str:
            return "gloo"

    for number in range(CASES):
        setattr(
            TestWarmRanks, f"test_{number}", lambda self, n=number: compare_with_one_process(self.rank, n)
        )
