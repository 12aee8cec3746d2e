"""JUnit XML, for CI servers."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

from specrunner.core.diagnostics import InvalidFile
from specrunner.core.results import Event, Result, Run, RunFinished, Status
from specrunner.report.diagnostics import format_diagnostic
from specrunner.report.files import replacing
from specrunner.report.outcomes import failure_body, group_by, interruption, remarks
from specrunner.report.text import cut_to_bytes, one_line, plain_output, printable

OUTPUT_LIMIT = 64_000
"""Bytes for a case's two streams together."""

_RUN_ITSELF = "specrunner"
_TAGS = {Status.FAILED: "failure", Status.ERROR: "error", Status.SKIPPED: "skipped"}


class JUnitReport:
    """A subscriber that writes JUnit XML to `path`.

    `strict` leaves out each test case's `file` and `line`, which Jenkins's schema refuses.
    """

    def __init__(self, path: Path, strict: bool = False) -> None:
        self._path = path
        self._strict = strict

    def __call__(self, event: Event) -> None:
        """Writes the file when the run has finished."""
        if not isinstance(event, RunFinished):
            return
        root = _document(event.run)
        if self._strict:
            for case in root.iter("testcase"):
                case.attrib.pop("file", None)
                case.attrib.pop("line", None)
        indent(root)
        with replacing(self._path) as file:
            file.write('<?xml version="1.0" encoding="utf-8"?>\n')
            ElementTree(root).write(file, encoding="unicode")
            file.write("\n")


def _document(run: Run) -> Element:
    suites = list(_suites(run))
    root = Element("testsuites", name=_RUN_ITSELF)
    for count in ("tests", "failures", "errors"):
        root.set(count, str(sum(int(suite.attrib[count]) for suite in suites)))
    root.set("time", f"{run.duration:.3f}")
    root.extend(suites)
    return root


def _suites(run: Run) -> Iterator[Element]:
    for path, results in group_by(run.results, lambda result: result.case.path).items():
        where = _where(path)
        cases = [_case(result, where, run.seed) for result in results]
        yield _suite(run, path, cases, results)
    for invalid in run.invalid:
        yield _suite(run, invalid.path, [_invalid_file(invalid)], [])
    # Unfinished cases are only skips, so without these errors a run that was cut short would look green.
    stops = [
        ("Fatal", "the run could go on", run.fatal),
        ("Interrupted", "the run finished", interruption(run)),
    ]
    errors = [_error({"classname": _RUN_ITSELF}, name, kind, text) for kind, name, text in stops if text]
    if errors:
        yield _suite(run, None, errors, [])


def _suite(run: Run, path: str | None, cases: list[Element], results: list[Result]) -> Element:
    endings = [child.tag for case in cases for child in case]
    started = min((result.started for result in results if result.started), default=run.started)
    host = next((result.host for result in results if result.host), run.host)
    suite = Element(
        "testsuite",
        name=one_line(path or _RUN_ITSELF),
        tests=str(len(cases)),
        failures=str(endings.count("failure")),
        errors=str(endings.count("error")),
        skipped=str(endings.count("skipped")),
        time=f"{sum(result.duration for result in results):.3f}",
        timestamp=datetime.fromtimestamp(started, UTC).strftime("%Y-%m-%dT%H:%M:%S"),
        hostname=one_line(host) or "localhost",
    )
    if path:
        suite.set("file", one_line(path))
    properties = SubElement(suite, "properties")
    for name, value in {**run.properties, "seed": str(run.seed)}.items():
        SubElement(properties, "property", name=one_line(name), value=one_line(value))
    suite.extend(cases)
    return suite


def _where(path: str) -> dict[str, str]:
    file = PurePosixPath(path)
    folders = [part for part in file.parent.parts if part.strip("/.")]
    return {"classname": one_line(".".join([*folders, file.stem])), "file": one_line(path)}


def _case(result: Result, where: dict[str, str], seed: int) -> Element:
    case, verdict = result.case, result.verdict
    element = Element(
        "testcase", where, line=str(case.line), name=one_line(case.name), time=f"{result.duration:.3f}"
    )
    said = "" if verdict.status.is_bad else "\n".join(filter(None, [verdict.headline, *remarks(result)]))
    stdout = result.stdout
    if verdict.status is not Status.PASSED:
        body = failure_body(result, seed) if verdict.status.is_bad else said
        _ending(element, _TAGS[verdict.status], verdict.kind, verdict.headline).text = printable(body)
    elif said:
        # The schema has no other place for the figures and notes of a pass.
        stdout = f"{said}\n{stdout}"
    for attempt in result.earlier_attempts if result.flaky else ():
        flake = _ending(element, "flakyFailure", attempt.kind, attempt.headline)
        SubElement(flake, "stackTrace").text = printable("\n".join([attempt.headline, *attempt.details]))
    if stdout or result.stderr:
        _add_output(element, plain_output(stdout), plain_output(result.stderr))
    return element


def _ending(case: Element, tag: str, kind: str, message: str) -> Element:
    default_kind = "Failure" if tag == "flakyFailure" else tag.capitalize()
    return SubElement(case, tag, type=one_line(kind) or default_kind, message=one_line(message))


def _add_output(case: Element, stdout: str, stderr: str) -> None:
    for tag, text, other in (("system-out", stdout, stderr), ("system-err", stderr, stdout)):
        if text:
            share = max(OUTPUT_LIMIT // 2, OUTPUT_LIMIT - len(other.encode()))
            SubElement(case, tag).text = cut_to_bytes(text, share)


def _invalid_file(invalid: InvalidFile) -> Element:
    problems = [format_diagnostic(diagnostic) for diagnostic in invalid.diagnostics]
    line = invalid.diagnostics[0].line if problems else 1
    body = "\n\n".join(problems) or f"{invalid.path} is not a valid spec."
    where = {**_where(invalid.path), "line": str(line)}
    return _error(where, f"{invalid.path} is a valid spec", "InvalidSpec", body)


def _error(where: dict[str, str], name: str, kind: str, body: str) -> Element:
    case = Element("testcase", where, name=one_line(name), time="0.000")
    _ending(case, "error", kind, body.partition("\n")[0]).text = printable(body)
    return case
