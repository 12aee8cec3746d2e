"""`export`: cases as one Python script, for a bug report.

Each case becomes a function. Its body is plain torch where that was seen to give the case's verdict, and
otherwise a call of specrunner, which serves for any check. `--full` always takes the second kind, and puts
specrunner's source at the end of the script. `worker/exporting.py` writes the bodies.
"""

from __future__ import annotations

import ast
import dataclasses
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from specrunner.core.cases import Case, Job, Plan, why_not_hunted
from specrunner.core.diagnostics import UsageError
from specrunner.core.findings import Crash
from specrunner.core.hunts import FoundByHunt, Variant
from specrunner.core.results import Status, Verdict
from specrunner.core.setups import Setup
from specrunner.execute.worker_calls import WorkerCall, worker_caller
from specrunner.report.text import one_line
from specrunner.version import __version__

ENDED_EARLY = ("Crash", "Timeout", "SystemExit")
"""The kinds of error in which the op never returned."""

_OWN_PROCESS = "its `env` or its import folders differ from the first case's. Export it by its id."
_PACKAGE = Path(__file__).parents[1]
_LIBRARY = Path(__file__).parent / "worker" / "script_library.py"
_NOT_NEEDED_TO_RUN = ("authoring", "cli", "plan", "report", "spec")
_PREDEFINED = {
    "F": "import torch.nn.functional as F",
    "optim": "from torch import optim",
}
"""The words that a spec may use without an import, and that the script library does not import."""


@dataclass(frozen=True, slots=True)
class CaseCode:
    """One case's function in the script."""

    id: str
    about: tuple[str, ...]
    """Paragraphs for the function's docstring."""
    body: str
    """In one that starts ranks, `THIS_CASE` stands for its function, which takes `rank`."""
    imports: tuple[str, ...] = ()
    """The modules of the op, and others that the spec names."""
    folders: tuple[str, ...] = ()
    """Where those are that are not installed."""
    calls_specrunner: bool = False


@dataclass(frozen=True, slots=True)
class Export:
    """A script, and what its reader should be told."""

    script: str
    remarks: tuple[str, ...]
    """A sentence for each case that the script lacks, and one if it needs specrunner."""


def export(plan: Plan, *, full: bool = False) -> Export:
    """Writes the script. It runs the cases, since only a verdict shows whether plain torch repeats it."""
    jobs = [_as_a_bug_report(job) for job in plan.jobs]
    codes: list[CaseCode] = []
    left_out: list[str] = []
    first: Setup | None = None
    with worker_caller() as caller:
        verdicts = caller.verdicts([job for job in jobs if job.cases])
        for case in plan.cases():
            if case.skip is not None:
                left_out.append(f"{case.info.id} is left out: it is skipped. {case.skip}")
            elif case.problem:
                left_out.append(f"{case.info.id} is left out: it has a mistake. {case.problem.message}")
        for setup, case in ((job.setup, case) for job in jobs for case in job.cases):
            verdict = verdicts[case.info.id]
            about_hunt = _about_hunt(setup, case, verdict)
            setup, case = _what_to_repeat(setup, case, verdict)
            if isinstance(verdict.finding, FoundByHunt):
                verdict = caller.verdicts([Job(setup, (case,))])[case.info.id]
            is_apart = first and (first.env, first.import_paths) != (setup.env, setup.import_paths)
            if reason := _nothing_to_repeat(verdict) or (is_apart and _OWN_PROCESS):
                left_out.append(f"{case.info.id} is left out: {reason}")
                continue
            first = setup
            function = "specrunner.authoring.worker.exporting:case_code"
            arguments = setup, case, verdict, full
            code = caller.run(WorkerCall(function, arguments, setup.import_paths, setup.env))
            codes.append(dataclasses.replace(code, about=(*code.about, about_hunt)))
    if not first:
        raise UsageError("\n".join(("No case can be exported.", *left_out)))
    remarks = left_out if full else [*left_out, *_needs_specrunner(codes)]
    return Export(script_text(codes, first.env, remarks, full=full), tuple(remarks))


def _as_a_bug_report(job: Job) -> Job:
    """The cases that can run. A known failure is just what a report is about, and a retry would hide one."""
    cases = [case for case in job.cases if case.skip is None and not case.problem]
    return Job(
        dataclasses.replace(job.setup, retries=0),
        tuple(dataclasses.replace(case, known_failure=None) for case in cases),
    )


def _what_to_repeat(setup: Setup, case: Case, verdict: Verdict) -> tuple[Setup, Case]:
    """A script does not search: it holds what a hunt found, or else the written inputs."""
    found = (
        verdict.finding.variant if isinstance(verdict.finding, FoundByHunt) else Variant(setup, case.check)
    )
    return found.setup, dataclasses.replace(case, check=found.check, hunt=None)


def _about_hunt(setup: Setup, case: Case, verdict: Verdict) -> str:
    if isinstance(verdict.finding, FoundByHunt):
        return f"A hunt found these inputs, and the written ones pass. {verdict.finding.conditions}"
    is_hunted = case.hunt and not why_not_hunted(setup, case) and verdict.status is Status.PASSED
    return "Only the written inputs are repeated here, and not the hunt." if is_hunted else ""


def _nothing_to_repeat(verdict: Verdict) -> str | None:
    if verdict.status is Status.SKIPPED:
        return f"it is skipped here. {verdict.headline}"
    # A script whose op ends the process with 0 would look as if it had passed.
    is_silent = isinstance(verdict.finding, Crash) and verdict.finding.exit_code == 0
    if verdict.status is Status.ERROR and (is_silent or verdict.kind not in ("Undecided", *ENDED_EARLY)):
        return f"it ends in an error. {verdict.headline}"
    return None


def _needs_specrunner(cases: Sequence[CaseCode]) -> Iterator[str]:
    if ids := [case.id for case in cases if case.calls_specrunner]:
        which = ids[0] if len(ids) == 1 else f"{len(ids)} of its cases"
        yield (
            f"The script needs specrunner {__version__}, since plain torch cannot repeat {which}. "
            "`specrunner export --full` writes one that carries a copy."
        )


def script_text(
    cases: Sequence[CaseCode], env: Mapping[str, str], remarks: Sequence[str] = (), *, full: bool = False
) -> str:
    """The cases' functions, what they use of the script library, and with `full` specrunner's source."""
    names = [f"case_{number}" for number in range(1, len(cases) + 1)]
    functions = list(map(_function, names, cases))
    table = "".join(f"        {case.id!r}: {name},\n" for name, case in zip(names, cases, strict=True))
    start = "    install(SOURCES)\n" * full
    main = f'if __name__ == "__main__":\n{start}    run_cases({{\n{table}    }})'
    helpers, imports = _definitions_used_by([*functions, main])
    folders = list(dict.fromkeys(folder for case in cases for folder in case.folders))
    own = [f"import {module}" for module in dict.fromkeys(each for case in cases for each in case.imports)]
    imports |= {"import sys"} if folders else set()
    opening = "Raises AssertionError if a case below fails, and exits with 0 if all pass."
    head = [
        _docstring(opening, *remarks).rstrip(),
        "from __future__ import annotations",
        f"import os\n\nos.environ.update({dict(env)!r})" if env else "",
        *_import_blocks(imports),
        f"sys.path[:0] = {folders!r}  # where the op was found" if folders else "",
        "\n".join(line for line in own if line not in imports),
    ]
    parts = ["\n\n".join(filter(None, head)), *functions, "# The rest is the same for any op.", *helpers]
    return "\n\n\n".join([*parts, *([_own_source()] if full else []), main]) + "\n"


def _docstring(*paragraphs: str) -> str:
    wrapped = (textwrap.fill(one_line(each), 100, break_long_words=False) for each in paragraphs if each)
    text = "\n\n".join(wrapped).replace("\\", "\\\\").replace('"""', '\\"\\"\\"')
    return f'"""{text}\n"""\n' if "\n" in text or text.endswith('"') else f'"""{text}"""\n'


def _import_blocks(imports: Iterable[str]) -> Iterator[str]:
    ordered = sorted(imports, key=lambda line: (line.startswith("from"), line))
    for wanted in (False, True):
        yield "\n".join(line for line in ordered if bool(re.search(r" (torch|numpy)\b", line)) is wanted)


def _function(name: str, case: CaseCode) -> str:
    body, starts_ranks = re.subn(r"(?<=on_ranks\()THIS_CASE", name, case.body)
    code = textwrap.indent(_docstring(case.id, *case.about) + body, "    ")
    return f"def {name}({'rank=None' * bool(starts_ranks)}):\n{code}"


def _own_source() -> str:
    entries = []
    for file in sorted(_PACKAGE.rglob("*.py")):
        if (name := file.relative_to(_PACKAGE)).parts[0] not in _NOT_NEEDED_TO_RUN:
            text = file.read_text(encoding="utf-8")
            literal = repr(text) if "'''" in text or not text.endswith("\n") else f"r'''{text}'''"
            entries.append(f"'specrunner/{name.as_posix()}': {literal},\n")
    return f"# The part of specrunner {__version__} that runs a case.\nSOURCES = {{\n{''.join(entries)}}}"


def _definitions_used_by(code: Sequence[str]) -> tuple[list[str], set[str]]:
    """The definitions of the script library that `code` needs, and the imports that all of them need."""
    definitions, imports = _library()
    needed: set[str] = set()
    unread = list(code)
    while unread:
        names = {node.id for node in ast.walk(ast.parse(unread.pop())) if isinstance(node, ast.Name)}
        unread += (definitions[name] for name in names - needed if name in definitions)
        needed |= names
    used = [source for name, source in definitions.items() if name in needed]
    return used, {statement for name, statement in imports.items() if name in needed}


@cache
def _library() -> tuple[dict[str, str], dict[str, str]]:
    """Definitions and imports, by the name that each binds. The file imports torch, so it is only read."""
    definitions, imports = {}, dict(_PREDEFINED)
    source = re.sub(r" +# (type: ignore|noqa).*", "", _LIBRARY.read_text(encoding="utf-8"))
    for node in ast.parse(source).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            definitions[node.name] = ast.get_source_segment(source, node) or ""
        elif isinstance(node, ast.Import | ast.ImportFrom):
            start = f"from {node.module} import" if isinstance(node, ast.ImportFrom) else "import"
            imports |= {each.asname or each.name: f"{start} {ast.unparse(each)}" for each in node.names}
    return definitions, imports
