"""What worked in the released commit, 4cb3159, still works, and the same seed draws the same inputs.

`project/` is a user's project of that time: specs that use every key, snapshots, and the example plugin.
`recorded/` is what that commit made of it. Never record again to make a test pass. After adding to
`project/`, record with that commit:

    mkdir /tmp/release && git archive 4cb3159 | tar -x -C /tmp/release
    PYTHONPATH=/tmp/release .venv/bin/python tests/compatibility/record.py
"""

import json
import re
import shutil
from pathlib import Path

import pytest

from tests.compatibility import record
from tests.support import cli, run_specs


def recorded(name):
    return json.loads((record.RECORDED / f"{name}.json").read_bytes())


SHARDS = [recorded("shard-1"), recorded("shard-2")]
RESULTS = sorted((each for shard in SHARDS for each in shard["results"]), key=lambda r: r["case"]["order"])


def results_of(*specs):
    results = [each for each in RESULTS if Path(each["case"]["path"]).stem in specs]
    return pytest.mark.parametrize("old", results, ids=lambda old: old["id"])


def paths(value, path=""):
    """Where each key of a JSON value is, such as `.verdict.notes`, and what kind of value it holds."""
    if value is not None:
        yield path, "number" if type(value) in (int, float) else type(value).__name__
    if isinstance(value, dict):
        for key, inner in value.items():
            yield f"{path}.{key}", "key"
            yield from paths(inner, f"{path}.{key}")
    elif isinstance(value, list):
        for inner in value:
            yield from paths(inner, f"{path}[]")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return shutil.copytree(record.PROJECT, tmp_path_factory.mktemp("release") / "project")


@pytest.fixture(scope="module")
def document(project):
    """The JSON results of the whole project today. It is run as a shard, so that it has a shard's keys."""
    run_specs(project, *record.SEED, "--shard", "1/1", env=record.with_plugin())
    return json.loads((project / "results.json").read_bytes())


@pytest.fixture(scope="module")
def today(document):
    return {each["id"]: each for each in document["results"]}


def test_specs_are_valid_and_their_cases_keep_their_ids(project):
    done = cli(project, "list", env=record.with_plugin())
    assert (done.returncode, done.stdout.splitlines()) == (0, [each["id"] for each in RESULTS])


def test_commands_keep_their_flags_and_arguments():
    now = record.commands()
    for command, flags in recorded("commands").items():
        for flag, old in flags.items():
            new = now[command][flag]
            assert new["switch"] == old["switch"], (command, flag)
            assert new["many"] >= old["many"], (command, flag)
        for flag, new in now[command].items():
            assert new["required"] <= flags.get(flag, {}).get("required", False), (command, flag)


def test_the_python_api_keeps_its_names_and_signatures():
    now = record.api()
    for name, old in recorded("api").items():
        if isinstance(old, dict):
            assert {parameter: now[name].get(parameter) for parameter in old} == old, name
            for added in (now[name][parameter] for parameter in now[name].keys() - old.keys()):
                assert added["default"] is not None or added["kind"].startswith("VAR_"), name
        else:
            assert now[name] == old, name


def test_stored_shards_still_merge(tmp_path):
    done = cli(tmp_path, "merge", *map(str, sorted(record.RECORDED.glob("shard-*"))), "--json", "all.json")
    assert (done.returncode, done.stderr) == (1, "")
    for new, old in zip(json.loads((tmp_path / "all.json").read_bytes())["results"], RESULTS, strict=True):
        assert (new["id"], new["outcome"]) == (old["id"], old["outcome"])
        assert old["verdict"].items() <= new["verdict"].items()


@pytest.mark.slow
def test_the_results_keep_their_keys_and_the_exit_code(document):
    for shard in SHARDS:
        assert not set(paths(shard | {"results": []})) - set(paths(document))
    assert (document["format"], document["version"], document["exit_code"]) == ("specrunner-results", 1, 1)


@pytest.mark.slow
@results_of("inputs", "plugin", "snapshots", "verdicts")
def test_a_case_ends_as_it_did_and_keeps_its_keys(today, old):
    new = today[old["id"]]
    assert (new["outcome"], new["verdict"]["kind"]) == (old["outcome"], old["verdict"]["kind"]), new[
        "verdict"
    ]
    assert old["case"].items() <= new["case"].items()
    # A list of text, such as the notes, may be empty now.
    assert not {each for each in set(paths(old)) - set(paths(new)) if not each[0].endswith("[]")}


@pytest.mark.slow
@results_of("inputs")
def test_a_seed_draws_the_inputs_that_it_did(today, old):
    def drawn(result):
        return set(re.findall(r"drawn .*", result["stdout"]))

    assert drawn(old)
    assert drawn(today[old["id"]]) == drawn(old)
