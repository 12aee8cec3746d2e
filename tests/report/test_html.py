"""The page as a file. `test_html_in_browser.py` uses it as a reader would."""

import json
from dataclasses import replace
from html.parser import HTMLParser

import pytest

from specrunner.report.html import HtmlReport
from tests.report.samples import FAIL, SKIP, error_map, for_any_text, publish, result, run_of, run_saying


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.structure = []
        self.texts = []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.structure.append((tag, *(name for name, _ in attributes)))

    def handle_data(self, data):
        self.texts.append(data)

    @property
    def data(self):
        return json.loads(next(text for text in self.texts if text.startswith('{"cases"')))


@pytest.fixture
def page(tmp_path):
    def write(run):
        publish(run, HtmlReport(tmp_path / "report.html"))
        return Page(tmp_path / "report.html")

    return write


@pytest.fixture(scope="module")
def harmless_structure(tmp_path_factory):
    path = tmp_path_factory.mktemp("html") / "report.html"
    publish(run_saying("harmless"), HtmlReport(path))
    return Page(path).structure


@for_any_text
def test_no_text_changes_the_pages_elements(page, harmless_structure, text):
    written = page(run_saying(text))
    assert written.structure == harmless_structure
    if text.isprintable():
        assert written.data["cases"][0]["headline"] == text


def test_the_page_refers_to_no_other_file(harmless_structure):
    assert not {"src", "href"} & {name for element in harmless_structure for name in element}


@pytest.mark.parametrize(
    ("run", "heading"),
    [
        (run_of(result()), "Passed"),
        (run_of(result(FAIL)), "Failed"),
        (run_of(result(), signal=2), "Interrupted"),
        (run_of(result(), fatal="No worker starts."), "Failed"),
        (run_of(result(SKIP), allow_empty=True), "Nothing ran"),
    ],
)
def test_only_a_green_run_is_headed_passed(page, run, heading):
    assert heading in page(run).texts


def test_only_the_first_case_of_a_cause_keeps_long_output(page):
    chatty = [result(FAIL, row={"n": n}, stdout="x" * 60_000) for n in range(2)]
    first, second = (len(case["stdout"]) for case in page(run_of(*chatty)).data["cases"])
    assert first == 60_000
    assert second <= 2_000


def test_a_merged_run_does_not_pass_the_slowest_shard_off_as_its_time(page):
    assert (
        "1 case in 2 shards (3.5 s together, 2.5 s the slowest)"
        in page(run_of(result(), shard_durations=(1, 2.5))).texts
    )


def test_each_cause_keeps_its_pictures_when_there_is_no_room_for_all(page, monkeypatch):
    mapped = replace(FAIL, data={"error_maps": [error_map()]})
    monkeypatch.setattr("specrunner.report.page_data._ALL_PICTURES", 2 * len(json.dumps(mapped.data)))
    cases = page(
        run_of(result(mapped, row={"n": 1}), result(mapped, row={"n": 2}), result(mapped, test="b"))
    ).data["cases"]
    assert ["error_maps" in case for case in cases] == [True, False, True]
    assert cases[1]["picturesLeftOut"]
