"""`init`. That its example passes is shown by the tutorial."""

from __future__ import annotations

import os
import subprocess
from pathlib import Path

import pytest
import yaml

from specrunner import load
from specrunner.spec import schema_text
from tests.support import cli, write


def test_the_editor_line_leads_to_the_schema(tmp_path: Path) -> None:
    assert cli(tmp_path, "init").returncode == 0
    first_line = (tmp_path / "specs/example.yaml").read_text().partition("\n")[0]
    schema = tmp_path / "specs" / first_line.removeprefix("# yaml-language-server: $schema=")
    assert schema.read_text() == schema_text()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["schema", "specs"]


def test_nothing_is_overwritten(tmp_path: Path) -> None:
    mine = {"specs/example.yaml": "a", "schema/spec.schema.json": "b", ".gitlab-ci.yml": "c"}
    done = cli(write(tmp_path, mine), "init", "--ci", "gitlab")
    assert {name: (tmp_path / name).read_text() for name in mine} == mine
    assert "junit: reports/junit.xml" in done.stdout


def test_a_file_in_the_way_is_a_clear_error(tmp_path: Path) -> None:
    done = cli(write(tmp_path, {"specs": ""}), "init")
    assert (done.returncode, "Traceback" in done.stderr) == (2, False)
    assert "Cannot write specs/example.yaml" in done.stderr


def job_of(folder: Path, ci: str) -> tuple[dict[str, str], str]:
    """Its variables and its shell commands, after checking that it publishes even when a spec fails."""
    if ci == "gitlab":
        job = yaml.safe_load((folder / ".gitlab-ci.yml").read_text())["specs"]
        assert (job["artifacts"]["when"], job["artifacts"]["reports"]) == (
            "always",
            {"junit": "reports/junit.xml"},
        )
        return job["variables"], "\n".join(job["script"])
    job = yaml.safe_load((folder / ".github/workflows/specs.yml").read_text())["jobs"]["specs"]
    assert (job["steps"][-1]["if"], job["steps"][-1]["with"]["path"]) == ("always()", "reports/")
    return job["env"], "\n".join(step.get("run", "") for step in job["steps"])


@pytest.mark.parametrize("ci", ["github", "gitlab"])
@pytest.mark.parametrize("source", ["wheels/it's; a $wheel.whl", None])
def test_the_job_installs_from_its_source_or_stops(tmp_path: Path, ci: str, source: str | None) -> None:
    done = cli(tmp_path, "init", "--ci", ci, *(["--source", source] if source else []))
    variables, commands = job_of(tmp_path, ci)
    stand_ins = 'python() { printf "<%s>" "$@"; }; specrunner() { echo "$@"; }\n'
    ran = subprocess.run(
        ["bash", "-ec", stand_ins + commands],
        cwd=tmp_path,
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    if source:
        assert ran.stdout.startswith(f"<-m><pip><install><{source}>run --junit reports/junit.xml")
    else:
        assert (ran.returncode > 0, ran.stdout) == (True, "")
        assert "Set SPECRUNNER_SOURCE" in ran.stderr
        assert "Set SPECRUNNER_SOURCE" in done.stdout


def test_the_example_hunts(tmp_path: Path) -> None:
    assert cli(tmp_path, "init").returncode == 0
    assert [case.check.name for case in load(tmp_path / "specs").cases() if case.hunt] == [
        "gradcheck",
        "expect",
    ]
