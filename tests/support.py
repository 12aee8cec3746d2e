"""Writing a small project, running the real command on it, and reading what it wrote."""

from __future__ import annotations

import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import yaml

from specrunner import Result, Run, Verdict, read_run

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-m", "specrunner"]


def write(folder: Path, files: dict[str, str]) -> Path:
    """Writes each file under `folder`, without its text's indent, and returns the folder."""
    for name, text in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
    return folder


def environment(**changes: str) -> dict[str, str]:
    """Our environment with `changes`, less the variables that change what the command prints."""
    unusual = ("GITHUB_ACTIONS", "GITHUB_STEP_SUMMARY", "PYTHONUNBUFFERED")
    inherited = {name: value for name, value in os.environ.items() if name not in unusual}
    return inherited | changes


def cli(
    folder: Path, *arguments: str, env: dict[str, str] | None = None, stdin: str = "", timeout: float = 600
) -> subprocess.CompletedProcess[str]:
    """Runs `specrunner` with these arguments in `folder`."""
    return subprocess.run(
        [*COMMAND, *arguments],
        cwd=folder,
        env=environment(**env or {}),
        input=stdin,
        capture_output=True,
        text=True,
        timeout=timeout,
    )


@dataclass
class Outcome:
    """What `specrunner run` gave: its exit code, its stdout and stderr, and its JSON results."""

    code: int
    output: str
    run: Run

    def results(self, test: str) -> list[Result]:
        """The results of the test with this name. There must be some."""
        found = [result for result in self.run.results if result.case.test == test]
        assert found, f"no case of {test!r} in:\n{self.output}"
        return found

    def result(self, test: str) -> Result:
        """The result of a test that has exactly one case."""
        (only,) = self.results(test)
        return only

    def verdict(self, test: str) -> Verdict:
        """The verdict of a test that has exactly one case."""
        return self.result(test).verdict

    def assert_as_named(self, test: dict) -> None:
        """Asserts that each case of a test from `named_tests` ended as its name and description say."""
        status = test["name"].partition(":")[0]
        for result in self.results(test["name"]):
            text = "\n".join((result.verdict.headline, *result.verdict.details, *result.verdict.notes))
            assert result.verdict.status == status, f"{result.case.name}\n{text}"
            for words in filter(None, test.get("description", "").split("; ")):
                assert words in text, text


def run_specs(folder: Path, *arguments: str, env: dict[str, str] | None = None, stdin: str = "") -> Outcome:
    """Runs `specrunner run` in `folder`, and reads its JSON results."""
    results = folder / "results.json"
    results.unlink(missing_ok=True)
    done = cli(folder, "run", *arguments, "--json", str(results), env=env, stdin=stdin)
    output = done.stdout + done.stderr
    assert results.exists(), output
    return Outcome(done.returncode, output, read_run(results))


def named_tests(spec: Path) -> list[dict]:
    """The tests of a spec that states its own verdicts, so that one run serves many assertions.

    Each name starts with a status and a colon, as in `failed: a wrong sign`. A `description` lists
    phrases, parted by `; `, that the verdict must hold.
    """
    return yaml.load(spec.read_bytes(), yaml.BaseLoader)["tests"]
