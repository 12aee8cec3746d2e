"""The docs are true: their specs run, and their links and flags exist."""

import re

import pytest
import typer

from specrunner.cli import app
from tests.support import ROOT, run_specs, write

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def files_of(page):
    """A page's specs, and each Python block that starts with a file's name."""
    files = {}
    for number, (language, text) in enumerate(BLOCK.findall(page.read_text())):
        if language == "yaml" and re.search(r"^tests:", text, re.MULTILINE):
            fails = re.match(r"#.*\bfails\b", text)
            files[f"specs/{page.stem}/{number}{'-fails' if fails else ''}.yaml"] = text
        elif language == "python" and (name := re.match(r"# (?:specs/)?(\S+\.py)\n", text)):
            files[f"specs/{page.stem}/{name[1]}"] = text
    return files


FILES = {name: text for page in PAGES for name, text in files_of(page).items()}


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    return run_specs(write(tmp_path_factory.mktemp("docs"), FILES), "--update-snapshots")


@pytest.mark.slow
@pytest.mark.parametrize("spec", [name for name in FILES if name.endswith(".yaml")])
def test_a_spec_ends_as_its_page_says(outcome, spec):
    verdicts = [result.verdict for result in outcome.run.results if result.case.path == spec]
    invalid = [file for file in outcome.run.invalid if file.path == spec]
    problems = [*invalid, *(verdict for verdict in verdicts if verdict.status.is_bad)]
    assert verdicts or invalid
    assert bool(problems) == spec.endswith("-fails.yaml"), problems


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", BLOCK.sub("", page.read_text())
    ):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-").lower() for each in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_have_the_flags_shown(page):
    commands = typer.main.get_command(app).commands
    for name, rest in re.findall(r"(?:^|`|\$ |: )specrunner ([a-z]+)\b([^`\n#|]*)", page.read_text(), re.M):
        if flags := set(re.findall(r"(?<= )--?[a-z][\w-]*", rest.partition(" -- ")[0])) - {"--help"}:
            assert flags <= {flag for parameter in commands[name].params for flag in parameter.opts}
