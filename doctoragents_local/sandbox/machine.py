"""How many cores and how much memory this process may use."""

import math
import os
from collections.abc import Iterator
from pathlib import Path


def usable_cores() -> int:
    """Return the cores that this process's affinity and cgroup allow."""
    quotas = [*_cgroup("", "cpu.max"), *_cgroup("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([len(os.sched_getaffinity(0)), *(math.ceil(quota / period) for quota, period in quotas)])


def usable_memory() -> int:
    """Return the bytes of memory that the machine and this process's cgroup allow."""
    limits = [*_cgroup("", "memory.max"), *_cgroup("memory", "memory.limit_in_bytes")]
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *(limit for (limit,) in limits)])


def _cgroup(controller: str, *files: str) -> Iterator[list[int]]:
    """The limits set on this process's cgroup and those above it. Version 2 has the controller ""."""
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controller not in controllers.split(","):
            continue
        group = Path(path.lstrip("/"))
        for level in (group, *group.parents):
            try:
                words = " ".join(Path("/sys/fs/cgroup", controller, level, f).read_text() for f in files)
            except OSError:
                continue
            if all(word.isdigit() for word in words.split()):  # "max" and "-1" mean no limit
                yield [int(word) for word in words.split()]
