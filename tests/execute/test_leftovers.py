"""No case meets what an earlier one left in its process, and what is harmless costs no worker."""

import json

import pytest

from tests.support import run_specs, write

pytestmark = pytest.mark.slow

MATMUL = "torch.backends.cuda.matmul"
PATCHES = {
    "a layer's method": "nn.GELU.forward = lambda self, x: x.relu()",
    "an inherited method of Tensor": "torch.Tensor.sinc = torch.Tensor.cos",
    "an inherited method of a layer": "nn.ReLU.__call__ = lambda self, x: x",
    "a new method": "torch.Tensor.twice = lambda self: 2 * self",
    "a private base class": "nn.Conv2d.__base__.reset_parameters = lambda self: None",
    "a deleted method": "del nn.Linear.extra_repr",
    "functional": "F.gelu = F.relu",
    "linalg": "torch.linalg.norm = torch.linalg.det",
    "init": "nn.init.normal_ = nn.init.zeros_",
    "a class": "torch.optim.Adam = torch.optim.SGD",
    "a submodule": "torch.fft = None",
    "a constant": "torch.pi = 3",
    "a decorator of torch's": "nn.Linear.forward = torch.no_grad()(nn.Linear.forward)",
    "a module that loads late": "import torch.utils.checkpoint as c; c.checkpoint_sequential = print",
    "before an import": "torch.special.erf = torch.tanh; import first",
    "after an import": "import second; torch.special.erf = torch.tanh",
}
OTHERS = {
    "a limit": "resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))",
    "a limit before an import": "resource.setrlimit(resource.RLIMIT_FSIZE, (9999, 9999)); import third",
    "open files": "[os.dup(0) for _ in range(resource.getrlimit(resource.RLIMIT_NOFILE)[0] * 3 // 4)]",
    "a busy executor": "EXECUTOR.submit(lambda: (time.sleep(60), os.abort()))",
    "a busy pool": "ThreadPool(1).apply_async(time.sleep, [60])",
    "a closed wrapper": "io.TextIOWrapper(sys.stdout.buffer)",
    "a detached stream": "sys.stdout = io.TextIOWrapper(sys.stdout.detach())",
}
SWITCHES = {
    "torch.backends.fp32_precision": "'tf32'",
    f"{MATMUL}.fp32_precision": "'tf32'",
    "torch.backends.cudnn.conv.fp32_precision": "'ieee'",
    "torch.backends.mkldnn.matmul.fp32_precision": "'bf16'",
    f"{MATMUL}.allow_fp16_reduced_precision_reduction": "False",
    f"{MATMUL}.allow_bf16_reduced_precision_reduction": "False",
    f"{MATMUL}.allow_fp16_accumulation": "True",
    "torch.backends.mkldnn.deterministic": "True",
}
FLIPS = {
    **{name: f"{name} = {value}" for name, value in SWITCHES.items()},
    "torch.backends.cuda.cudnn_sdp_enabled()": "torch.backends.cuda.enable_cudnn_sdp(False)",
    "torch.backends.cuda.flash_sdp_enabled()": "torch.backends.cuda.enable_flash_sdp(False)",
    "torch.backends.cuda.fp16_bf16_reduction_math_sdp_allowed()": (
        "torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(True)"
    ),
    "torch.backends.mha.get_fastpath_enabled()": "torch.backends.mha.set_fastpath_enabled(False)",
    "torch.get_autocast_dtype('cpu')": "torch.set_autocast_dtype('cpu', torch.float16)",
    "torch.get_float32_matmul_precision()": "torch.set_float32_matmul_precision('medium')",
}
STREAMS = {
    "a wrapper": "sys.stdout = io.TextIOWrapper(sys.stdout.buffer); print('wrapped')",
    "a second file": "sys.stdout = os.fdopen(1, 'w'); print('wrapped')",
    "another encoding": "print('wrapped'); sys.stdout.reconfigure(encoding='ascii', errors='strict')",
}
HARMLESS = {
    "a patch at import": "import patcher; assert torch.Tensor.from_patcher",
    "a patch that is undone": "with mock.patch('torch.nn.functional.gelu'): import fourth",
    "an executor that has finished": "EXECUTOR.submit(abs, 1).result()",
    "a method that a library adds": "import yaml; nn.Module.as_yaml = yaml.safe_dump",
    "a hook": "nn.ReLU().register_forward_hook(print)",
    "a lazy import": "import torch.utils.flop_counter",
}
IN_THE_COMPILER = {
    "an optimizer": "torch.optim.Adam([torch.ones(1, requires_grad=True)]).step()",
    "compiling": "torch.compile(nn.ReLU(), backend='aot_eager')(torch.ones(1))",
}
OPS = f"""
    import io, os, resource, sys, time
    from concurrent.futures import ThreadPoolExecutor
    from multiprocessing.pool import ThreadPool
    from unittest import mock

    import torch
    import torch.nn.functional as F
    from torch import nn

    resource.setrlimit(resource.RLIMIT_NOFILE, (800, 800))
    EXECUTOR = ThreadPoolExecutor(1)

    def do(code):
        exec(code)
        return torch.ones(1)

    def look():
        print("é", [eval(each) for each in {list(FLIPS)}])
        return torch.ones(1)
"""
PATCHER = """
    import resource, sys, threading, torch

    torch.Tensor.from_patcher = torch.nn.Softsign.forward = lambda self: self
    resource.setrlimit(resource.RLIMIT_NOFILE, (500, 500))
    threading.Thread(target=threading.Event().wait, daemon=True).start()
"""


def run_each(folder, statements, *flags):
    """Runs each statement as a test, between cases that print the switches."""
    tests = [{"name": "at first", "op": "ops.look"}]
    for name, code in statements.items():
        tests.append({"name": name, "op": "ops.do", "options": {"code": code}})
        tests.append({"name": f"after {name}", "op": "ops.look"})
    files = {f"specs/{name}.py": "" for name in ("first", "second", "third", "fourth")}
    spec = json.dumps({"defaults": {"checks": ["runs"]}, "tests": tests})
    write(folder, {**files, "specs/ops.py": OPS, "specs/patcher.py": PATCHER, "specs/a.yaml": spec})
    outcome = run_specs(folder, "-j", "1", *flags)
    assert outcome.code == 0, outcome.output
    return outcome


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    return run_each(tmp_path_factory.mktemp("leftovers"), PATCHES | OTHERS | FLIPS | STREAMS | HARMLESS)


def keeps_its_worker(outcome, name):
    return outcome.result(name).pids == outcome.result(f"after {name}").pids


@pytest.mark.parametrize("name", PATCHES | OTHERS | FLIPS)
def test_the_next_case_gets_a_new_worker(outcome, name):
    assert not keeps_its_worker(outcome, name)
    assert outcome.result(f"after {name}").stdout == outcome.result("at first").stdout


@pytest.mark.parametrize("name", STREAMS)
def test_standard_output_is_put_back(outcome, name):
    assert outcome.result(name).stdout == "wrapped\n"
    assert outcome.result(f"after {name}").stdout == outcome.result("at first").stdout


@pytest.mark.parametrize("name", HARMLESS | STREAMS)
def test_what_is_harmless_costs_no_worker(outcome, name):
    assert keeps_its_worker(outcome, name)


def test_what_torch_does_to_itself_costs_no_worker(tmp_path):
    outcome = run_each(tmp_path, IN_THE_COMPILER)
    assert len({result.pids for result in outcome.run.results}) == 1


def test_in_process_puts_switches_back_and_names_a_patch(tmp_path):
    statements = FLIPS | STREAMS | {"patch": PATCHES["functional"]}
    outcome = run_each(tmp_path, statements, "--in-process")
    seen = [line for line in outcome.output.splitlines() if line.startswith("é")]
    assert seen == [seen[0]] * (len(statements) + 1)
    noted = {result.case.test: result.verdict.notes for result in outcome.run.results}
    assert "a patch of `torch.nn.functional.gelu`" in noted.pop("patch")[-1]
    assert not any("It left" in note for notes in noted.values() for note in notes)
