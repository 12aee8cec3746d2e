from collections import Counter

import pytest
import torch

from specrunner.checks.budget import judge_costs
from specrunner.execute.engines.pools import gather
from specrunner.runtime.meters import Costs, peak_memory, stopwatch, time_in_turns

CPU = [torch.device("cpu")]
needs_gpu = pytest.mark.skipif(not torch.cuda.device_count(), reason="needs a CUDA GPU")


def test_the_median_decides_so_one_slow_run_does_not():
    assert judge_costs({"time": 0.002}, Costs((0.001, 9.0, 0.001))).status == "passed"
    verdict = judge_costs({"time": 0.002}, Costs((0.003, 0.0001, 0.003)), "A step on rank 1")
    assert verdict.headline == "A step on rank 1 takes 3 ms, over the time budget of 2 ms."


def test_a_slow_spell_that_hits_both_sides_leaves_the_ratio():
    costs = Costs((1.0, 1.0, 10.0, 10.0, 10.0), None, (1.0, 1.0, 1.0, 10.0, 10.0))
    verdict = judge_costs({"max_ratio": 2}, costs)
    assert (verdict.status, verdict.data["figures"]["ratio to the reference"]) == ("passed", 1)


def test_the_bound_itself_is_within_the_budget():
    assert judge_costs({"memory": 1000}, Costs(peak_bytes=1000)).status == "passed"
    assert judge_costs({"memory": 1000}, Costs(peak_bytes=1001)).status == "failed"


def test_runs_take_turns_after_a_warm_up():
    calls = []

    def run(name):
        calls.append(name)
        return float(len(calls))

    first, second = time_in_turns(lambda: run("a"), lambda: run("b"))
    assert len(first) == len(second) >= 5
    assert min(first + second) > 4
    assert all(abs(one - other) == 1 for one, other in zip(first, second, strict=True))
    assert {one < other for one, other in zip(first, second, strict=True)} == {True, False}


def test_memory_that_an_earlier_block_left_behind_hides_nothing():
    with peak_memory(CPU):
        kept = [torch.empty(10**6)]
    with peak_memory(CPU) as reading:
        kept.clear()
        torch.empty(500_000)
    assert reading.value == pytest.approx(2e6, rel=0.05)


def test_the_meter_works_again_after_an_exception():
    with pytest.raises(ZeroDivisionError), peak_memory(CPU):
        _ = 1 / 0
    with peak_memory(CPU) as reading:
        torch.empty(10**6)
    assert reading.value == pytest.approx(4e6, rel=0.05)


def test_a_pool_reports_its_costliest_sample():
    verdicts = [judge_costs({"memory": 10**7}, Costs(peak_bytes=size)) for size in (1e6, 3e6, 2e6)]
    assert gather(verdicts, Counter(cpu=3)).data["figures"] == {"peak memory (MB)": 3}


@needs_gpu
def test_gpu_memory_is_counted_above_what_was_there():
    gpu = torch.device("cuda", 0)
    held = torch.empty(10**7, device=gpu)
    with peak_memory([gpu]) as reading:
        held[: 10**6].clone()
    assert reading.value == pytest.approx(4e6, rel=0.1)


@needs_gpu
def test_the_stopwatch_waits_for_queued_kernels():
    gpu = torch.device("cuda", 0)
    square = torch.randn(4096, 4096, device=gpu)
    with stopwatch([gpu]):
        square @ square
    assert torch.cuda.current_stream(gpu).query()
