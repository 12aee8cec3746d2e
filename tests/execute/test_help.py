"""`--help` names values as a user would."""

import re

import pytest
import typer
from typer.testing import CliRunner

from specrunner.cli import app


@pytest.mark.parametrize("command", ["", *typer.main.get_command(app).commands])
def test_help_shows_no_python_types(command):
    done = CliRunner().invoke(app, [*command.split(), "--help"])
    assert done.exit_code == 0
    assert not re.findall(r"<(?:bool|int|str|list|path)|x>=|\]\.\.\.\]|\{[A-Z]", done.output)


def test_a_number_is_still_checked_after_help():
    assert " N " in CliRunner().invoke(app, ["run", "--help"]).output
    assert CliRunner().invoke(app, ["run", "-j", "0"]).exit_code == 2
