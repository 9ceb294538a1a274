"""The limits that a container or a batch job puts on this process."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class MemoryCgroup(NamedTuple):
    limit_bytes: int
    usage: Path
    cache_prefix: str  # of the lines in memory.stat that count the files cached for it and its descendants

    def left_bytes(self) -> int:
        stat = dict(line.split() for line in self.usage.with_name("memory.stat").read_text().splitlines())
        cached = sum(int(stat.get(f"{self.cache_prefix}{age}_file", 0)) for age in ("active", "inactive"))
        return self.limit_bytes - int(self.usage.read_text()) + cached


def memory_cgroups(root: Path = Path("/")) -> Iterator[MemoryCgroup]:
    for folder, is_unified in _folders(root, "memory"):
        limits = ("memory.max", "memory.high") if is_unified else ("memory.limit_in_bytes",)
        usage, prefix = ("memory.current", "") if is_unified else ("memory.usage_in_bytes", "total_")
        for limit in limits:
            with suppress(OSError, ValueError):  # no such level, or "max"
                yield MemoryCgroup(int((folder / limit).read_text()), folder / usage, prefix)


def memory_limit_bytes(total_bytes: int, root: Path = Path("/")) -> int | None:
    """None unless it is under the host's `total_bytes`."""
    return min((each.limit_bytes for each in memory_cgroups(root) if each.limit_bytes < total_bytes), default=None)


def cpu_limit(cores: int, root: Path = Path("/")) -> float | None:
    """The cores' worth of time that its quota allows. None unless that is less than the `cores` that it may run on."""
    limits = []
    for folder, is_unified in _folders(root, "cpu"):
        files = ("cpu.max",) if is_unified else ("cpu.cfs_quota_us", "cpu.cfs_period_us")
        with suppress(OSError, ValueError, ZeroDivisionError):  # no such level, or "max"
            quota_us, period_us = (int(word) for name in files for word in (folder / name).read_text().split())
            limits.append(round(quota_us / period_us, 2))
    return min((limit for limit in limits if 0 < limit < cores), default=None)


def _folders(root: Path, controller: str) -> Iterator[tuple[Path, bool]]:
    """This process's cgroups and those above them, each with whether it is of version 2."""
    try:
        memberships = [line.split(":", 2) for line in (root / "proc/self/cgroup").read_text().splitlines()]
    except OSError:
        return
    for _, controllers, name in memberships:
        if not controllers or controller in controllers.split(","):
            mount = root / "sys/fs/cgroup" / (controller if controllers else "")
            # A container may see only the end of its path mounted as the root, which the walk upwards reaches.
            own = Path(name.lstrip("/"))
            yield from ((mount / level, not controllers) for level in (own, *own.parents))
