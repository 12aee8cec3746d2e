"""Plans spec text, for the tests of spec/ and plan/."""

import tempfile
import textwrap
from pathlib import Path

from specrunner.model.cases import Plan
from specrunner.model.diagnostics import Diagnostic
from specrunner.model.setups import Setup
from specrunner.plan import make_plan

REPOSITORY = Path(__file__).parents[2]
ACCEPTANCE = sorted((REPOSITORY.parent / "shared" / "acceptance").glob("*.yaml"))

_USUAL_KEYS = {"name": "t", "op": "torch.sin", "inputs": "{x: {shape: [3]}}"}


def one_test(keys: str, head: str = "") -> str:
    """A file with one test, which has `keys` and whichever of a name, an op and an input they lack."""
    lines = textwrap.dedent(keys).strip("\n").split("\n")
    usual = [f"{key}: {value}" for key, value in _USUAL_KEYS.items() if not any(line.startswith(f"{key}:") for line in lines)]
    return f"{head}\ntests:\n  - ".lstrip() + "\n    ".join([*usual, *lines]) + "\n"


def plan_of(spec: str | bytes, **options) -> Plan:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "spec.yaml")
        file.write_bytes(textwrap.dedent(spec).encode() if isinstance(spec, str) else spec)
        return make_plan([str(file)], **options)


def valid_plan(spec: str | bytes, **options) -> Plan:
    plan = plan_of(spec, **options)
    assert not plan.invalid
    return plan


def setups(keys: str, head: str = "") -> list[Setup]:
    return [job.setup for job in valid_plan(one_test(keys, head)).jobs]


def setup(keys: str, head: str = "") -> Setup:
    (only,) = setups(keys, head)
    return only


def variants(keys: str, head: str = "") -> list[str]:
    return [job.cases[0].info.variant for job in valid_plan(one_test(keys, head)).jobs]


def diagnostics(spec: str | bytes) -> tuple[Diagnostic, ...]:
    plan = plan_of(spec)
    assert not plan.jobs
    (invalid,) = plan.invalid
    return invalid.diagnostics


def message(spec: str | bytes) -> str:
    (only,) = diagnostics(spec)
    return only.message
