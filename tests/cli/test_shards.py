import json
import xml.etree.ElementTree as ET

import pytest

from specrunner import load, read_run
from tests.support import cli, run_specs, write

FILES = {
    "specs/a.yaml": """
        defaults: {inputs: {x: {values: [1, 2]}}}
        tests:
          - name: sweep
            op: x * $n
            matrix: {n: {from: 1, to: 10}}
            checks: [runs, expect: {max: 18}]
          - {name: skipped, op: torch.sin, skip: not today}
    """,
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = write(tmp_path_factory.mktemp("shards"), FILES)
    for number in (1, 2, 3):
        cli(folder, "run", "--shard", f"{number}/3", "--json", f"{number}.json")
    return folder


def verdicts(run):
    return [(result.case.id, result.verdict) for result in run.results]


@pytest.mark.slow
def test_merged_shards_are_one_run(folder):
    whole = run_specs(folder)
    reports = ["--json", "all.json", "--junit", "all.xml", "--html", "all.html"]
    done = cli(folder, "merge", "3.json", "1.json", "2.json", *reports)
    assert done.returncode == whole.code == 1
    assert verdicts(read_run(folder / "all.json")) == verdicts(whole.run)
    assert ET.parse(folder / "all.xml").getroot().get("tests") == "21"
    assert "sweep" in (folder / "all.html").read_text()
    assert "1 failed, 19 passed, 1 skipped" in done.stdout


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["1.json", "3.json"], "Shard 2 of 3 is missing"),
        (["1.json", "2.json", "2.json", "3.json"], "Shard 2 is there twice"),
        (["1.json", "2.json", "other.json"], "Shard 3 (other.json) does not belong"),
        (["1.json", "specs/a.yaml"], "specs/a.yaml is cut short or is not JSON"),
    ],
)
@pytest.mark.slow
def test_merge_refuses(folder, files, message):
    cli(folder, "run", "--shard", "3/3", "-k", "skipped", "--json", "other.json")
    done = cli(folder, "merge", *files)
    assert done.returncode == 2
    assert message in done.stderr


@pytest.mark.slow
def test_timings_balance_the_shards(folder):
    document = json.loads((folder / "1.json").read_text())
    ran = [result for result in document["results"] if result["started"]]
    for result in ran:
        result["duration"] = 0.01
    ran[0]["duration"] = 100
    (folder / "timings.json").write_text(json.dumps(document))
    listed = cli(folder, "list", "--shard", "1/2", "--timings", "timings.json").stdout.splitlines()
    assert listed == [result["id"] for result in ran[:2]]


@pytest.mark.parametrize("count", [1, 2, 7, 30])
@pytest.mark.slow
def test_shards_share_out_whole_jobs_evenly(folder, count):
    whole = load(folder / "specs")
    shards = [load(folder / "specs", shard=(number, count)) for number in range(1, count + 1)]
    jobs = sorted((job for shard in shards for job in shard.jobs), key=lambda job: job.cases[0].info.order)
    assert jobs == list(whole.jobs)
    sizes = [len(list(shard.cases())) for shard in shards]
    assert max(sizes) - min(sizes) <= 2
    assert len({shard.shard.fingerprint for shard in shards}) == 1
