"""`record`, judged by the script that it watches and by running the specs that it writes."""

from __future__ import annotations

import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

from specrunner import Status, load
from specrunner.authoring.project import HUNT_LINE
from specrunner.core.setups import Setup
from specrunner.core.values import Call, Filled, Stored, Traits
from tests.support import COMMAND, Outcome, cli, environment, run_specs, write

LIBRARY = """
    import copy
    import dataclasses
    import enum

    import torch
    from torch import nn

    class Mode(enum.Enum):
        SUM = 1

    @dataclasses.dataclass
    class Settings:
        width: int
        sizes: tuple

    def swish(x, beta: float = 1.0):
        return x * torch.sigmoid(beta * x)

    def logarithm(x):
        return x.log()

    def pool(x, size, mode, act, dtype, device, id, names):
        assert type(size) is tuple and type(size[0]) is tuple and mode is Mode.SUM and names == {1: "$a"}
        return act(x).to(device, dtype) * id

    def loss(logits, labels, mask):
        return nn.functional.cross_entropy(logits, labels) + mask.sum()

    def attend(scores, mask):
        return (scores + mask).softmax(-1)

    def padded(scores, mask):
        return (scores + mask).softmax(-1)

    def segments(x, offsets):
        return torch.segment_reduce(x, "sum", offsets=offsets)

    def solve(matrix):
        return torch.linalg.cholesky(matrix)

    def laid_out(image, flipped, part):
        return image.sum() + flipped.sum() + part.sum()

    def doubled(x):
        return x.mul_(2)

    def sized(x):
        return x + 1

    def locked(x, lock):
        return x + 1

    def logged(x, log=None):
        return x + 1

    def fails(x):
        raise ValueError("as it should")

    def constantly(x):
        return x

    def initialise(x):
        return nn.init.normal_(x)

    def unused(x):
        return x

    def _private(x):
        return x

    class WrongBackward(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return 2 * x

        @staticmethod
        def backward(ctx, grad):
            return 3 * grad

    wrong = WrongBackward.apply

    class Block(nn.Module):
        def __init__(self, settings, act):
            super().__init__()
            assert type(settings.sizes) is tuple
            self.fc, self.act = nn.Linear(settings.width, settings.width), act

        def forward(self, x):
            return swish(self.act(self.fc(x)))

    class Gain(nn.Module):
        def __init__(self, width=4):
            super().__init__()
            self.gain = nn.Parameter(torch.rand(width))

        def forward(self, x):
            return x * self.gain

    class Pickled(Gain):
        pass

    @torch.library.custom_op("recorded::twice", mutates_args=())
    def twice(x: torch.Tensor) -> torch.Tensor:
        return 2 * x
"""
SCRIPT = """
    import copy
    import inspect
    import os
    import pickle
    import sys
    import threading

    assert "torch" not in sys.modules
    import torch
    from torch import nn

    from mylib import ops
    from mylib.ops import swish

    torch.manual_seed(0)
    block = ops.Block(ops.Settings(4, (1, 2)), nn.Tanh())
    for batch in (8, 8, 8, 8, 3):
        block(torch.randn(batch, 4)).sum().backward()
    block.eval()
    with torch.no_grad():
        print(block(torch.randn(2, 4)))
    for top in (1, 1, 1, 5):
        ops.logarithm(torch.linspace(0.25, top, 50))
    cpu = torch.device("cpu")
    ops.pool(torch.randn(3), ((1, 2), "a"), ops.Mode.SUM, torch.tanh, torch.half, cpu, 2, {1: "$a"})
    ops.pool(torch.randn(3), ((1, 2), "b"), ops.Mode.SUM, swish, torch.float, cpu, 3, {1: "$a"})
    ops.loss(torch.randn(6, 5).requires_grad_(), torch.tensor([4, -100, 0, 2, 2, 1]), torch.rand(99) < 0.3)
    ops.attend(torch.randn(2, 5, 5), torch.full((5, 5), -torch.inf).triu(1))
    for last in (0, 0, 0, -torch.inf):
        ops.padded(torch.randn(2, 4), torch.tensor([[0.0, 0, 0, 0], [0, 0, last, last]]))
    ops.segments(torch.randn(9), torch.tensor([0, 2, 5, 9]))
    ops.solve(torch.eye(4) + 0.5)
    image = torch.rand(2, 3, 4, 5).to(memory_format=torch.channels_last)
    ops.laid_out(image, torch.rand(3, 4).T, torch.rand(3, 8).double()[:, :4])
    ops.doubled(torch.tensor([1.0, 2.0, 3.0]))
    for size in range(1, 15):
        ops.sized(torch.rand(size))
    for _ in range(200_000):
        ops.constantly(image)
    ops.initialise(nn.Parameter(torch.zeros(3)))
    ops.locked(torch.rand(2), threading.Lock())
    ops.logged(torch.rand(2), log=sys.stderr)
    try:
        ops.fails(torch.rand(2))
    except ValueError as error:
        print(error)
    ops._private(ops.wrong(torch.randn(3, requires_grad=True)))
    copy.deepcopy(ops.Gain(3))(torch.rand(2, 3))
    pickle.loads(pickle.dumps(ops.Pickled(3)))(torch.rand(2, 3))
    print(pickle.loads(pickle.dumps(swish)) is swish)
    print(inspect.signature(swish), inspect.signature(ops.Pickled))
    print(torch.jit.script(swish)(torch.ones(2)), torch.jit.script(block)(torch.ones(4)))
    print(torch.jit.trace(block, torch.ones(1, 4))(torch.ones(7, 4)).shape)
    print(torch.vmap(ops.logarithm)(image).shape)
    print(torch.compile(block, backend="eager", fullgraph=True)(torch.ones(9, 4)).shape)
    print(torch.compile(ops.wrong, backend="eager", fullgraph=True)(torch.ones(2, requires_grad=True)).shape)

    graphs = []

    def counting(graph, inputs):
        graphs.append(len(graph.graph.nodes))
        return graph.forward

    class Breaks(nn.Module):
        def forward(self, x):
            y = ops.wrong(swish(nn.Tanh()(x)))
            torch._dynamo.graph_break()
            return ops.WrongBackward.apply(y).cos()

    layers = nn.Sequential(*(kind for each in (nn.ReLU(), block, nn.GELU()) for kind in (each, Breaks())))
    print(torch.compile(layers, backend=counting)(torch.ones(2, 4)), graphs)
    print(torch.export.export(block, (torch.ones(5, 4),)).graph, torch.fx.symbolic_trace(block).graph)
    print(torch.rand(()), sys.argv[1:], sys.stdin.read(), sys.path[1:], type(ops.__loader__))
    sys.exit(7)
"""
FILES = {"mylib/__init__.py": "", "mylib/ops.py": LIBRARY, "train.py": SCRIPT}
RUN = [sys.executable, "train.py", "--values", "--", "a b"]
RIGHT = """
    swish logarithm pool loss attend segments solve laid_out doubled sized constantly initialise logged
    block gain padded
"""


@dataclass
class Recorded:
    folder: Path
    done: subprocess.CompletedProcess[str]

    def setups(self, op: str) -> list[Setup]:
        return [job.setup for job in load(self.folder / "specs" / "recorded" / f"mylib_ops_{op}.yaml").jobs]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory: pytest.TempPathFactory) -> Recorded:
    folder = write(tmp_path_factory.mktemp("record"), FILES)
    names = "mylib.ops", "mylib.ops.twice", "mylib.absent"
    return Recorded(folder, cli(folder, "record", *names, "--", *RUN, stdin="typed"))


@pytest.fixture(scope="module")
def outcome(recorded: Recorded) -> Outcome:
    specs = {path.name: path.read_text() for path in (recorded.folder / "specs" / "recorded").iterdir()}
    assert all(HUNT_LINE in text for text in specs.values())
    quick = {name: text.replace(HUNT_LINE, "hunt: false") for name, text in specs.items()}
    # From another folder, so that the library is found only through `paths`.
    return run_specs(write(recorded.folder / "specs" / "quick", quick), ".")


@pytest.mark.slow
def test_the_script_behaves_as_it_does_alone(recorded: Recorded) -> None:
    alone = subprocess.run(
        RUN,
        cwd=recorded.folder,
        env=environment(),
        input="typed",
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert alone.returncode == 7, alone.stderr
    assert (recorded.done.returncode, recorded.done.stdout) == (7, alone.stdout), recorded.done.stderr


@pytest.mark.slow
def test_the_specs_pass_for_right_ops_and_catch_a_wrong_gradient(outcome: Outcome) -> None:
    statuses: dict[str, set[Status]] = {}
    for result in outcome.run.results:
        op = Path(result.case.path).stem.removeprefix("mylib_ops_")
        statuses.setdefault(op, set()).add(result.verdict.status)
    expected = {op: {Status.PASSED} for op in RIGHT.split()} | {"wrongbackward": {Status.FAILED}}
    assert (statuses, outcome.run.invalid) == (expected, ()), outcome.output


@pytest.mark.slow
def test_each_distinct_call_of_a_module_is_a_case(recorded: Recorded) -> None:
    setups = recorded.setups("block")
    assert [(each.inputs["x"].shape, bool(each.eval)) for each in setups[:3]] == [
        ((8, 4), False),
        ((3, 4), False),
        ((2, 4), True),
    ]
    assert setups[0].op.kwargs["act"] == Call("torch.nn.Tanh", (), {})
    assert recorded.setups("gain")[0].op == Call("mylib.ops.Gain", (), {"width": 3})
    assert len(recorded.setups("sized")) == 10


@pytest.mark.slow
def test_fills_follow_the_ranges_of_all_the_calls(recorded: Recorded) -> None:
    assert recorded.setups("logarithm")[0].inputs["x"] == Filled(
        (50,), "uniform", {"low": 0.25, "high": 5}, Traits(requires_grad=False)
    )
    (loss,) = recorded.setups("loss")
    assert loss.inputs["labels"] == Filled((6,), "integers", {"high": 5}, Traits(pattern="ignored"))
    assert (loss.dtype, loss.inputs["mask"].fill, loss.inputs["mask"].traits.dtype) == (
        "float32",
        "bernoulli",
        "bool",
    )


@pytest.mark.slow
def test_an_additive_mask_still_masks(recorded: Recorded) -> None:
    mask = recorded.setups("padded")[0].inputs["mask"]
    assert mask.formula.code == "torch.full((2, 4), -math.inf).masked_fill(torch.arange(4) < 3, 0)"


@pytest.mark.slow
def test_layouts_and_dtypes_are_kept(recorded: Recorded) -> None:
    traits = [each.traits for each in recorded.setups("laid_out")[0].inputs.values()]
    assert [(each.layout, each.dtype) for each in traits] == [
        ("channels_last", None),
        ("transposed", None),
        ("sliced", "float64"),
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    "words",
    [
        "mylib.ops.locked: all calls, since its `lock` is a lock, which a spec cannot build.",
        "mylib.ops.logged: `log` is not passed, since it is a TextIOWrapper",
        "mylib.ops.Pickled: all calls, since it is a module that was loaded whole",
        "mylib.ops.sized: calls after the first 10 distinct ones.",
        "mylib.ops.twice: it is a CustomOpDef",
        "mylib.absent: the script imported nothing of that name.",
    ],
)
def test_what_is_left_out_is_listed_with_the_reason(recorded: Recorded, words: str) -> None:
    assert words in recorded.done.stderr


@pytest.mark.slow
def test_values_are_saved_up_to_the_limit_and_nothing_is_overwritten(tmp_path: Path) -> None:
    script = """
        import multiprocessing, os, torch
        from mylib import ops

        if __name__ == "__main__":
            gain = ops.Gain(2)
            gain.gain.data.fill_(5)
            gain(torch.tensor([1.0, 2.0]))
            ops.doubled(torch.tensor([1.0, 2.0, 3.0]))
            ops.doubled(torch.rand(300_000))
            ops.swish(torch.rand(2))
            child = multiprocessing.get_context("spawn").Process(target=ops.sized, args=(torch.ones(2),))
            child.start()
            child.join()
            os._exit(0)
    """
    write(tmp_path, FILES | {"train.py": script, "out/mylib_ops_gain.yaml": "precious"})
    names = (f"mylib.ops.{each}" for each in ("Gain", "doubled", "sized"))
    done = cli(tmp_path, "record", *names, "-o", "out", "--values", "--megabytes", "1", "--", *RUN[:2])
    assert (tmp_path / "out/mylib_ops_gain.yaml").read_text() == "precious"
    written = sorted(path.stem for path in tmp_path.glob("out/*.yaml"))
    assert written == ["mylib_ops_doubled", "mylib_ops_gain", "mylib_ops_gain_2", "mylib_ops_sized"]
    small, large = (job.setup.inputs["x"] for job in load(tmp_path / "out/mylib_ops_doubled.yaml").jobs)
    assert (type(small), type(large)) == (Stored, Filled)
    assert torch.load(tmp_path / "out" / small.path)[small.key].tolist() == [1, 2, 3]
    assert "mylib.ops.doubled: some tensors or weights, which are drawn at random" in done.stderr
    spec = tmp_path / "out/mylib_ops_gain_2.yaml"
    spec.write_text(spec.read_text().replace(HUNT_LINE, "") + "      - expect: {equals: {values: [5, 10]}}\n")
    outcome = run_specs(tmp_path, "out/mylib_ops_gain_2.yaml")
    assert (outcome.code, len(outcome.run.results)) == (0, 2), outcome.output


@pytest.mark.slow
def test_a_signal_reaches_the_script_and_its_calls_are_kept(tmp_path: Path) -> None:
    script = (
        "import time, torch, mylib.ops; mylib.ops.swish(torch.rand(2)); print(flush=True); time.sleep(600)"
    )
    command = [*COMMAND, "record", "mylib", "--", sys.executable, "-c", script]
    with subprocess.Popen(
        command, cwd=write(tmp_path, FILES), env=environment(), stdout=subprocess.PIPE
    ) as ran:
        assert ran.stdout is not None
        ran.stdout.readline()
        ran.terminate()
        assert ran.wait(600) == -signal.SIGTERM
    assert (tmp_path / "specs/recorded/mylib_ops_swish.yaml").is_file()


def test_the_scripts_own_sitecustomize_still_runs(tmp_path: Path) -> None:
    write(tmp_path, {"site/sitecustomize.py": "MINE = 'mine'"})
    code = "import os, sitecustomize; print(sitecustomize.MINE)"
    path = f"PYTHONPATH=$PYTHONPATH:site exec {sys.executable} -c '{code}'"
    done = cli(tmp_path, "record", "mylib", "--", "sh", "-c", path)
    assert (done.returncode, done.stdout) == (0, "mine\n")
    assert "No spec was written" in done.stderr
    assert not (tmp_path / "specs").exists()


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        ("mylib python train.py", 2, "then `--`"),
        ("-- touch ran", 2, "then `--`"),
        ("ops.py -- touch ran", 2, "does not name a function"),
        ("torch -- touch ran", 2, "All of `torch`"),
        ("mylib --megabytes 5 -- touch ran", 2, "the limit for --values"),
        ("mylib -o train.py/specs -- touch ran", 2, "Cannot write specs"),
        ("mylib -- train.py", 2, "Did you mean `-- python train.py`?"),
        ("mylib -- false", 1, "started no Python"),
    ],
)
def test_mistakes(tmp_path: Path, arguments: str, code: int, words: str) -> None:
    done = cli(write(tmp_path, {"train.py": ""}), "record", *arguments.split())
    assert (done.returncode, (tmp_path / "ran").exists()) == (code, False)
    assert words in done.stderr
