import contextlib
import random
import subprocess
import time

import psutil
import pytest

from specrunner import read_run
from tests.support import COMMAND, environment, run_specs, write

pytestmark = pytest.mark.slow

CASES = 10_000


def test_workers_killed_at_random_lose_and_repeat_no_case(tmp_path):
    spec = f"""
        tests:
          - name: soak
            op: x * $n
            matrix: {{n: {{from: 1, to: {CASES}}}}}
            inputs: {{x: {{values: [1]}}}}
            checks: [expect: {{equals: $n}}]
    """
    write(tmp_path, {"specs/a.yaml": spec})
    command = [*COMMAND, "run", "-q", "-j", "3", "--json", "results.json"]
    chance, victims = random.Random(0), set()
    with subprocess.Popen(command, cwd=tmp_path, env=environment(), stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            time.sleep(chance.uniform(0.05, 0.2))
            with contextlib.suppress(psutil.Error, IndexError):
                workers = [w for server in psutil.Process(process.pid).children() for w in server.children()]
                if len(workers) > 1:
                    victim = chance.choice(workers)
                    victim.kill()
                    victims.add(victim.pid)
    results = read_run(tmp_path / "results.json").results
    assert [result.case.row["n"] for result in results] == list(range(1, CASES + 1))
    spoilt = [result for result in results if result.verdict.status != "passed"]
    assert 0 < len(spoilt) <= len(victims)
    assert all(result.verdict.kind == "Crash" and result.pids[0] in victims for result in spoilt)


def test_draws_do_not_depend_on_workers_order_or_selection(tmp_path):
    files = {
        "specs/ops.py": """
            import random, numpy, torch

            def show(model, x):
                print(model(x).tolist(), torch.rand(1).item(), numpy.random.rand(), random.random())
                return x * 2
        """,
    }
    for name in "ab":
        files[f"specs/{name}.yaml"] = """
            tests:
              - name: t
                op: {nn.Linear: [3, 2]}
                call: ops.show(model, x)
                matrix: {seed: {from: 1, to: 20}}
                inputs: {x: {shape: [3]}}
                checks: [runs]
        """
    write(tmp_path, files)

    def printed(*arguments):
        return {result.case.id: result.stdout for result in run_specs(tmp_path, *arguments).run.results}

    serial = printed("-j", "1")
    assert len(set(serial.values())) == 20
    assert printed("-j", "4", "specs/b.yaml", "specs/a.yaml") == serial
    last = list(serial)[-1]
    assert printed(last) == {last: serial[last]}
    assert printed(last, "--seed", "1")[last] != serial[last]
