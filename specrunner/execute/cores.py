"""How many cores this process may use."""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path

import psutil

_QUOTA_FILES = {"": ("cpu.max",), "cpu": ("cpu.cfs_quota_us", "cpu.cfs_period_us")}
"""By controller, which is also the name of its folder. Version 2 of cgroups names none."""


def usable_cores() -> int:
    """The cores that this process may run on, within any CPU quota of its container, service or job."""
    process = psutil.Process()
    cores = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count() or 1
    return min([cores, *cpu_quotas(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))])


def cpu_quotas(membership: Path, mount: Path) -> Iterator[int]:
    """The quota in cores of each cgroup that the file `membership` lists, and of those above it."""
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, path = line.split(":", 2)
        for controller in _QUOTA_FILES.keys() & controllers.split(","):
            # A container may be told its path on the host, and have its own group mounted as the top.
            for group in (own := Path(path.lstrip("/")), *own.parents):
                files = [mount / controller / group / name for name in _QUOTA_FILES[controller]]
                try:
                    quota, period = " ".join(file.read_text() for file in files).split()
                except OSError:
                    continue
                if quota.isdigit():
                    yield math.ceil(int(quota) / int(period))
