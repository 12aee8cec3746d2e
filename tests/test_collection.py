"""pytest finds every test that is written here. By default it skips some folders, such as `build`."""

import ast
import re
import subprocess
import sys

import pytest

from tests.support import ROOT, environment


def has_tests(path):
    names = (getattr(node, "name", "") for node in ast.parse(path.read_bytes()).body)
    return path.name.startswith("test") or any(name.startswith(("test_", "Test")) for name in names)


@pytest.mark.slow
def test_every_file_with_tests_is_collected():
    command = [sys.executable, "-m", "pytest", "--collect-only", "-q", "-rs", "-p", "no:cacheprovider"]
    done = subprocess.run(
        command, cwd=ROOT, env=environment(PYTEST_ADDOPTS=""), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-5000:]
    # A file that skips as a whole, for want of a package, was found too.
    collected = set(re.findall(r"^(?:SKIPPED \[\d+\] )?(tests/[^:]+):", done.stdout, re.MULTILINE))
    ours = (
        path
        for path in (ROOT / "tests").rglob("*.py")
        if not {"node_modules", "samples"} & {*path.relative_to(ROOT).parts}
    )
    assert collected == {path.relative_to(ROOT).as_posix() for path in ours if has_tests(path)}
