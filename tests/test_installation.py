"""The package as users get it: installed outside the checkout, beside the dependencies that we test with."""

import os
import re
import shutil
import site
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
import yaml

from specrunner import read_run
from tests.support import ROOT, environment, write

PROJECT = {
    "specs/a.yaml": "tests: [{name: t, op: ops.sine, inputs: {x: {shape: [3]}}}]",
    "specs/ops.py": """
        import specrunner

        def sine(x):
            print(specrunner.__file__)
            return x.sin()
    """,
}
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index", "--no-cache-dir"]


def away_from_the_checkout():
    """PYTHONPATH may lead back to the checkout, and so do the variables that git sets for a hook."""
    kept = {
        name: value for name, value in environment().items() if not name.startswith(("PYTHONPATH", "GIT_"))
    }
    return kept | {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


def call(folder, *command):
    """Returns the output of a command that must succeed."""
    done = subprocess.run(command, cwd=folder, env=away_from_the_checkout(), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def source(tmp_path):
    """A copy of the files as they are now, committed or not. It needs no `.git`."""
    folder = tmp_path / "source"
    for name in ("specrunner", "schema", "examples"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    return folder


def files_in(package):
    paths = (path for path in package.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path.relative_to(package).as_posix() for path in paths}


def installed(folder, source, *requirements):
    """Installs into a new virtual environment, runs a spec there, and returns a function for its command."""
    venv = write(folder, PROJECT) / "venv"
    call(folder, sys.executable, "-m", "venv", "--without-pip", venv)
    (packages,) = venv.glob("lib/*/site-packages")
    # A path in a .pth file is not searched for further .pth files, so the editable checkout stays unseen.
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    call(
        folder,
        *PIP,
        "--python",
        venv / "bin/python",
        "install",
        "--ignore-installed",
        *OFFLINE,
        *requirements,
    )
    assert files_in(packages / "specrunner") == files_in(source / "specrunner") | {"spec/spec.schema.json"}

    def specrunner(*arguments):
        command = [venv / "bin/specrunner", *arguments]
        return subprocess.run(
            command, cwd=folder, env=away_from_the_checkout(), capture_output=True, text=True
        )

    done = specrunner("run", "--json", "results.json", "--html", "report.html")
    assert (done.returncode, done.stderr) == (0, "")
    (result,) = read_run(folder / "results.json").results
    assert Path(result.stdout.splitlines()[0]).samefile(packages / "specrunner/__init__.py")
    return specrunner


@pytest.mark.slow
def test_from_a_wheel(source, tmp_path):
    call(tmp_path, *PIP, "wheel", *OFFLINE, source)
    specrunner = installed(tmp_path / "project", source, *tmp_path.glob("torch_specrunner-*.whl"))
    assert specrunner("schema").stdout == (ROOT / "schema/spec.schema.json").read_text()
    assert specrunner("init").returncode == 0


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("git"), reason="git is not on PATH")
def test_from_a_git_url_with_a_check_from_another_package(source, tmp_path):
    for command in (["init"], ["add", "."], ["commit", "-m", "All"]):
        call(source, "git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", *command)
    example, project = source / "examples/batch-independence", tmp_path / "project"
    specrunner = installed(project, source, f"git+{source.as_uri()}", example)
    assert "2 passed, 1 known failure" in specrunner("run", example / "example.yaml").stdout
    write(
        project, {"b.yaml": "tests: [{name: t, op: torch.rand(2), checks: [batch_independent: {axes: 1}]}]"}
    )
    assert "Did you mean `axis`?" in specrunner("validate", "b.yaml").stdout


def test_the_shell_completes_commands_and_flags():
    def complete(line):
        words = {"COMP_WORDS": line, "COMP_CWORD": str(len(line.split()) - 1)}
        env = environment(_SPECRUNNER_COMPLETE="complete_bash", **words)
        command = os.path.join(sysconfig.get_path("scripts"), "specrunner")  # noqa: PTH118
        return subprocess.run([command], env=env, capture_output=True, text=True).stdout.split()

    assert complete("specrunner val") == ["validate"]
    assert complete("specrunner run --jun") == ["--junit", "--junit-strict"]


def test_the_pre_commit_hook_takes_the_files_that_a_run_would():
    (hook,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_bytes())
    taken = ["specs/a.yaml", "specs/deep/a.yml", "project/specs/a.yaml", "tests/a.spec.yaml"]
    left = ["specs/_vars.yaml", "specs/_failing/a.yaml", ".github/workflows/ci.yml", "specs/ops.py"]
    assert [path for path in taken + left if re.search(hook["files"], path)] == taken
