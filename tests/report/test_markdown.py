from markdown_it import MarkdownIt

from specrunner.report.markdown import MarkdownSummary
from tests.report.samples import FAIL, changed_run, for_any_text, publish, result, run_of, run_saying


def summary(run, path):
    path.write_text("")
    publish(run, MarkdownSummary(path))
    return path.read_text(encoding="utf-8")


def outside_code(markdown):
    tokens = MarkdownIt().enable("table").parse(markdown)
    inline = (each for token in tokens for each in token.children or [token])
    return [(each.type, "" if each.type == "code_inline" else each.content) for each in inline]


def test_it_leads_with_what_is_new(tmp_path):
    text = summary(changed_run(), tmp_path / "summary")
    assert [line.lstrip("# ") for line in text.splitlines() if line.startswith("#")] == [
        "specrunner: Failed",
        "Changed since then",
        "Newly failing",
        "Still failing",
        "Fixed",
        "New",
        "Gone",
    ]
    assert f"- ` specs/ops.yaml::broken[cpu,float64]::gradcheck `: `` {FAIL.headline} ``" in text


def test_it_is_short_and_keeps_what_the_step_wrote_before(tmp_path):
    (path := tmp_path / "summary").write_text("earlier")
    publish(run_of(*(result(FAIL, test=str(n)) for n in range(500))), MarkdownSummary(path))
    assert path.read_text().startswith("earlier\n#")
    assert path.read_text().endswith("- and 490 more\n")


def test_a_file_that_cannot_be_written_is_only_a_warning(tmp_path, capsys):
    publish(run_of(), MarkdownSummary(tmp_path / "no" / "summary"))
    assert "Warning: cannot write" in capsys.readouterr().err


@for_any_text
def test_any_text_stays_inside_its_code_span(tmp_path, text):
    harmless = outside_code(summary(run_saying("harmless"), tmp_path / "summary"))
    for each in (text, f"``` @all [a](b) | *{text}* `"):
        assert outside_code(summary(run_saying(each), tmp_path / "summary")) == harmless
