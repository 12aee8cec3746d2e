"""The tutorial, word for word, in an empty folder. tests/test_installation.py covers installing the wheel."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, environment

# A spec that needs the page's other files is marked `yml`, so that tests/test_docs.py does not run it alone.
STEP = re.compile(
    r"^```(?:ya?ml|python)\n(?P<text># (?P<file>\S+).*?)^```"
    r"|`(?P<table>[\w./]+\.csv)`\.[^`]*^```csv\n(?P<rows>.*?)^```"
    r"|^```console\n(?P<session>.*?)^```"
    r"|`(?P<edited>[\w./]+)`: change `(?P<old>[^`]+)` to `(?P<new>[^`]+)`",
    re.MULTILINE | re.DOTALL,
)


@pytest.mark.slow
def test_each_command_prints_what_the_page_shows(tmp_path: Path) -> None:
    env = environment(PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    page, typed = (ROOT / "docs/tutorial.md").read_text(), 0
    for step in STEP.finditer(page):
        if step["file"]:
            (tmp_path / step["file"]).write_text(step["text"])
        elif step["table"]:
            (tmp_path / step["table"]).write_text(step["rows"])
        elif step["edited"]:
            file = tmp_path / step["edited"]
            file.write_text(file.read_text().replace(step["old"], step["new"]))
        for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", step["session"] or "", re.MULTILINE):
            done = subprocess.run(
                f"{command} 2>&1",
                shell=True,
                cwd=tmp_path,
                env=env,
                capture_output=True,
                text=True,
                timeout=600,
            )
            pattern = re.escape(shown).replace(re.escape("...\n"), ".*").replace(re.escape("..."), ".*")
            assert re.fullmatch(pattern, done.stdout, re.DOTALL), f"$ {command}\n{done.stdout}"
            typed += 1
    assert typed == page.count("\n$ ")
    assert (tmp_path / "report.html").is_file()
