"""The checks of models that `new` adds, judged by running the specs that it writes."""

from __future__ import annotations

from contextlib import chdir
from pathlib import Path

import pytest

from specrunner.authoring.new import Request
from specrunner.authoring.project import HUNT_LINE, create
from specrunner.execute.worker_calls import worker_caller
from tests.support import Outcome, cli, run_specs, write

pytestmark = pytest.mark.slow

MODELS = """
    import dataclasses

    import torch
    import torch.nn.functional as F
    from torch import nn

    @dataclasses.dataclass
    class NetConfig:
        vocab_size: int = 50_000
        hidden_size: int = 4096

    class Encoder(nn.Module):
        def __init__(self, config: NetConfig):
            super().__init__()
            self.embed, self.drop = nn.Embedding(config.vocab_size, config.hidden_size), nn.Dropout(0.1)

        def allowed(self, real):
            return real[:, None, :]

        def forward(self, input_ids=None, attention_mask=None):
            x = self.drop(self.embed(input_ids))
            real = torch.ones_like(input_ids) if attention_mask is None else attention_mask
            return F.scaled_dot_product_attention(x, x, x, attn_mask=self.allowed(real.bool()))

    class ForgetsMask(Encoder):
        def allowed(self, real):
            return None

    class Additive(nn.Module):
        def forward(self, x, attention_mask=None):
            added = None if attention_mask is None else attention_mask[:, None, :].to(x.dtype)
            return F.scaled_dot_product_attention(x, x, x, attn_mask=added)

    class CausalConv(nn.Conv1d):
        padded = (2, 0)

        def __init__(self, channels):
            super().__init__(channels, channels, 3)

        def forward(self, x):
            return super().forward(F.pad(x, self.padded))

    class LeakyCausalConv(CausalConv):
        padded = (1, 1)

    class RunningSum(nn.Module):
        def forward(self, x, cache=None):
            total = x.cumsum(1) + (0 if cache is None else cache)
            return total.sin(), self.kept(total)

        def kept(self, total):
            return total[:, -1:]

    class StaleCache(RunningSum):
        def kept(self, total):
            return total[:, :1]

    class Unsaved(nn.Linear):
        def __init__(self):
            super().__init__(4, 4)
            self.register_buffer("shift", torch.randn(4), persistent=False)

        def forward(self, x):
            return super().forward(x) + self.shift

    class Centred(nn.Module):
        def forward(self, x):
            return x - x.mean(0)
"""
# A check that must fail starts with an exclamation mark.
PROMISED = {
    "nn.BatchNorm1d": "independent_samples reloads",
    "nn.LSTM": "causal same_with_cache independent_samples reloads",
    "nn.TransformerEncoderLayer": "ignores_padding independent_samples reloads",
    "nn.TransformerDecoderLayer": "ignores_padding independent_samples reloads",
    "nn.Transformer": "independent_samples reloads",
    "nn.MSELoss": "",
    "torch.sin": "",
    "models.Encoder": "ignores_padding independent_samples reloads",
    "models.ForgetsMask": "!ignores_padding independent_samples reloads",
    "models.Additive": "ignores_padding independent_samples",
    "models.CausalConv": "causal independent_samples reloads",
    "models.LeakyCausalConv": "!causal independent_samples reloads",
    "models.RunningSum": "causal same_with_cache independent_samples",
    "models.StaleCache": "causal !same_with_cache independent_samples",
    "models.Unsaved": "independent_samples !reloads",
    "models.Centred": "",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = write(tmp_path_factory.mktemp("promises"), {"models.py": MODELS})
    with worker_caller() as runner, chdir(folder):
        for op in PROMISED:
            request = Request.of(op, Path("specs", f"{op}.yaml"))
            draft = runner.run(request.worker_call({}, call_seconds=120))
            create(request.output, request.text(draft).replace(HUNT_LINE, "hunt: false"))
    return folder


@pytest.fixture(scope="module")
def outcome(folder: Path) -> Outcome:
    outcome = run_specs(folder, "-k", "promises")
    assert not outcome.run.invalid, outcome.output
    return outcome


@pytest.mark.parametrize("op", PROMISED)
def test_a_module_is_held_to_its_own_promises_and_no_others(folder: Path, outcome: Outcome, op: str) -> None:
    results = (each for each in outcome.run.results if each.case.test == f"{op} keeps its promises")
    marks = {"passed": "", "failed": "!"}
    found = " ".join(marks[each.verdict.status.value] + each.case.check for each in results)
    assert found == PROMISED[op], (folder / "specs" / f"{op}.yaml").read_text()


@pytest.mark.parametrize(
    ("op", "evaluates"), [("nn.BatchNorm1d", True), ("models.Encoder", True), ("nn.LSTM", False)]
)
def test_only_the_promises_are_checked_in_evaluation(folder: Path, op: str, evaluates: bool) -> None:
    gradient, promises = (folder / "specs" / f"{op}.yaml").read_text().split("keeps its promises")
    assert ("eval: true" in gradient, "eval: true" in promises) == (False, evaluates)


@pytest.mark.parametrize(
    ("op", "words"),
    [
        ("models.Centred", "`independent_samples` is left out, since it does not hold"),
        ("nn.TransformerDecoderLayer", "`causal` is left out"),
        ("models.Encoder", "{models.NetConfig: {vocab_size: 32, hidden_size: 16}}"),
    ],
)
def test_the_spec_says(folder: Path, op: str, words: str) -> None:
    assert words in (folder / "specs" / f"{op}.yaml").read_text()


def test_a_broken_promise_is_printed(folder: Path) -> None:
    done = cli(folder, "new", "models.LeakyCausalConv", "--output", "leaky.yaml")
    assert "Its `causal` check fails:\n  Position" in done.stderr
