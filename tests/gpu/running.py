"""Running a sample spec on the device under test, and checking that it really ran there."""

import shutil
from pathlib import Path

import pytest

from tests.support import run_specs

SAMPLES = Path(__file__).parent / "samples"


def run_sample(folder, name, device, *flags, env=None):
    """Runs a copy of the sample in which `DEVICE` is the device."""
    shutil.copytree(SAMPLES, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.yaml"))
    (folder / name).write_text((SAMPLES / name).read_text().replace("DEVICE", device))
    return run_specs(folder, name, *flags, env=env)


def sharing(device):
    """Flags that keep a run to one GPU, with several workers on it."""
    return ("--gpus", "0", "--workers-per-gpu", "6", "-j", "12") if device == "cuda" else ()


def assert_as_named_on(device, outcome, test):
    """A test with `requires` is skipped in a rehearsal. On a GPU, only one that requires several may be."""
    results = outcome.results(test["name"])
    gpus = int(test.get("requires", {}).get("gpus", 0))
    if gpus > (device == "cuda") and results[0].verdict.status == "skipped":
        pytest.skip(results[0].verdict.headline)
    outcome.assert_as_named(test)
    for result in results:
        assert {each.partition(":")[0] for each in result.devices} == {test.get("device", device)}
