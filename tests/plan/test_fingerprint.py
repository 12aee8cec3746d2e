"""What shards must agree on before they are merged."""

from specrunner import load
from tests.spec.samples import one_test


def test_it_covers_a_file_of_vars_but_not_its_line_endings(tmp_path):
    (tmp_path / "a.yaml").write_text(one_test("options: {n: $n}", "vars: _n.yaml"))

    def fingerprint(constants):
        (tmp_path / "_n.yaml").write_bytes(constants)
        plan = load(tmp_path, shard=(1, 2))
        assert plan.jobs
        return plan.shard.fingerprint

    assert fingerprint(b"n: 1\n") == fingerprint(b"n: 1\r\n") != fingerprint(b"n: 2\n")
