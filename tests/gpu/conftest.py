"""The device for this folder's tests. `make test-gpu` names it, and without one they skip."""

import os

import pytest

from tests.support import ROOT, cli


@pytest.fixture(scope="session")
def device():
    name = os.environ.get("TEST_DEVICE")
    if name is None:
        pytest.skip("run by `make test-gpu`")
    if name not in ("cpu", "cuda"):
        pytest.exit(f"DEVICE is `{name}`. Choose `cuda`, or `cpu` to rehearse.", returncode=2)
    doctor = cli(ROOT, "doctor")
    if doctor.returncode or (name == "cuda" and "cuda:0 (" not in doctor.stdout):
        facts = doctor.stdout + doctor.stderr
        pytest.exit(f"Nothing was tested: {name} cannot be used here.\n{facts}", returncode=1)
    return name
