"""JUnit XML, for CI servers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from html import escape
from pathlib import Path, PurePosixPath
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent, tostring

from specrunner.core.diagnostics import InvalidFile
from specrunner.core.results import Event, Result, Run, RunFinished, Status
from specrunner.report.diagnostics import format_diagnostic
from specrunner.report.files import replacing
from specrunner.report.outcomes import failure_body, flaky_in_words, group_by, interruption, remarks
from specrunner.report.text import cut_to_bytes, one_line, plain_output, printable

OUTPUT_LIMIT = 64_000
"""Bytes for a case's two streams together."""
FILE_LIMIT = 29_000_000
"""Bytes. GitLab refuses a file of 30 MB."""

_RUN_ITSELF = "specrunner"
_STREAMS = ("system-out", "system-err")
_SHORTEST_EXCERPT = 100


class JUnitReport:
    """A subscriber that writes JUnit XML to `path`.

    `strict` leaves out each test case's `file`, `line` and properties, which Jenkins's schema refuses.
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
                case[:] = [child for child in case if child.tag != "properties"]
        indent(root)
        _cut_to_size(root)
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
        cases = [_case(run, result, where) for result in results]
        yield _suite(run, path, cases, results)
    for invalid in run.invalid:
        yield _suite(run, invalid.path, [_invalid_file(invalid)], [])
    # Unfinished cases are only skips, so without these errors a run that was cut short would look green.
    stops = [
        ("Fatal", "the run could go on", run.fatal),
        ("Interrupted", "the run finished", interruption(run)),
    ]
    errors = [_error({"classname": _RUN_ITSELF}, name, kind, text) for kind, name, text in stops if text]
    if errors or (run.baseline and run.baseline.gone):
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
    properties = [*run.properties.items(), ("seed", str(run.seed))]
    if baseline := run.baseline:
        properties.append(("baseline", baseline.name))
        properties += (
            (f"baseline.changed.{name}", " to ".join(both)) for name, both in baseline.changed.items()
        )
        properties += (("baseline.gone", case_id) for case_id in baseline.gone if path is None)
    _add_properties(suite, properties)
    suite.extend(cases)
    return suite


def _add_properties(parent: Element, properties: Iterable[tuple[str, str]]) -> None:
    element = SubElement(parent, "properties")
    for name, value in properties:
        SubElement(element, "property", name=one_line(name), value=one_line(value))


def _where(path: str) -> dict[str, str]:
    file = PurePosixPath(path)
    folders = [part for part in file.parent.parts if part.strip("/.")]
    return {"classname": one_line(".".join([*folders, file.stem])), "file": one_line(path)}


def _case(run: Run, result: Result, where: dict[str, str]) -> Element:
    case, verdict = result.case, result.verdict
    element = Element(
        "testcase", where, line=str(case.line), name=one_line(case.name), time=f"{result.duration:.3f}"
    )
    if result.change:
        _add_properties(element, [("baseline", result.change)])
    said = "" if run.is_bad(result) else "\n".join(filter(None, [verdict.headline, *remarks(result)]))
    stdout = result.stdout
    if run.is_bad(result):
        _ending(element, *_bad_ending(run, result)).text = failure_body(result, run.seed)
    elif verdict.status is Status.SKIPPED:
        _ending(element, "skipped", verdict.kind, verdict.headline).text = printable(said)
    elif said:
        # The schema has no other place for the figures and notes of a pass.
        stdout = f"{said}\n{stdout}"
    for attempt in result.earlier_attempts if result.flaky else ():
        flake = _ending(element, "flakyFailure", attempt.kind, attempt.headline)
        SubElement(flake, "stackTrace").text = printable("\n".join([attempt.headline, *attempt.details]))
    if stdout or result.stderr:
        _add_output(element, plain_output(stdout), plain_output(result.stderr))
    return element


def _bad_ending(run: Run, result: Result) -> tuple[str, str, str]:
    """The tag, type and message. A server counts failures itself, so they must agree with the exit code."""
    verdict = result.verdict
    message = f"Flaky: it {flaky_in_words(result)}" if result.flaky else verdict.headline
    if run.is_excused(result):
        return "skipped", "StillFailing", f"Still failing: {message}"
    if result.flaky:
        return "failure", "Flaky", message
    return "error" if verdict.status is Status.ERROR else "failure", verdict.kind, message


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


def _cut_to_size(root: Element) -> None:
    """Shortens text until the file fits, the least useful first. Cases and their messages all stay."""
    other_output: list[Element] = []
    bad_output: list[Element] = []
    details: list[Element] = []
    for case in root.iter("testcase"):
        is_bad = any(child.tag in ("failure", "error") for child in case)
        for element in case.iter():
            if element.tag in _STREAMS:
                (bad_output if is_bad else other_output).append(element)
            elif element.text and not len(element):
                details.append(element)
    excess = len(tostring(root, encoding="unicode").encode()) - FILE_LIMIT
    for elements in (other_output, bad_output, details):
        limit = OUTPUT_LIMIT
        while excess > 0 and limit:
            limit = limit * 3 // 4 if limit > _SHORTEST_EXCERPT * 4 // 3 else 0
            for element in elements:
                text = element.text or ""
                element.text = cut_to_bytes(text, limit) if limit else ""
                if element.text is not text:
                    excess -= _bytes_in_xml(text) - _bytes_in_xml(element.text)


def _bytes_in_xml(text: str) -> int:
    return len(escape(text, quote=False).encode())
