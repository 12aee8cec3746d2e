"""How many cores a run counts, and which cases get more than one thread."""

import pytest

from specrunner.execute.cores import cpu_quotas
from tests.support import write

V1 = {"cpu/job/cpu.cfs_quota_us": "300000\n", "cpu/job/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("membership", "files", "quotas"),
    [
        ("0::/", {"cpu.max": "150000 100000\n"}, [2]),
        ("0::/", {"cpu.max": "max 100000\n"}, []),
        ("0::/a/b", {"a/cpu.max": "200000 100000", "a/b/cpu.max": "800000 100000"}, [8, 2]),
        ("0::/path/on/the/host", {"cpu.max": "50000 100000"}, [1]),
        ("0::/a", {"other/cpu.max": "100000 100000"}, []),
        ("3:cpuset:/other\n2:cpu,cpuacct:/job/step\n0::/", V1, [3]),
        ("2:cpu:/job", V1 | {"cpu/job/cpu.cfs_quota_us": "-1\n"}, []),
    ],
)
def test_a_quota_counts_wherever_it_is_above_the_process(tmp_path, membership, files, quotas):
    write(tmp_path, {"membership": membership, **files})
    assert list(cpu_quotas(tmp_path / "membership", tmp_path)) == quotas


def test_a_system_without_cgroups_has_no_quota(tmp_path):
    assert list(cpu_quotas(tmp_path / "membership", tmp_path)) == []
