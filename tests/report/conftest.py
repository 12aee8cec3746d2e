import pytest


@pytest.fixture(autouse=True)
def _plain_surroundings(monkeypatch):
    """The reports read these, and the machine that runs the tests may set any of them."""
    for name in (
        "GITHUB_ACTIONS",
        "GITHUB_WORKSPACE",
        "GITHUB_STEP_SUMMARY",
        "FORCE_COLOR",
        "NO_COLOR",
        "COLUMNS",
    ):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm")
