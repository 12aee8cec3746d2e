import asyncio
import random
import tempfile
from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from specrunner.core.cases import Case, CaseInfo, Job
from specrunner.core.checks import Check
from specrunner.core.modes import Parallel
from specrunner.core.setups import Setup
from specrunner.core.values import Name
from specrunner.execute.engines.batches import RunContext
from specrunner.execute.engines.local import start_jobs
from specrunner.execute.interface import EngineOptions
from specrunner.execute.scheduler import Demand, Scheduler, Slots
from specrunner.execute.tasks import ResultCollector
from tests.execute.imaginary import Machine

seeded = settings(max_examples=150, derandomize=True, deadline=None, database=None)


def gpus(count):
    return [f"cuda:{index}" for index in range(count)]


def job(order, device="cuda", check="runs", name="t", **fields):
    info = CaseInfo(order, "a.yaml", 1, 1, name, str(order), check, device, "float64")
    return Job(Setup(Name("op"), "", (), device=device, **fields), (Case(info, Check(check)),))


def run(jobs, machine, *, processes, gpu_count, per_gpu):
    results = []

    async def main(scratch):
        slots = Slots(Scheduler(processes, gpus(gpu_count), per_gpu))
        options, collector = EngineOptions(workers_per_gpu=per_gpu), ResultCollector(results.append)
        async with asyncio.timeout(60), asyncio.TaskGroup() as tasks:
            start_jobs(RunContext(options, None, machine, slots, collector, tasks, scratch, 1, 1), jobs)

    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(scratch))
    return results


@seeded
@given(st.integers(1, 8), st.integers(1, 12), st.integers(1, 3), st.integers(0, 2**32))
def test_each_case_is_reported_once_within_the_limits(gpu_count, processes, per_gpu, seed):
    chance = random.Random(seed)
    modes = [None, None, Parallel("pool", samples=5), Parallel("data_parallel", world_size=3)]
    jobs = [
        job(
            order,
            device=chance.choice(["cpu", "cuda", "cuda", chance.choice(gpus(gpu_count))]),
            check=chance.choice(["runs", "runs", "runs", "budget"]),
            name=chance.choice(["greedy", "modest"]),
            parallel=chance.choice(modes),
            retries=chance.choice([0, 0, 2]),
        )
        for order in range(chance.randrange(1, 40))
    ]
    machine = Machine(chance, crash_rate=0.15, greedy=["greedy"] * (per_gpu > 1))
    results = run(jobs, machine, processes=processes, gpu_count=gpu_count, per_gpu=per_gpu)
    assert sorted(result.case.order for result in results) == list(range(len(jobs)))
    assert all(machine.most_on[device] <= per_gpu for device in gpus(gpu_count))
    assert machine.most_busy <= processes
    assert not machine.busy
    for result in results:
        on_gpu = result.case.device != "cpu"
        assert not (on_gpu and result.verdict.kind == "OutOfMemory")
        assert result.verdict.kind != "Crash" or result.case.order in machine.crashed


def test_work_spreads_over_every_gpu():
    results = run(
        [job(n) for n in range(400)], Machine(random.Random(0)), processes=8, gpu_count=8, per_gpu=2
    )
    spread = Counter(result.devices for result in results)
    assert len(spread) == 8
    assert min(spread.values()) >= 10


def test_a_reference_on_a_gpu_gets_a_slot_there():
    plain = job(0, device="cpu")
    case = Case(plain.cases[0].info, Check("matches", {"device": "cuda"}))
    for gpu_count, held in ((0, "cpu"), (1, "cuda:0")):
        machine = Machine(random.Random(0))
        (result,) = run([Job(plain.setup, (case,))], machine, processes=1, gpu_count=gpu_count, per_gpu=1)
        assert result.devices == (held,)


def test_running_out_of_memory_on_a_shared_gpu_is_tried_again_alone():
    jobs = [job(n, name="greedy") for n in range(8)]
    results = run(jobs, Machine(random.Random(0), greedy=["greedy"]), processes=4, gpu_count=1, per_gpu=4)
    assert {result.verdict.status for result in results} == {"passed"}
    notes = {note for result in results for note in result.verdict.notes}
    assert notes == {"Ran out of memory while sharing cuda:0, and was tried again alone."}


demands = st.builds(
    Demand,
    device=st.sampled_from(["cpu", "cuda", "cuda:0"]),
    processes=st.integers(1, 16),
    replicas=st.integers(1, 16),
    sharing=st.none() | st.integers(1, 3),
    alone=st.booleans(),
)


@seeded
@given(st.integers(1, 8), st.integers(1, 12), st.integers(1, 3), demands, st.lists(demands, min_size=1))
def test_a_stream_of_later_requests_starves_nobody(gpu_count, processes, per_gpu, demand, others):
    scheduler = Scheduler(processes, gpus(gpu_count), per_gpu)
    for other in others * 4:
        scheduler.request(other, priority=1)
    holders = scheduler.grant()
    waiting = scheduler.request(demand, priority=0)
    # Only those that held a slot before it asked may keep it waiting.
    for earlier in list(holders):
        scheduler.request(earlier.demand, priority=1)
        scheduler.release(earlier)
        holders.remove(earlier)
        holders += scheduler.grant()
        for device in gpus(gpu_count):
            sharers = [ticket for ticket in holders if device in ticket.devices]
            assert all(len(sharers) <= scheduler.limit(ticket.demand) for ticket in sharers)
        assert sum(min(ticket.demand.processes, processes) for ticket in holders) <= processes
    assert len(waiting.devices) == demand.replicas
