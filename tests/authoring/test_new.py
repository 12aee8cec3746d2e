"""`new`, judged by running the specs that it writes."""

from __future__ import annotations

import os
import pty
import subprocess
from collections.abc import Iterator
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path

import pytest

from specrunner import Status, UsageError, load
from specrunner.authoring.new import BLANK, Draft, Request, value_written
from specrunner.authoring.project import HUNT_LINE, create
from specrunner.core.values import Call, Filled, Traits, Value, Written
from specrunner.execute.worker_calls import WorkerCaller, worker_caller
from specrunner.spec.spelling import spelled
from tests.support import COMMAND, Outcome, cli, environment, run_specs, write

OPS = """
    import os
    import time

    import numpy as np
    import torch
    from torch import nn

    LIMIT = 3

    def swish(x, beta=1.0):
        return x * torch.sigmoid(beta * x)

    def scaled(features, scale):
        return features * scale

    def attention(q, k, v):
        return (q @ k.transpose(-1, -2)).softmax(-1) @ v

    def entropy(x):
        return -(x * x.log()).sum(-1)

    def single_precision(x):
        return x @ torch.ones(x.shape[-1], 2)

    def pooled(x, how):
        if how not in ("mean", "sum"):
            raise ValueError("how must be 'mean' or 'sum'")
        return getattr(x, how)(0)

    def picked(logits, labels):
        return logits.gather(1, labels.unsqueeze(1))

    def both(*parts):
        first, second = parts
        return {"sum": first + second}

    def fused(batch):
        colour = batch["rgb"].sin()
        return colour * batch["depth"]

    def doubled(x):
        return x.mul_(2)

    def build_model():
        return nn.Sequential(nn.Linear(10, 3), nn.Tanh())

    class Squeezed(nn.Sequential):
        def __init__(self, features):
            super().__init__(nn.Linear(features, features // 16), nn.Linear(features // 16, 2))

    class Digits(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.fc = nn.Conv2d(1, 2, 5, stride=4), nn.Linear(2 * 6 * 6, 3)

        def forward(self, x):
            return self.fc(self.conv(x).tanh().flatten(1))

    class Tagger(nn.Module):
        def __init__(self, vocab_size, dim, hidden_size=512):
            super().__init__()
            self.embed, self.gru = nn.Embedding(vocab_size, dim), nn.GRU(dim, hidden_size)

        def forward(self, tokens):
            return self.gru(self.embed(tokens))[0]

    class Stretch(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, amount):
            ctx.amount = amount
            return x * amount

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.amount, None

    class WrongBelowZero(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.square()

        @staticmethod
        def backward(ctx, grad):
            return 2 * ctx.saved_tensors[0].abs() * grad

    class NoBackward(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.sin()

        @staticmethod
        def backward(ctx, grad):
            raise NotImplementedError("derivative for it is not implemented")

    def detached(x):
        return x.detach().sin()

    def through_item(x):
        return x.sum().item()

    def zero_gradient(x):
        return x.detach().sin() + 0 * x

    def nan_gradient(x):
        return torch.where(x > 0, x.sqrt(), 0)

    def wrong_bias(x, bias=None):
        return x.sin() if bias is None else x.sin() + 2 * bias - bias.detach()

    def late(x):
        return torch.relu(x - 8)

    def shares(x, dim: int):
        return x.softmax(dim).sum(1)

    def total_share(x):
        return x.flatten().softmax(0).sum()

    def activated(x, act):
        return act(x) if callable(act) else x.sin()

    def handed_on(x, g):
        return call_it(g, x)

    def call_it(what, x):
        return what(x)

    class Gated(nn.Module):
        def __init__(self, gate):
            super().__init__()
            self.inner = gate

        def forward(self, x):
            return x * (self.inner(x) if callable(self.inner) else 2)

    def turned(alpha, beta, gamma):
        alpha, beta, gamma = torch.broadcast_tensors(alpha, beta, gamma)
        return alpha.sin() * beta.cos() + gamma

    def decayed(y0, t):
        assert t.dim() == 1, "t must be one dimensional"
        assert (t[1:] > t[:-1]).all(), "t must be strictly increasing"
        return torch.stack([y0 * (t[0] - each).exp() for each in t])

    def through_numpy(x):
        return np.sin(x)

    def configured(x, config):
        return x * config["gain"]["value"]

    def refuses():
        raise RuntimeError("line one\\n\\x1b[31m# tests: [")

    def crashes(x):
        os._exit(9)

    def crashes_on_matrices(x):
        if x.dim() == 2:
            os._exit(9)
        return x.sin()

    def first_rows_only(x):
        rows = len(x) if len(x) <= 16 else 16
        return torch.cat([x[:rows].sin(), x[rows:].detach().sin()])

    def hangs(x):
        time.sleep(600)
"""
RIGHT = [
    *("F.conv2d", "F.cross_entropy", "torch.softmax", "nn.Linear", "nn.LSTM", "kornia.filters.sobel"),
    *("torch.linalg.cholesky", "torch.cat", "F.batch_norm", "nn.TransformerEncoder"),
    *("kornia.geometry.warp_perspective", "ops.swish", "ops.scaled", "ops.attention", "ops.entropy"),
    *("ops.single_precision", "ops.pooled", "ops.picked", "ops.both", "ops.Digits", "ops.Tagger"),
    *("ops.Stretch", "ops.fused", "ops.build_model", "ops.Squeezed", "ops.crashes_on_matrices"),
    *("ops.late", "ops.shares", "ops.activated", "ops.handed_on", "ops.Gated", "ops.turned", "ops.decayed"),
    *("torch.utils.checkpoint.checkpoint", "torch.autograd.functional.jacobian"),
]
ALL_ZERO = ["torch.floor", "torch.round", "ops.total_share"]
WRONG = [
    *("ops.WrongBelowZero", "ops.NoBackward", "ops.detached", "ops.zero_gradient", "ops.nan_gradient"),
    *("ops.wrong_bias", "ops.through_item"),
]
UNFINISHED = ["ops.configured", "ops.through_numpy", "ops.refuses", "ops.crashes"]


@dataclass
class Project:
    folder: Path
    runner: WorkerCaller
    drafts: dict[str, Draft]
    outcome: Outcome

    def text(self, op: str) -> str:
        return (self.folder / "specs" / f"{op}.yaml").read_text()

    def statuses(self, op: str) -> dict[str, Status]:
        results = (each for each in self.outcome.run.results if each.case.path == f"specs/{op}.yaml")
        first = (each for each in results if not each.case.test.endswith("keeps its promises"))
        return {result.case.check: result.verdict.status for result in first}


@pytest.fixture(scope="module")
def project(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Project]:
    folder = write(tmp_path_factory.mktemp("new"), {"ops.py": OPS})
    drafts = {}
    with worker_caller() as runner:
        with chdir(folder):
            for op in (*RIGHT, *WRONG, *UNFINISHED, *ALL_ZERO, "torch.argmax", "ops.doubled"):
                request = Request.of(op, Path("specs", f"{op}.yaml"))
                drafts[op] = runner.run(request.worker_call({}, call_seconds=120))
                create(request.output, request.text(drafts[op]).replace(HUNT_LINE, "hunt: false"))
        yield Project(folder, runner, drafts, run_specs(folder))


@pytest.mark.slow
@pytest.mark.parametrize("op", RIGHT)
def test_a_right_op_passes_a_gradient_check(project: Project, op: str) -> None:
    assert project.statuses(op) == {"gradcheck": Status.PASSED, "expect": Status.PASSED}, project.text(op)
    verdict = project.drafts[op].verdict
    assert verdict is not None
    assert not verdict.data["gradient"]["all_zero"]


@pytest.mark.slow
@pytest.mark.parametrize("op", ALL_ZERO)
def test_a_gradient_of_zeros_is_not_passed_off_as_checked(project: Project, op: str) -> None:
    assert project.statuses(op) == {"runs": Status.PASSED, "expect": Status.PASSED}
    assert "it is all zeros" in project.text(op)


@pytest.mark.slow
@pytest.mark.parametrize("op", WRONG)
def test_a_wrong_gradient_is_not_steered_around(project: Project, op: str) -> None:
    verdict = project.drafts[op].verdict
    assert project.statuses(op)["gradcheck"].is_bad, project.text(op)
    assert verdict is not None
    assert verdict.status is project.statuses(op)["gradcheck"]


@pytest.mark.slow
@pytest.mark.parametrize("op", UNFINISHED)
def test_what_is_left_to_fill_in_makes_the_spec_invalid_at_that_line(project: Project, op: str) -> None:
    (invalid,) = (file for file in project.outcome.run.invalid if file.path == f"specs/{op}.yaml")
    assert all(f": {BLANK}  # TODO" in each.source_line for each in invalid.diagnostics)
    assert "\x1b" not in project.text(op)


@pytest.mark.slow
def test_an_op_that_works_in_place_passes(project: Project) -> None:
    assert project.statuses("ops.doubled") == {"gradcheck": Status.PASSED}


@pytest.mark.slow
def test_an_op_without_a_gradient_says_so_and_pins_its_output(project: Project) -> None:
    assert project.statuses("torch.argmax") == {"runs": Status.PASSED, "expect": Status.PASSED}
    assert "There is no gradient to check" in project.text("torch.argmax")
    assert "dtype: int64" in project.text("torch.argmax")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("op", "words"),
    [
        ("F.conv2d", "bias: {shape: [5]}"),
        ("F.cross_entropy", "fill: integers"),
        ("F.batch_norm", "taken as data"),
        ("ops.scaled", "scale: {shape:"),
        ("ops.activated", "act: {nn."),
        ("ops.Gated", "gate: {nn."),
        ("ops.turned", "gamma: {shape: [3, 4]}"),
        ("ops.decayed", "fill: linspace"),
        ("ops.Squeezed", "features: 32"),
        ("ops.Tagger", "hidden_size: 5"),
        ("ops.swish", "x: {shape: [3, 4]}"),
        ("ops.swish", 'paths: [".."]'),
        ("ops.crashes", "exited with status 9"),
        ("ops.crashes_on_matrices", "Beware: With x: {shape: [3, 4]}, the op crashed"),
    ],
)
def test_the_spec_says(project: Project, op: str, words: str) -> None:
    assert words in project.text(op)


@pytest.mark.slow
def test_an_op_that_hangs_is_given_up(project: Project) -> None:
    with chdir(project.folder):
        draft = project.runner.run(Request.of("ops.hangs", None).worker_call({}, call_seconds=0.3))
    assert "did not end within 0.3 s" in draft.problem


@pytest.mark.slow
@pytest.mark.parametrize(
    ("op", "words"),
    [
        ("F.conv2D", "Did you mean `F.conv2d`?"),
        ("ops", "is a file or a package"),
        ("ops.LIMIT", "cannot be called"),
        ("torch.distributions.Normal", "whose op is a formula"),
        ("torch.sin(x)", "does not name an op"),
        ("ops.py", "does not name an op"),
        ("absent.py:f", "There is no file"),
    ],
)
def test_what_is_no_op_is_refused(project: Project, op: str, words: str) -> None:
    with chdir(project.folder), pytest.raises(UsageError) as raised:
        project.runner.run(Request.of(op, None).worker_call({}))
    assert words in str(raised.value)


@pytest.mark.slow
def test_the_written_spec_hunts_down_what_its_own_inputs_miss(tmp_path: Path) -> None:
    done = cli(write(tmp_path, {"ops.py": OPS}), "new", "ops.first_rows_only")
    assert "Run it with" in done.stderr
    verdict = run_specs(tmp_path, "-k", "gradcheck").verdict("ops.first_rows_only has the right gradient")
    assert verdict.status is Status.FAILED
    assert "17" in verdict.data["hunt"]["conditions"]


def test_an_existing_file_is_kept(tmp_path: Path) -> None:
    write(tmp_path, {"mine.yaml": "precious"})
    done = cli(tmp_path, "new", "torch.sin", "--output", "mine.yaml")
    assert (done.returncode, (tmp_path / "mine.yaml").read_text()) == (2, "precious")
    assert "never overwritten" in done.stderr


@pytest.mark.slow
def test_without_a_terminal_nothing_is_asked(tmp_path: Path) -> None:
    write(tmp_path, {"src/ops.py": OPS})
    done = cli(tmp_path, "new", "src/ops.py:refuses", stdin="3\n")
    assert done.stdout == (tmp_path / "specs/ops_refuses.yaml").read_text()
    assert 'paths: ["../src"]' in done.stdout
    assert "It cannot run yet" in done.stderr
    assert "Type a value" not in done.stderr


@pytest.mark.slow
def test_on_a_terminal_it_asks_for_what_it_cannot_find(tmp_path: Path) -> None:
    write(
        tmp_path,
        {"ops.py": "def unlock(x, code: int):\n    assert code == 8675, 'wrong code'\n    return x.sin()\n"},
    )
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"{shape: [\n8675\n")
    command = [*COMMAND, "new", "ops.unlock"]
    streams = {"stdin": terminal, "stderr": terminal, "stdout": subprocess.DEVNULL}
    subprocess.run(command, cwd=tmp_path, env=environment(), timeout=600, check=True, **streams)
    shown = os.read(keyboard, 10_000).decode()
    os.close(keyboard)
    os.close(terminal)
    assert "wrong code" in shown
    assert "\nx (" not in shown
    (job,) = load(tmp_path / "specs").jobs
    assert job.setup.options == {"code": 8675}


@pytest.mark.parametrize(
    "value",
    [
        *(
            "no",
            "None",
            "1e3",
            "a: b # c",
            "$cost",
            "i,j->ij",
            "",
            "é\n",
            1e-05,
            -3,
            None,
            True,
            (3, 3),
            [[1], []],
        ),
        Filled((), 2, {}, Traits("int64", requires_grad=False)),
        Written([1, -1], Traits(split=None)),
        Call("nn.Linear", (4,), {"out_features": 2, "bias": False}),
    ],
    ids=ascii,
)
def test_a_value_reads_back_as_it_was_spelled(value: Value) -> None:
    assert value_written(spelled(value)) == value
