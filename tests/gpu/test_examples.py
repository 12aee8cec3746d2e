"""The examples, and the acceptance specs if ACCEPTANCE names their folder, moved to the device."""

import importlib.util
import os
import re
import shutil
from pathlib import Path

import pytest
import torch
import yaml

from specrunner.core.results import INTERNAL_ERROR, KNOWN_FAILURE
from tests.gpu.running import sharing
from tests.support import ROOT, run_specs

ACCEPTANCE = Path(folder) if (folder := os.environ.get("ACCEPTANCE")) else None
# Each of these needs other libraries or files, or would take minutes by itself.
LEFT_OUT = ("files.yaml", "hunt.yaml", "libraries.yaml", "training.yaml")
LIBRARIES = ("entmax", "kornia", "scipy")
EXAMPLE_SPECS = sorted(path.name for path in (ROOT / "specs").glob("*.yaml"))
ACCEPTANCE_SPECS = sorted(
    str(path.relative_to(ACCEPTANCE))
    for path in (ACCEPTANCE.rglob("*.yaml") if ACCEPTANCE else ())
    if path.name not in LEFT_OUT
)
STATUSES = {
    "PASS": {"passed"},
    "FAIL": {"failed"},
    "ERROR": {"error"},
    "SKIP": {"skipped"},
    "BAD": {"failed", "error"},
}
"""An acceptance test's name starts with one of these words."""
WRITTEN_FOR_THE_CPU = re.compile(r"to be on the same device|convert cuda:\d+ device type tensor to numpy")


def keys_in(node):
    if isinstance(node, yaml.MappingNode):
        return {name for key, value in node.value for name in (key.value, *keys_in(value))}
    return set().union(*map(keys_in, node.value)) if isinstance(node, yaml.SequenceNode) else set()


def move(spec, device):
    """Gives the device to each test that names none.

    A budget holds only for the device it was written for.
    """
    root = yaml.compose(spec.read_text())
    parts = {key.value: value for key, value in root.value}
    for test in parts["tests"].value:
        if not {"device", "devices", "budget"} & (keys_in(test) | keys_in(parts.get("defaults"))):
            test.value.append(
                tuple(yaml.ScalarNode("tag:yaml.org,2002:str", each) for each in ("device", device))
            )
    spec.write_text(yaml.serialize(root, width=10**6))


def run_moved(source, specs, folder, device, *flags):
    shutil.copytree(source, folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
    for each in (folder, *folder.rglob("*/")):
        each.chmod(0o700)
    for name in specs:
        move(folder / name, device)
    return run_specs(folder, *specs, *sharing(device), *flags)


@pytest.fixture(scope="module")
def examples(tmp_path_factory, device):
    folder = tmp_path_factory.mktemp("examples")
    return run_moved(ROOT / "specs", EXAMPLE_SPECS, folder, device, "--update-snapshots")


@pytest.fixture(scope="module")
def acceptance(tmp_path_factory, device):
    return run_moved(ACCEPTANCE, ACCEPTANCE_SPECS, tmp_path_factory.mktemp("acceptance"), device)


def can_run_here(result, device):
    """Not if the machine lacks a package, a variable, GPUs or the torch that the case needs."""
    verdict = result.verdict
    if "two forwards" in result.case.test and torch.__version__ < "2.13":
        # There, DDP itself overwrites the buffers of a batch norm that the first forward has saved.
        return "modified by an inplace operation" not in verdict.headline
    if verdict.status == "skipped":
        lacking = "GPUs|each rank" if device == "cuda" else "GPU|cuda"
        return not re.match(rf"Needs .*({lacking}|torch|the package|the environment)", verdict.headline)
    unknown = re.search(r"`(\w+)` is not a named value, and no module", verdict.headline)
    return not (unknown and unknown[1] in LIBRARIES and not importlib.util.find_spec(unknown[1]))


def is_written_for_the_cpu(verdict):
    return verdict.kind != INTERNAL_ERROR and WRITTEN_FOR_THE_CPU.search(verdict.headline)


def assert_ends_rightly(outcome, spec, device, statuses_of):
    assert outcome.run.fatal is None
    assert not [file for file in outcome.run.invalid if file.path == spec], outcome.output
    planned = [each for each in outcome.run.results if each.case.path == spec]
    if not (results := [each for each in planned if can_run_here(each, device)]):
        pytest.skip(planned[0].verdict.headline)
    judged = [each for each in results if not is_written_for_the_cpu(each.verdict)]
    wrong = [each for each in judged if each.verdict.status not in statuses_of(each)]
    assert not wrong, "\n".join(
        f"{each.case.id}: {each.verdict.status}: {each.verdict.headline}" for each in wrong
    )
    # A mistake of ours that leaves tensors on the CPU must not pass for that many ops written for the CPU.
    moved = [each for each in results if each.case.device == device]
    assert 2 * sum(each.case.device == device for each in judged) > len(moved)


@pytest.mark.parametrize("spec", EXAMPLE_SPECS)
def test_an_example_passes(device, examples, spec):
    def statuses_of(result):
        return {"skipped"} if result.verdict.kind == KNOWN_FAILURE else {"passed"}

    assert_ends_rightly(examples, spec, device, statuses_of)


@pytest.mark.parametrize("spec", ACCEPTANCE_SPECS)
def test_an_acceptance_spec_ends_as_named(device, acceptance, spec):
    assert_ends_rightly(acceptance, spec, device, lambda result: STATUSES[result.case.test.split()[0]])
