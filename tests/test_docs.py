"""The docs are true: their specs run, and their links and flags exist."""

import re
import textwrap

import pytest
import torch
import typer
from PIL import Image

from specrunner.cli import app
from tests.support import ROOT, cli, run_specs, write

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
    folder = write(tmp_path_factory.mktemp("docs"), FILES)
    save_cats(folder / "specs/recipes")
    return run_specs(folder)


def save_cats(folder):
    """The files that the recipe for a saved model names: a picture, and a model that calls it a cat."""
    (folder / "cats").mkdir()
    Image.linear_gradient("L").rotate(90).save(folder / "cats/ginger.jpg")
    scores = torch.nn.Linear(3, 1000)
    scores.bias.data[281] = 100
    model = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), scores)
    torch.export.save(torch.export.export(model, (torch.rand(1, 3, 224, 224),)), folder / "classifier.pt2")


@pytest.mark.slow
@pytest.mark.parametrize("spec", [name for name in FILES if name.endswith(".yaml")])
def test_a_spec_ends_as_its_page_says(outcome, spec):
    verdicts = [result.verdict for result in outcome.run.results if result.case.path == spec]
    invalid = [file for file in outcome.run.invalid if file.path == spec]
    problems = [*invalid, *(verdict for verdict in verdicts if verdict.status.is_bad)]
    assert verdicts or invalid
    assert bool(problems) == spec.endswith("-fails.yaml"), problems


@pytest.mark.slow
def test_the_readmes_hunt_prints_what_it_shows_and_its_shrunk_test_fails(tmp_path):
    (_, spec), (_, session) = BLOCK.findall(PAGES[0].read_text())[:2]
    command, shown = session.split("\n", 1)
    arguments = command.split()[2:]
    printed = cli(write(tmp_path, {arguments[-1]: spec}), *arguments).stdout
    assert re.fullmatch(".*".join(map(re.escape, shown.split("...\n"))), printed, re.DOTALL), printed

    shrunk = textwrap.dedent(printed[printed.index('  - name: "') : printed.index("  Rerun:")])
    again = run_specs(write(tmp_path, {"specs/shrunk.yaml": f"tests:\n{shrunk}"}))
    assert [result.verdict.status for result in again.run.results] == ["failed"]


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
