"""What a run on one CPU host cannot reach, or not on purpose."""

import threading
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch._utils import ExceptionWrapper

from specrunner.checks import placement
from specrunner.core.modes import Parallel
from specrunner.core.results import Status, Verdict
from specrunner.core.training import Draws, Failure
from specrunner.execute.process.child import ChildDied
from specrunner.execute.ranks.failures import RankState, explain_failure
from specrunner.execute.ranks.messages import AtBarrier, RankFailed
from specrunner.execute.worker.rank import collective_timeout
from specrunner.runtime.errors import FORMULA_FILE, BuildError, OpRaised, blame, op_code
from specrunner.training.modes.data_parallel import with_own_exception
from specrunner.training.records import Report, pack, unpack
from specrunner.training.simulated_group import SimulatedGroup

RESET = RankFailed(Failure(Verdict(Status.FAILED, "Connection reset by peer"), ("RuntimeError",)), "", True)
TIMED_OUT = RankFailed(Failure(Verdict(Status.FAILED), ("RuntimeError",), "Timed out waiting 1ms"), "", True)
OWN = RankFailed(Failure(Verdict(Status.FAILED, "planted"), ("KeyError",)), "", False)
IN_OP = '  File "/project/ops.py", line 3 in forward'
IN_COLLECTIVE = '  File "/lib/torch/distributed/distributed_c10d.py", line 9 in all_reduce'
IN_BACKWARD = '  File "/lib/torch/autograd/graph.py", line 9 in _engine_run_backward'


@pytest.mark.parametrize(
    ("ranks", "headline"),
    [
        ([RESET, ChildDied(-9), RESET], "Rank 1 was killed by SIGKILL"),
        ([OWN, ChildDied(1)], "Rank 1 exited"),
        ([RESET, IN_COLLECTIVE, OWN], "planted"),
        ([RESET, IN_COLLECTIVE, IN_OP, IN_BACKWARD], "BarrierTimeout: rank 2 did not join"),
        ([IN_OP, AtBarrier("before step 2"), IN_OP], "BarrierTimeout: rank 0 and rank 2 did not reach"),
        ([RESET, IN_BACKWARD], "BarrierTimeout: rank 1 did not join"),
        (
            [IN_COLLECTIVE, AtBarrier("before step 2")],
            "BarrierTimeout: rank 1 skipped a collective that rank 0",
        ),
        ([IN_BACKWARD, AtBarrier("before step 2")], "BarrierTimeout: rank 0 did not reach"),
        ([RESET, TIMED_OUT], "BarrierTimeout: rank 0 and rank 1 did not finish"),
        ([RESET, RESET], "Connection reset"),
    ],
)
def test_the_first_cause_is_blamed(ranks, headline):
    states = [
        RankState(None, each, "") if isinstance(each, str) else RankState(each, "", "") for each in ranks
    ]
    assert explain_failure(states, Parallel("ddp"), "before step 1").verdict.headline.startswith(headline)


def test_placement_finds_a_plain_tensor_on_another_device():
    layer = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))
    layer[0].masks = [torch.ones(2)]
    found = placement.strays(layer.to("meta"), torch.device("meta"), {})
    assert found == {"0.masks[0]": "cpu"}
    mixed = nn.Sequential(nn.Linear(2, 2, bias=False), nn.Linear(2, 2, bias=False, device="meta"))
    assert placement.strays(mixed, torch.device("meta"), {"0": torch.device("cpu")}) == {}
    assert placement.strays(mixed, torch.device("cpu"), {"0": torch.device("meta")}) == {
        "0.weight": "cpu",
        "1.weight": "meta",
    }

    evaluator = placement.Evaluator(SimpleNamespace(device=torch.device("cuda:0")))
    wrong = evaluator.verdict([[("a", "cuda:0", {})], [("a", "cuda:1", found)]])
    assert (wrong.status, wrong.headline) == (
        "failed",
        "Replica 1 is on cuda:1, but has `0.masks[0]` on cpu.",
    )
    assert evaluator.verdict([[("a", "cuda:0", {})], [("b", "cuda:0", {})]]).status == "passed"
    assert evaluator.verdict([[("a", "cuda:0", {})], [("a", "cuda:0", found)]]).status == "skipped"


def test_tensors_travel_unchanged_and_equal_ones_once():
    plain = torch.arange(6.0).reshape(2, 3)
    tensors = [plain, plain.T, plain[0, 0], plain[:0], plain.bfloat16(), plain > 2, (1j * plain).conj()]
    tensors.append(plain.to_sparse())
    first, blobs = pack(Report(0, tensors))
    second, same_blobs = pack(Report(0, [each.clone() for each in tensors]))
    assert blobs == same_blobs
    ours, theirs = (record.content for record in unpack([first, second], blobs))
    torch.testing.assert_close(ours, tensors, rtol=0, atol=0)
    assert all(one is other for one, other in zip(ours, theirs, strict=True))


def test_a_case_whose_turn_never_came_repeats_the_same_draw():
    good, bad = Verdict(Status.PASSED), Verdict(Status.FAILED)
    answers, asked = iter([[good, bad, None], [good], [bad, good]]), []
    draws = Draws(3, repeat=2)
    for draw, cases in draws:
        asked.append((draw, cases))
        draws.settle(cases, next(answers))
    assert asked == [(0, [0, 1, 2]), (0, [2]), (1, [0, 2])]
    assert [each.details for each in draws.verdicts] == [("On draw 2 of 2.",), ("On draw 1 of 2.",), ()]


WATCHDOG = (
    "[rank0]:[E] [Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=2) ran for 29 s"
)


@pytest.mark.parametrize(
    ("waiting", "other", "headline"),
    [
        (ChildDied(-6), RankState(None, IN_OP, ""), "BarrierTimeout: rank 1 did not join"),
        (None, RankState(AtBarrier("after step 1"), "", ""), "BarrierTimeout: rank 1 skipped a collective"),
        (ChildDied(-6), RankState(ChildDied(-11), IN_OP, ""), "Rank 1 was killed by SIGSEGV"),
    ],
)
def test_a_rank_whose_nccl_watchdog_fired_is_not_blamed(waiting, other, headline):
    failure = explain_failure([RankState(waiting, IN_OP, WATCHDOG), other], Parallel("ddp"), "before step 1")
    assert failure.verdict.headline.startswith(headline)


@pytest.mark.parametrize("seconds", [0.5, 30])
def test_only_nccl_times_out_before_the_supervisor(seconds):
    nccl, gloo = (collective_timeout(backend, seconds).total_seconds() for backend in ("nccl", "gloo"))
    assert 0 < nccl < seconds < gloo


def as_data_parallel_does(parts):
    for function, *_ in parts:
        try:
            function(nn.Linear(2, 2))
        except Exception:
            wrapper = ExceptionWrapper(where="in replica 0")
    wrapper.reraise()


def test_a_replicas_exception_keeps_its_blame():
    # A formula's frames, like ours, are no part of the op.
    misspelt = eval(compile("lambda model: model(inptu=1)", FORMULA_FILE, "eval"))
    with pytest.raises(OpRaised), op_code("forward"):
        as_data_parallel_does([(misspelt,)])
    with pytest.raises(TypeError) as caught:
        with_own_exception(as_data_parallel_does, [(misspelt,)])
    caught.value.__traceback__ = caught.value.__traceback__.tb_next
    assert isinstance(blame(caught.value, "forward"), BuildError)

    def refuses(model):
        raise BuildError("headline", "detail")

    with pytest.raises(BuildError) as refusal:
        with_own_exception(as_data_parallel_does, [(lambda model: None,), (refuses,)])
    assert (refusal.value.headline, refusal.value.details) == ("headline", ("detail",))


def test_each_thread_that_plays_a_rank_takes_the_cases_device(monkeypatch):
    current = threading.local()
    monkeypatch.setattr(torch.accelerator, "set_device_index", lambda index: setattr(current, "index", index))
    seen = []
    SimulatedGroup(torch.device("cuda:1"), 2).run([lambda: seen.append(current.index)] * 2)
    assert seen == [1, 1]


@pytest.mark.parametrize(
    ("mesh", "size", "axes"),
    [
        (None, 3, {"data": 3}),
        ({"expert": 4}, 2, {"expert": 2}),
        ({"data": 2, "tensor": 2}, 6, {"data": 3, "tensor": 2}),
        ({"data": 2, "tensor": 2}, 3, None),
        ({"expert": 2, "tensor": 2}, 2, None),
    ],
)
def test_a_resumed_mesh_changes_one_axis(mesh, size, axes):
    resized = Parallel("custom", 4, mesh=mesh).resized(size)
    assert (resized and resized.axes) == axes
