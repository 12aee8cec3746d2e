"""Defaults for flags in pyproject.toml, and the flags that leave cases out."""

import pytest
from typer.testing import CliRunner

from specrunner import UsageError, read_run
from specrunner.cli import app
from tests.support import write

FILES = {
    "specs/a.yaml": """
        defaults: {op: torch.sin, inputs: {x: {shape: [1]}}, skip: only the choice matters}
        tests: [{name: quick}, {name: long, tags: [slow]}]
    """,
    "specs/suites/b.yaml": "tests: [{name: suite, op: torch.sin, inputs: {x: {shape: [1]}}, skip: too}]",
    "pyproject.toml": """
        [tool.specrunner]
        json = "out/results.json"
        allow-empty = true
        quiet = true
        jobs = 1
        exclude = ["suites/"]
        exclude-tag = "slow"
    """,
}


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path, FILES))
    return lambda *arguments: CliRunner().invoke(app, ["run", *arguments], catch_exceptions=False)


@pytest.mark.parametrize(
    ("arguments", "tests"),
    [
        ([], ["quick"]),
        (["-v"], ["quick"]),
        (["--tag", "slow"], ["long"]),
        (["specs/suites"], ["suite"]),
        (["specs/a.yaml::long"], ["long"]),
        (["--exclude", "QUICK"], ["suite"]),
        (["--tag", "slow", "--exclude-tag", "fast,slow"], []),
        (["--no-config", "--allow-empty", "--json", "out/results.json"], ["quick", "long", "suite"]),
    ],
)
def test_defaults_apply_unless_the_command_line_says_otherwise(run, arguments, tests):
    assert run(*arguments).exit_code == 0
    assert [result.case.test for result in read_run("out/results.json").results] == tests


def test_defaults_are_found_above_and_their_paths_start_there(run, tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path / "specs", {"pyproject.toml": "not = toml = specrunner"}))
    assert "From pyproject.toml: --exclude suites/ --exclude-tag slow" in run(".").output
    assert len(read_run(tmp_path / "out/results.json").results) == 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fail_on_flaky = true", "pyproject.toml:3: .* Did you mean `fail-on-flaky`"),
        ("addopts = '-x'", "pyproject.toml:3: .* a flag's long name"),
        ("jobs = 0", "pyproject.toml:3: The value of `jobs` is wrong"),
        ("jobs = [1]", "one number or text"),
        ("hunt = 'yes'", "`true` or `false`"),
        ("fail-on = 'old'", "pyproject.toml:3: The value of `fail-on` is wrong"),
        ("update-snapshots = true", "no `snapshot` check could fail"),
        ("jobs = ", "not valid TOML.* line 3"),
    ],
)
def test_a_mistake_is_named_with_its_line(run, tmp_path, line, message):
    write(tmp_path, {"pyproject.toml": f"[tool.specrunner]\nseed = 1\n{line}\n"})
    with pytest.raises(UsageError, match=message):
        run()
