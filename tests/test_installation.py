"""The package as users get it: installed outside the checkout, beside the dependencies that we test with."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig

import pytest
import yaml

from tests.support import ROOT, environment, write

SPEC = {"specs/a.yaml": "tests: [{name: t, op: torch.sin, inputs: {x: {shape: [3]}}}]"}
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index"]


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    for name in ("specrunner", "schema", "examples"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], ["commit", "-m", "All"]):
        subprocess.run([*git, *command], cwd=folder, check=True, capture_output=True)
    return folder


def installed(folder, *sources):
    """Returns a function that runs the command of a new virtual environment that has `sources`."""
    venv = folder / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    (packages,) = venv.glob("lib/*/site-packages")
    # A path in a .pth file is not searched for further .pth files, so the editable checkout stays unseen.
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    install = ["--python", venv / "bin/python", "install", "--ignore-installed", *OFFLINE, *sources]
    subprocess.run([*PIP, *install], check=True)
    assert (packages / "specrunner" / "py.typed").exists()

    def specrunner(*arguments):
        command = [venv / "bin/specrunner", *arguments]
        return subprocess.run(command, cwd=folder, env=environment(), capture_output=True, text=True)

    return specrunner


def test_from_a_wheel(repository, tmp_path):
    subprocess.run([*PIP, "wheel", *OFFLINE, "--wheel-dir", tmp_path, repository], check=True)
    specrunner = installed(write(tmp_path, SPEC), *tmp_path.glob("torch_specrunner-*.whl"))
    done = specrunner("run", "--html", "report.html")
    assert (done.returncode, done.stderr) == (0, "")
    assert specrunner("schema").stdout == (ROOT / "schema/spec.schema.json").read_text()
    assert specrunner("init").returncode == 0


def test_from_a_git_url_with_a_check_from_another_package(repository, tmp_path):
    example = repository / "examples/batch-independence"
    specrunner = installed(tmp_path, f"git+{repository.as_uri()}", example)
    done = specrunner("run", example / "example.yaml")
    assert "2 passed, 1 known failure" in done.stdout
    write(
        tmp_path, {"b.yaml": "tests: [{name: t, op: torch.rand(2), checks: [batch_independent: {axes: 1}]}]"}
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
