import shutil
from dataclasses import replace

import pytest

from specrunner.report.html import HtmlReport
from tests.report.browser import open_tab
from tests.report.samples import FAIL, START, matrix, publish, result, run_of, run_saying, varied_run

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="no chromium is on PATH")]


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    with open_tab(CHROMIUM, tmp_path_factory.mktemp("profile")) as opened:
        yield opened


@pytest.fixture
def show(tab, tmp_path):
    def open_report(run):
        publish(run, HtmlReport(tmp_path / "report.html"))
        tab.open(tmp_path / "report.html")

    yield open_report
    assert tab.seen("Runtime.exceptionThrown") == tab.seen("Log.entryAdded") == []
    requests = [each["request"]["url"] for each in tab.seen("Network.requestWillBeSent")]
    assert requests == [(tmp_path / "report.html").as_uri()]


def selected(tab):
    return tab.texts("#detail h2")[0]


def choose(tab, menu, value):
    tab.value(f"byId('{menu}').value = '{value}'; byId('{menu}').dispatchEvent(new Event('input'))")


def test_it_opens_on_the_first_failure_beside_its_spec(tab, show):
    show(varied_run())
    assert tab.texts(".row .name")[:4] == ["swish", "hangs", "ddp", "unsteady"]
    assert tab.texts(".headline") == ["The gradient for x has the wrong sign."]
    assert tab.texts(".source span")[::3] == ["  - name: swish", "      x: {shape: [$batch, 4]}"]
    assert tab.texts("#detail details pre") == ["hello\n"]
    assert tab.texts(".command pre") == [
        "specrunner run 'specs/ops.yaml::swish[batch=2,cpu,float64]::gradcheck'"
    ]
    assert tab.texts("#detail .sweep td[data-outcome]") == ["ok", "FAIL"]


def test_the_heat_map_marks_the_wrong_cells(tab, show):
    show(varied_run())
    places = "[...document.querySelectorAll('.cell')].map(e => [e.x.baseVal.value, e.y.baseVal.value])"
    (x1, y1), (x2, y2), (x3, y3) = tab.value(places)
    assert x1 < x2 == x3
    assert y1 == y2 < y3


def test_the_plot_puts_larger_distances_higher(tab, show):
    show(varied_run())
    tab.click("#row-2")
    heights = tab.value("[...document.querySelectorAll('.distances circle')].map(e => -e.cy.baseVal.value)")
    assert heights[0] < heights[1] == heights[2] < heights[3] < heights[4] < heights[5]
    assert {"0", "no value"} <= set(tab.texts(".distances text"))


@pytest.mark.parametrize("distances", [[[0, 0]], [[None]], [[1.0], []], [[1e-300, 1e300] * 500] * 16])
def test_odd_distances_still_plot(tab, show, distances):
    show(run_of(result(replace(FAIL, data={"distances": distances, "gradient": {"error_map": None}}))))
    assert len(tab.texts(".distances figcaption > span")) == len(distances)
    assert "NaN" not in tab.value("document.querySelector('.distances').innerHTML")


def test_the_keyboard_alone_searches_filters_and_moves(tab, show):
    show(varied_run())
    tab.press("/", *"SPEED", "Enter")
    assert tab.texts(".row .name") == ["ddp", "fast"]
    tab.press("ArrowDown")
    assert selected(tab) == "passedfast"
    tab.press("/", "Tab", "Enter")
    assert tab.texts(".row .name") == ["ddp"]
    tab.press("/", *"nothing")
    assert tab.texts("#detail p") == ["No case matches the search and filters."]


def test_menus_filter_and_order(tab, show):
    show(run_of(*varied_run().results, result(test="slow", duration=9.0)))
    choose(tab, "order", "time")
    assert selected(tab) == "passedslow"
    choose(tab, "device", "cuda")
    assert tab.texts(".row .name") == ["on a GPU"]


def test_the_timeline_has_a_track_a_device_and_a_lane_for_overlapping_work(tab, show):
    def ran(test, device, start):
        return result(test=test, device=device, started=START + start, duration=1.0)

    show(
        run_of(
            ran("early", "cuda:0", 0),
            ran("late", "cuda:0", 1),
            ran("a", "cuda:1", 0),
            ran("b", "cuda:1", 0.5),
        )
    )
    assert tab.texts("#tracks strong") == ["cuda:0", "cuda:1"]
    assert tab.value("[...document.querySelectorAll('#tracks svg')].map(e => e.viewBox.baseVal.height)") == [
        1,
        2,
    ]
    tab.click("#tracks svg", across=0.9)
    assert selected(tab) == "passedlate"


def test_the_theme_follows_the_system_and_the_button(tab, show):
    def is_dark():
        return tab.value("getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0] < 128")

    show(run_of())
    for scheme in ("dark", "light"):
        tab.prefer(scheme)
        assert is_dark() == (scheme == "dark")
    tab.click("#theme")
    assert is_dark()


def test_ten_thousand_cases_make_few_elements_and_all_can_be_reached(tab, show):
    show(run_of(*matrix(lambda a, b: a == b, a=range(100), b=range(100))))
    tab.press("/", "Enter", "End")
    assert "a=99,b=98," in tab.texts(".row[aria-selected=true]")[0]
    assert tab.value("document.querySelectorAll('*').length") < 1500
    tab.press("/", *"a=57,b=3,")
    assert tab.texts("#shown") == ["1 of 10,000 shown"]


def test_markup_in_any_field_stays_text(tab, show):
    text = '</script><b class="planted">`<i class="planted">`<!--'
    show(run_saying(text))
    tab.press("/", "Enter")
    for _ in range(5):
        assert tab.texts(".planted") == []
        tab.press("ArrowDown")
    tab.press("Home")
    assert selected(tab) == f"failed{text}"


def test_failures_can_be_read_where_scripts_are_forbidden(tab, show):
    tab.send("Emulation.setScriptExecutionDisabled", value=True)
    show(varied_run())
    tab.send("Emulation.setScriptExecutionDisabled", value=False)
    visible = tab.value("document.body.innerText")
    assert "Timed out after 5 s." in visible
    assert "Fails only when batch = 2." in visible
    assert "Failures first" not in visible
