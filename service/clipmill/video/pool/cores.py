"""How many cores this process is really granted, and how many decoders they carry."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from clipmill.settings.sources import DecodeSettings


def granted_cores(cgroups: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> int:
    """The least of the CPU affinity and every cgroup quota above this process."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cores, *(math.ceil(quota) for quota in _quotas(cgroups, membership))])


def cpu_processes(decode: DecodeSettings, cores: int) -> int:
    """Some cores are left to the engine, whose threads starve the GPU when they wait."""
    if decode.processes:
        return decode.processes
    if decode.nvdec_processes:
        return max(1, processes_with_nvdec(cores) - decode.nvdec_processes)
    return cores - cores // 4


def processes_with_nvdec(cores: int) -> int:
    """Of both kinds together. NVDEC keeps the engine full, and a full engine needs more of the host."""
    return cores * 5 // 8


def _quotas(cgroups: Path, membership: Path) -> Iterator[float]:
    groups = {Path()}
    with suppress(OSError):
        for line in membership.read_text().splitlines():
            group = Path(line.split(":", 2)[2].lstrip("/"))
            groups |= {group, *group.parents}
    for group in groups:
        for files in ([group / "cpu.max"], ["cpu" / group / f"cpu.cfs_{name}_us" for name in ("quota", "period")]):
            # No limit is spelt `max` in version 2, and -1 in version 1.
            with suppress(OSError, ValueError):
                quota, period = (int(word) for file in files for word in (cgroups / file).read_text().split())
                if quota > 0:
                    yield quota / period
