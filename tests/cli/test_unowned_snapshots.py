import shutil

import pytest

from specrunner import load
from specrunner.loading import unfiltered
from specrunner.plan.unowned_snapshots import find_unowned
from tests.support import cli, write

pytestmark = pytest.mark.slow


def spec(*tests):
    defaults = "defaults: {op: torch.sin, inputs: {x: {shape: [2]}}, checks: [snapshot]}"
    return f"{defaults}\ntests: [{', '.join(f'{{name: {test}}}' for test in tests)}]"


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """Snapshots of which three have since lost their case: `renamed`, a draw of `kept`, and `deleted`."""
    files = {
        "a.yaml": spec("kept, repeat: 3", "renamed", "rests"),
        "b.yaml": spec("other"),
        "c.yaml": spec("deleted"),
    }
    folder = write(tmp_path_factory.mktemp("recorded") / "specs", files)
    assert cli(folder.parent, "run", "--update-snapshots").returncode == 0
    (folder / "c.yaml").unlink()
    changes = {
        "a.yaml": spec("kept, repeat: 2", "rests, skip: today"),
        "__snapshots__/lfs.safetensors": "version",
    }
    return write(folder, changes).parent


@pytest.fixture
def folder(recorded, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(recorded, tmp_path / "copy"))
    return tmp_path / "copy"


def unowned(*targets, **options):
    plan = load(*targets, **options)
    return sorted(
        case.split("::")[1].partition("[")[0] for case in find_unowned(plan, unfiltered(plan)).files.values()
    )


def test_only_a_spec_that_is_selected_whole_is_judged(folder):
    assert unowned() == ["deleted", "kept", "renamed"]
    assert unowned("specs/a.yaml") == unowned(keywords=["a.yaml"]) == ["kept", "renamed"]
    assert unowned("specs/b.yaml") == unowned("specs/a.yaml::kept") == []
    assert unowned(exclude=["rests"]) == unowned(shard=(1, 1)) == []
    for broken in ("tests: [", spec("kept, cases: lost.csv")):
        write(folder, {"specs/a.yaml": broken})
        assert unowned() == []


def test_an_update_lists_them_and_only_pruning_removes_them(folder):
    def files():
        return len(list(folder.glob("specs/__snapshots__/*")))

    listing = cli(folder, "run", "--update-snapshots").stdout
    assert "No case owns 3 snapshot files" in listing
    assert "(a.yaml::kept[cpu,float64]::snapshot::draw 3)" in listing
    assert (
        "No snapshot of `specs/a.yaml` was pruned"
        in cli(folder, "run", "--prune-snapshots", "--exclude", "kept").stdout
    )
    assert files() == 8
    done = cli(folder, "run", "--prune-snapshots")
    assert (done.returncode, files()) == (0, 5)
    assert "Removed 3 snapshot files" in done.stdout
