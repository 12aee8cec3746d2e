"""What a run on one CPU host cannot reach, or not on purpose."""

from types import SimpleNamespace

import pytest
import torch
from torch import nn

from specrunner.checks import placement
from specrunner.core.modes import Parallel
from specrunner.core.results import Status, Verdict
from specrunner.core.training import Draws, Failure
from specrunner.execute.process.child import ChildDied
from specrunner.execute.ranks.failures import RankState, explain_failure
from specrunner.execute.ranks.messages import AtBarrier, RankFailed
from specrunner.training.records import Report, pack, unpack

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
    found = placement.strays(layer.to("meta"), torch.device("meta"))
    assert found == {"0.masks[0]": "cpu"}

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
