"""`validate` and `list` import and run nothing that a spec names, nor torch."""

import re

import pytest

from tests.support import cli, write

TRAP = "open('sprung', 'w').close()\n"
SPEC = """
paths: [lib]
tests:
  - name: names the trap wherever a name may stand
    op: [trap.f, {trap.Layer: [{trap.make: []}]}]
    call: model(x, y, z) + trap.f(open("sprung", "w"))
    inputs:
      x: {formula: trap.f(1)}
      y: {file: lib/data.pt}
      z: {trap.make: []}
    requires: {packages: [trap], torch: ">=2"}
    checks:
      - matches: {op: trap.g, compile: trap}
      - raises: {type: trap.Error}
      - expect: {of: trap.f(output), equals: trap.f(x)}
      - budget: {relative_to: trap.g, max_ratio: 2}
  - name: and in training
    op: trap.Layer
    parallel: {mode: ddp, comm_hook: trap.hook, transform: trap.f}
    train: {loss: trap.f(output), optimizer: trap.Step, scheduler: trap.Rate}
"""
INVALID = """
tests:
  - name: a
    op: !!python/object/apply:trap.f []
    checks: [trap, trap.check]
    skip:
      when: open("sprung", "w")
"""


@pytest.mark.parametrize("command", ["validate", "list"])
@pytest.mark.parametrize(("spec", "code"), [(SPEC, 0), (INVALID, 2)], ids=["valid", "invalid"])
def test_nothing_is_imported_or_run(tmp_path, command, spec, code):
    write(tmp_path, {"a.yaml": spec, "trap.py": TRAP, "lib/trap.py": TRAP})
    done = cli(tmp_path, command, "a.yaml", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert done.returncode == code, done.stdout
    imported = set(re.findall(r"^import time:.*\| +(\w+)", done.stderr, re.MULTILINE))
    assert "yaml" in imported
    assert not imported & {"torch", "numpy", "trap"}
    assert not (tmp_path / "sprung").exists()
