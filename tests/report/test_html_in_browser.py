import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from specrunner.core.results import Status
from specrunner.report.html import HtmlReport
from tests.report.browser import open_tab
from tests.report.samples import (
    FAIL,
    INVALID,
    START,
    changed_run,
    error_map,
    matrix,
    publish,
    result,
    run_of,
    run_saying,
    table,
    varied_run,
)

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="no chromium is on PATH")]


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    with open_tab(CHROMIUM, tmp_path_factory.mktemp("profile")) as opened:
        yield opened


@pytest.fixture
def show(tab, tmp_path):
    def open_report(run, fragment=""):
        publish(run, HtmlReport(tmp_path / "report.html"))
        tab.open(tmp_path / "report.html", fragment)

    yield open_report
    assert tab.seen("Runtime.exceptionThrown") == tab.seen("Log.entryAdded") == []
    requests = [each["request"]["url"] for each in tab.seen("Network.requestWillBeSent")]
    assert [each for each in requests if not each.startswith("data:")] == [
        (tmp_path / "report.html").as_uri()
    ]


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


def test_the_map_of_an_earlier_release_is_still_drawn(tab, show):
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


def failing_with(**data):
    return run_of(result(replace(FAIL, data=data)))


def centres(tab, selector):
    boxes = tab.value(
        f"[...document.querySelectorAll('{selector}')].map(e => e.getBoundingClientRect().toJSON())"
    )
    return [(round(box["x"] + box["width"] / 2), round(box["y"] + box["height"] / 2)) for box in boxes]


def copied(tab, button):
    tab.value("navigator.clipboard.writeText = async (text) => { window.copied = text }")
    tab.click(button)
    return tab.value("window.copied")


def test_a_map_marks_wrong_cells_under_their_indices_and_rings_the_worst(tab, show):
    show(failing_with(error_maps=[error_map()]))
    slight, worst = centres(tab, ".cell")
    assert slight[0] == worst[0] == centres(tab, ".column-label")[2][0]
    assert abs(centres(tab, ".row-label")[1][1] - worst[1]) <= 2
    assert centres(tab, ".worst") == [worst]
    assert tab.value("Number(getComputedStyle(document.querySelector('.cell')).opacity)") > 0.4


def test_each_map_tells_both_values_under_the_pointer_or_the_keys(tab, show):
    show(failing_with(gradient={"error_maps": [error_map("x"), error_map("y")]}))
    assert tab.texts(".readout")[1] == "Worst y[1, 2] is 1.2 by the op, and 9 by the reference."
    tab.hover(".cell")
    assert tab.texts(".readout")[0].startswith("Wrong x[0, 2] is 0.2")
    tab.click(".cell")
    tab.press("ArrowLeft", "ArrowDown", "ArrowDown")
    assert tab.texts(".readout")[0].startswith("Right x[1, 1] is 1.1")


def test_the_plot_has_the_failed_quantity_its_bound_and_the_first_bad_step(tab, show):
    ranks = {"0": [None, 1e-9, 1e-9], "1": [1e-9, 1e-9, 1e-2]}
    show(
        failing_with(
            distances=[[0, 0, 0]],
            divergence={"quantity": "loss", "step": 3, "bounds": [1e-6] * 3, "ranks": ranks},
        )
    )
    *good, bad = centres(tab, ".distances circle")
    [(_, bound)], [(step, _)] = centres(tab, "path.bound"), centres(tab, "line.bad-step")
    assert len(good) == 4
    assert bad[1] < bound < min(y for _, y in good)
    assert bad[0] == step
    assert tab.texts(".distances h4")[0].endswith("loss")


def test_the_first_layer_that_differs_is_shown_among_its_neighbours(tab, show):
    layers = [{"name": f"l{n}", "error": 0.1 * (n >= 30), "differs": n >= 30} for n in range(60)]
    show(failing_with(layers={"direction": "forward", "first": "l30", "layers": layers, "unpaired": 2}))
    visible = "[...document.querySelectorAll('.layers th')].filter(e => e.offsetHeight).length"
    assert (tab.texts(".layers .first th"), tab.value(visible)) == (["l30"], 11)
    tab.click(".layers + button")
    assert tab.value(visible) == 60


def test_a_hunts_test_is_shown_once_and_can_be_copied(tab, show):
    test = "- name: shrunk\n  op: f"
    show(run_of(result(replace(FAIL, details=(f"Paste it:\n{test}",), data={"hunt": {"test": test}}))))
    assert tab.texts("#detail")[0].count("name: shrunk") == 1
    assert copied(tab, ".shrunk button") == test


def test_an_image_is_shown_and_a_plugins_own_data_does_no_harm(tab, show):
    dot = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="
    show(
        failing_with(
            image={"name": "x", "data_uri": f"data:image/png;base64,{dot}"}, layers=3, error_maps=[1], hunt=1
        )
    )
    assert (
        tab.value("{ const e = document.querySelector('img'); e.decode().then(() => e.naturalWidth) }") == 1
    )


def test_a_tables_bad_rows_have_both_numbers_and_lead_to_their_cases(tab, show):
    show(run_of(*table(lambda age, dose: age in (21, 32))))
    assert tab.texts("#detail .bad-rows td") == ["8", "7", "25", "24"]
    tab.click("#detail .bad-rows tr:last-child a")
    assert "age=32" in tab.texts("#detail header p")[0]


def test_a_link_opens_its_case_and_filters(tab, show):
    run = run_of(*varied_run().results, result(test="a&b #1 + 100%"))
    show(run)
    tab.press("/", *"100%", "Enter")
    link = copied(tab, "#detail header button")
    for address, search in ((tab.value("location.href"), "100%"), (link, "")):
        tab.open(Path(__file__).with_name("results-v1.json"))
        show(run, "#" + address.partition("#")[2])
        assert (selected(tab), tab.value("search.value")) == ("passeda&b #1 + 100%", search)


def test_a_link_to_a_case_that_is_not_there_says_so(tab, show):
    show(varied_run(), "#case=nothing&order=odd&file=odd")
    assert tab.texts("#detail p") == ["This report has no case nothing."]
    assert tab.texts("#shown") == ["8 of 8 shown"]


def test_back_and_forward_restore_the_menus_the_list_and_the_case(tab, show):
    def state():
        return tab.value("[search.value, byId('device').value]"), tab.texts("#shown"), selected(tab)

    show(varied_run())
    states = [state()]
    for action in (
        lambda: tab.click("#row-2"),
        lambda: choose(tab, "device", "cuda"),
        lambda: tab.press("/", *"gpu"),
    ):
        action()
        states.append(state())
    for earlier in reversed(states[:-1]):
        tab.go(-1)
        assert state() == earlier
    tab.go(2)
    assert state() == states[2] != states[1] != states[0]


def test_the_search_finds_details_and_ops(tab, show):
    show(varied_run(sources={"specs/ops.yaml": "tests:\n  - {name: swish, op: my.kernel}"}))
    tab.press("/", *"worst entry")
    assert tab.texts("#shown") == ["1 of 8 shown"]
    tab.press("/", "Enter", "/", *"my.kernel")
    assert tab.texts("#shown") == ["6 of 8 shown"]


def test_cases_of_one_cause_share_a_row_that_unfolds(tab, show):
    missing = replace(FAIL, status=Status.ERROR, headline="No module named kornia.")
    show(run_of(*matrix(lambda n: True, n=range(500)), *(result(missing, test=name) for name in "abc")))
    assert (tab.texts(".row .name"), tab.texts(".row .count")) == (
        ["swish", "3 tests"],
        ["500 cases ▸", "3 cases ▸"],
    )
    tab.click("#row-1")
    tab.press("End")
    assert selected(tab) == "errorc"
    tab.press("ArrowLeft")
    assert len(tab.texts(".row")) == 2


def test_long_names_keep_the_words_in_which_they_differ(tab, show):
    start = "the fused kernel agrees with the reference implementation when the padding is"
    rows = [{"a_long_name_for_a_size": 128, "another_long_name": 4, "mode": mode} for mode in ("up", "down")]
    show(run_of(*(result(test=f"{start} {end}", row=row) for end in ("left", "right") for row in rows)))
    assert [each.split()[-1] for each in tab.texts(".row .name")] == ["left", "left", "right", "right"]
    assert tab.value(
        "[...document.querySelectorAll('.row .name')].every(e => e.scrollWidth <= e.clientWidth)"
    )
    assert tab.texts(".row .variant")[1] == "gradcheck · …another_long_name=4,mode=down,cpu,float64"


def test_a_long_test_says_what_is_folded_and_shows_its_defaults(tab, show):
    source = "defaults: {eval: true}\ntests:\n  - name: swish\n" + "    # more\n" * 99
    long = result(FAIL, test="x" * 3000)
    show(
        run_of(
            replace(long, case=replace(long.case, line=3, last_line=102)), sources={"specs/ops.yaml": source}
        )
    )
    assert tab.texts(".source + button") == ["Show the other 60 lines"]
    assert tab.texts(".defaults span") == ["defaults: {eval: true}"]
    assert tab.value("{ const e = byId('detail'); e.scrollWidth <= e.clientWidth }")
    assert copied(tab, ".command button").endswith("::gradcheck'")


@pytest.mark.parametrize("trouble", [{"invalid": (INVALID,)}, {"signal": 2}, {"fatal": "No worker starts."}])
def test_the_bar_of_a_run_in_trouble_is_not_all_green(tab, show, trouble):
    show(run_of(*[result()] * 100, **trouble))
    assert tab.value("document.querySelector('.shares [data-outcome=invalid]').offsetWidth") > 40


def test_what_is_newly_failing_comes_first_and_changes_can_be_chosen(tab, show):
    show(changed_run())
    assert tab.texts(".row .change") == ["newly failing", "still failing", "fixed", "new"]
    assert "::removed[" in tab.texts("#baseline pre")[0]
    choose(tab, "change", "fixed")
    assert tab.texts(".row .name") == ["mended"]
