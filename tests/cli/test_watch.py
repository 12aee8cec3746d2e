import itertools
import os
import signal
import subprocess

import pytest

from specrunner import load, read_run
from specrunner.watching import affected_plans
from tests.execute.processes import MARK, marked
from tests.support import COMMAND, environment, write


def spec(op, equals):
    return f"tests: [{{name: t, op: {op}, checks: [expect: {{equals: {equals}}}]}}]"


FILES = {
    "specs/ops.py": "from library.numbers import one",
    "library/numbers.py": "def one(): return 1",
    "specs/a.yaml": spec("ops.one", 1),
    "specs/b.yaml": spec("torch.ones(1)", 1),
}


@pytest.fixture
def watcher(tmp_path):
    write(tmp_path, FILES)
    env = environment(**{MARK: str(tmp_path), "PYTHONDONTWRITEBYTECODE": ""})
    command = ["timeout", "--foreground", "120", *COMMAND, "run", "--watch", "-v", "--json", "specs/out.json"]
    with subprocess.Popen(
        command, cwd=tmp_path, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        yield process
        process.terminate()


def next_round(watcher):
    """Each case's outcome by its file, and all that was printed."""
    lines = []
    while not (line := watcher.stdout.readline()).startswith("Watching"):
        assert line, "".join(lines)
        lines.append(line)
    cases = [line.split() for line in lines if line.startswith(("PASSED", "FAILED")) and "::" in line]
    return {words[3].partition("::")[0]: words[0] for words in cases}, "".join(lines)


def save(path, text):
    """As editors do, and within the same second as before, where Python's cache cannot tell."""
    draft = path.with_name(".draft")
    draft.write_text(text)
    if path.exists():
        before = path.stat().st_mtime_ns
        os.utime(draft, ns=(before, before ^ 1))
    draft.replace(path)


@pytest.mark.slow
def test_each_save_runs_what_it_affects(tmp_path, watcher):
    assert next_round(watcher)[0] == {"specs/a.yaml": "PASSED", "specs/b.yaml": "PASSED"}

    save(tmp_path / "library/numbers.py", "def one(): return 2")
    assert next_round(watcher)[0] == {"specs/a.yaml": "FAILED"}
    statuses = [result.verdict.status for result in read_run(tmp_path / "specs/out.json").results]
    assert statuses == ["failed", "passed"]

    save(tmp_path / "specs/b.yaml", "tests: [{name: t, opp: torch.sin}]")
    assert "Did you mean `op`?" in next_round(watcher)[1]
    save(tmp_path / "specs/b.yaml", FILES["specs/b.yaml"])
    assert next_round(watcher)[0] == {"specs/b.yaml": "PASSED"}

    save(tmp_path / "specs/c.yaml", spec("later.three", 3))
    assert "`later` is not" in next_round(watcher)[1]
    save(tmp_path / "specs/later.py", "def three(): return 3")
    assert next_round(watcher)[0] == {"specs/c.yaml": "PASSED"}

    watcher.send_signal(signal.SIGINT)
    assert watcher.wait() == 130
    assert marked(tmp_path) == []


@pytest.mark.parametrize("loads_before_the_save", [0, 1])
def test_a_save_just_after_the_spec_was_read_is_not_missed(tmp_path, loads_before_the_save):
    write(tmp_path, {"b.yaml": FILES["specs/b.yaml"]})
    loads = itertools.count()

    def load_and_be_overtaken():
        plan = load(tmp_path)
        if next(loads) <= loads_before_the_save:
            save(tmp_path / "b.yaml", (tmp_path / "b.yaml").read_text() + "\n# saved")
        return plan

    plan, _ = next(affected_plans(load_and_be_overtaken, [str(tmp_path)], print))
    assert list(plan.sources.values()) == [(tmp_path / "b.yaml").read_text()]
