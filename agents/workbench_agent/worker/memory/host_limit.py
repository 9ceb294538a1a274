"""How much more of the host's memory this process can take, and a guard for when it has nearly all gone."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from workbench.protocol.jobs import EXIT_OUT_OF_MEMORY

_FILLING_BYTES_S = 20e9  # no faster than this can new pages be taken, so the guard may sleep while there is room


class _Cgroup(NamedTuple):
    limit_bytes: int
    usage: Path
    cache_prefix: str  # of the lines in memory.stat that count the files cached for it and its descendants

    def left_bytes(self) -> int:
        stat = dict(line.split() for line in self.usage.with_name("memory.stat").read_text().splitlines())
        cached = sum(int(stat.get(f"{self.cache_prefix}{age}_file", 0)) for age in ("active", "inactive"))
        return self.limit_bytes - int(self.usage.read_text()) + cached


class HostMemoryLimit:
    """Swap does not count: a rate measured in it would describe the disk."""

    def __init__(self, root: Path = Path("/")) -> None:
        self._meminfo = root / "proc/meminfo"
        total = self._host_bytes("MemTotal")
        self._cgroups = [cgroup for cgroup in _cgroups(root) if cgroup.limit_bytes < total]
        capacity = min([total, *(cgroup.limit_bytes for cgroup in self._cgroups)])
        self._reserve = min(capacity // 20, 2 * 2**30)

    def left_bytes(self) -> int:
        """The tightest of the host and the cgroups above us, less a reserve for the agent and the system."""
        limits = [self._host_bytes("MemAvailable")]
        for cgroup in self._cgroups:
            with suppress(OSError, ValueError):
                limits.append(cgroup.left_bytes())
        return min(limits) - self._reserve

    def guard(self, reason: str) -> None:
        """Ends the process as out of memory once there is no room, before Linux swaps or kills something."""

        def watch() -> None:
            while (left := self.left_bytes()) > 0:
                time.sleep(min(max(left / _FILLING_BYTES_S, 0.01), 1))
            print(f"\n{reason}", file=sys.stderr, flush=True)
            os._exit(EXIT_OUT_OF_MEMORY)

        threading.Thread(target=watch, name="memory guard", daemon=True).start()

    def _host_bytes(self, name: str) -> int:
        return int(self._meminfo.read_text().partition(f"{name}:")[2].split(maxsplit=1)[0]) * 1024


def _cgroups(root: Path) -> Iterator[_Cgroup]:
    try:
        memberships = [line.split(":", 2) for line in (root / "proc/self/cgroup").read_text().splitlines()]
    except OSError:
        return
    for _, controllers, name in memberships:
        limits: tuple[str, ...]
        if not controllers:
            mount, limits, usage, prefix = "", ("memory.max", "memory.high"), "memory.current", ""
        elif "memory" in controllers.split(","):
            mount, limits, usage, prefix = "memory", ("memory.limit_in_bytes",), "memory.usage_in_bytes", "total_"
        else:
            continue
        # A container may see only the end of its path mounted as the root, which the walk upwards reaches.
        own = Path(name.lstrip("/"))
        for folder in (root / "sys/fs/cgroup" / mount / level for level in (own, *own.parents)):
            for limit in limits:
                with suppress(OSError, ValueError):  # no such level, or "max"
                    yield _Cgroup(int((folder / limit).read_text()), folder / usage, prefix)
