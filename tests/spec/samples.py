"""Plans spec text, for the tests of spec/ and plan/."""

import tempfile
import textwrap
from dataclasses import dataclass, replace
from pathlib import Path

from specrunner.core.cases import Case, Plan
from specrunner.core.diagnostics import Diagnostic
from specrunner.core.setups import Setup
from specrunner.plan import make_plan
from specrunner.report.diagnostics import format_diagnostic

REPOSITORY = Path(__file__).parents[2]
MISTAKES = Path(__file__).with_name("mistakes.txt")
EXAMPLES = sorted((REPOSITORY / "specs").rglob("*.yaml"))
ACCEPTANCE = sorted((REPOSITORY.parent / "shared" / "acceptance").glob("*.yaml"))

_USUAL_KEYS = {"name": "t", "op": "torch.sin", "inputs": "{x: {shape: [3]}}"}


def one_test(keys: str, head: str = "") -> str:
    """A file with one test, which has `keys` and whichever of a name, an op and an input they lack."""
    lines = textwrap.dedent(keys).strip("\n").split("\n")
    usual = [
        f"{key}: {value}"
        for key, value in _USUAL_KEYS.items()
        if not any(line.startswith(f"{key}:") for line in lines)
    ]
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


def option(value: str, head: str = ""):
    """What the op receives for `value`, typed on a line of its own."""
    (job,) = valid_plan(one_test(f"options:\n  value: {value}", head)).jobs
    assert not job.cases[0].problem
    return job.setup.options["value"]


def cases(keys: str, head: str = "") -> list[Case]:
    return list(valid_plan(one_test(keys, head)).cases())


def settings(check: str, head: str = ""):
    (only,) = cases(f"checks:\n  - {check}", head)
    assert not only.problem
    return only.check.settings


def diagnostics(spec: str | bytes) -> tuple[Diagnostic, ...]:
    plan = plan_of(spec)
    assert not plan.jobs
    (invalid,) = plan.invalid
    return invalid.diagnostics


def message(spec: str | bytes) -> str:
    (only,) = diagnostics(spec)
    return only.message


@dataclass(frozen=True)
class Mistake:
    title: str
    typed: str
    printed: str

    @property
    def spec(self) -> str:
        return self.typed if self.title.startswith("FILE") else one_test(self.typed)


def mistakes() -> list[Mistake]:
    """Each entry is a title, a test's keys (after `FILE`, a whole file), and what `validate` prints."""
    found = []
    for entry in MISTAKES.read_text(encoding="utf-8").split("## ")[1:]:
        title, _, rest = entry.partition("\n")
        typed, _, printed = rest.partition("-->\n")
        found.append(Mistake(title, typed, printed.strip()))
    return found


def printed_problems(spec: str) -> str:
    plan = plan_of(spec)
    problems = [each for invalid in plan.invalid for each in invalid.diagnostics]
    problems += dict.fromkeys(case.problem for case in plan.cases() if case.problem)
    kind = "" if plan.invalid else "(the file stays valid)\n"
    return kind + "\n".join(format_diagnostic(replace(each, path="spec.yaml")) for each in problems)
