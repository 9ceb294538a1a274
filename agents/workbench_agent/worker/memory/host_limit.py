"""How much more of the host's memory this process can take, and a guard for when it has nearly all gone."""

import os
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from workbench.protocol.jobs import EXIT_OUT_OF_MEMORY
from workbench_agent.cgroups import memory_cgroups

_FILLING_BYTES_S = 20e9  # no faster than this can new pages be taken, so the guard may sleep while there is room


class HostMemoryLimit:
    """Swap does not count: a rate measured in it would describe the disk."""

    def __init__(self, root: Path = Path("/")) -> None:
        self._meminfo = root / "proc/meminfo"
        total = self._host_bytes("MemTotal")
        self._cgroups = [cgroup for cgroup in memory_cgroups(root) if cgroup.limit_bytes < total]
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
