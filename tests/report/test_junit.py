from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest

from specrunner.core.results import NOT_RUN, Status, Verdict
from specrunner.report.junit import JUnitReport
from tests.report.samples import (
    FAIL,
    INVALID,
    PASS,
    for_any_text,
    publish,
    result,
    run_of,
    run_saying,
    varied_run,
)

XSD = Path(__file__).parents[3] / "shared/junit/junit-10.xsd"


@pytest.fixture
def junit(tmp_path):
    def write(run, **options):
        publish(run, JUnitReport(tmp_path / "junit.xml", **options))
        return ElementTree.parse(tmp_path / "junit.xml").getroot()

    return write


@pytest.fixture(scope="module")
def schema():
    if not XSD.exists():
        pytest.skip("Jenkins's junit-10.xsd is not in ../shared/junit")
    import xmlschema

    return xmlschema.XMLSchema(XSD)


def test_suites_count_their_cases(junit):
    root = junit(varied_run(seed=4))
    assert root.attrib == {
        "name": "specrunner",
        "tests": "8",
        "failures": "2",
        "errors": "1",
        "time": "2.500",
    }
    assert root[0].attrib == {
        "name": "specs/ops.yaml",
        "file": "specs/ops.yaml",
        "tests": "6",
        "failures": "1",
        "errors": "1",
        "skipped": "2",
        "time": "1.250",
        "timestamp": "2026-01-01T00:00:01",
        "hostname": "ci-7",
    }
    properties = {each.get("name"): each.get("value") for each in root[0][0]}
    assert properties == {"specrunner": "0.1.0", "torch": "2.13.0", "devices": "cpu", "seed": "4"}
    assert [[child.tag for child in case] for case in root[0].iter("testcase")] == [
        [],
        ["failure", "system-out"],
        ["error", "system-err"],
        ["skipped"],
        ["skipped"],
        ["flakyFailure", "system-out"],
    ]


def test_a_failure_can_be_acted_on_from_its_body_alone(junit):
    case = junit(run_of(result(FAIL))).find(".//testcase")
    assert case.attrib == {
        "classname": "specs.ops",
        "name": "swish[cpu,float64]::gradcheck",
        "time": "0.250",
        "file": "specs/ops.yaml",
        "line": "2",
    }
    assert case[0].attrib == {"type": "Gradient", "message": FAIL.headline}
    assert case[0].text.split("\n") == [
        FAIL.headline,
        "specs/ops.yaml:2",
        "Worst entry: x[1].",
        "Rerun: specrunner run 'specs/ops.yaml::swish[cpu,float64]::gradcheck'",
    ]


def test_the_figures_and_notes_of_a_pass_are_kept(junit):
    assert (
        junit(varied_run())[1].findtext("*/system-out") == "median time (ms): 1.25\nNote: emulated on a CPU\n"
    )


@pytest.mark.parametrize("path", ["/a/b.yml", "../a/b.yaml"])
def test_a_classname_has_no_empty_parts(junit, path):
    assert junit(run_of(result(path=path))).find(".//testcase").get("classname") == "a.b"


@pytest.mark.parametrize(
    ("trouble", "kind", "says"),
    [
        ({"invalid": (INVALID,)}, "InvalidSpec", "specs/bad.yaml:9:5: `inpts` is not a key of a test."),
        ({"fatal": "No worker starts.\nImportError"}, "Fatal", "No worker starts."),
        ({"signal": 2}, "Interrupted", "The run was interrupted by Ctrl-C, with 1 of 2 cases unfinished."),
    ],
)
def test_a_run_in_trouble_is_never_green(junit, trouble, kind, says):
    root = junit(run_of(result(), result(Verdict(Status.SKIPPED, "Not run.", kind=NOT_RUN)), **trouble))
    assert root.get("errors") == "1"
    assert root.find(".//error").attrib == {"type": kind, "message": says}
    assert root.find(".//skipped").get("type") == NOT_RUN


@pytest.mark.parametrize("stderr", ["", "short", "\0" * 100_000], ids=["none", "short", "long"])
def test_output_is_cut_to_64_kb_a_case(junit, stderr):
    case = junit(run_of(result(stdout="first" + "é" * 100_000 + "last", stderr=stderr))).find(".//testcase")
    assert 63_000 < sum(len(child.text.encode()) for child in case) <= 64_000
    assert case[0].text.startswith("first")
    assert case[0].text.endswith("last")


def test_only_the_strict_form_suits_jenkins(junit, schema):
    run = varied_run(invalid=(INVALID,), fatal="Stopped.", signal=15)
    schema.validate(junit(replace(run, duration=12345.6789), strict=True))
    schema.validate(junit(run_of(), strict=True))
    assert not schema.is_valid(junit(run))


@for_any_text
def test_any_text_leaves_the_file_well_formed(junit, text):
    cases = list(junit(run_saying(text)).iter("testcase"))
    assert len({case.get("name") for case in cases}) == 7
    if text.isprintable():
        assert cases[0].find("failure").get("message") == text


@for_any_text
def test_any_text_leaves_the_strict_file_valid(junit, schema, text):
    schema.validate(junit(run_saying(text), strict=True))


def test_a_large_file_loses_the_output_of_passes_first_and_no_result(junit, tmp_path):
    # Each `&` takes five bytes in XML.
    chatty = [result(FAIL if n < 10 else PASS, row={"n": n}, stdout="&" * 60_000) for n in range(120)]
    cases = list(junit(run_of(*chatty)).iter("testcase"))
    assert 20e6 < (tmp_path / "junit.xml").stat().st_size < 30e6
    assert [case.find("failure") is not None for case in cases] == [n < 10 for n in range(120)]
    assert len(cases[0].findtext("system-out")) == 60_000 > len(cases[-1].findtext("system-out"))


def test_details_are_cut_only_when_no_output_is_left_to_cut(junit, tmp_path, monkeypatch):
    monkeypatch.setattr("specrunner.report.junit.FILE_LIMIT", 100_000)
    wordy = replace(FAIL, details=("x" * 5000,))
    root = junit(run_of(*[result(wordy, stdout="y" * 5000)] * 50))
    assert (tmp_path / "junit.xml").stat().st_size < 100_100
    assert [each.get("message") for each in root.iter("failure")] == [FAIL.headline] * 50
    assert all("Rerun:" in each.text for each in root.iter("failure"))
    assert not root.findtext(".//system-out")
