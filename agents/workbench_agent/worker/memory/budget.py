"""A CPU worker's part of the host's memory. Linux grants any allocation, so the worker checks for itself."""

from dataclasses import dataclass

import psutil

from workbench_agent.jobs import reaper
from workbench_agent.worker.fork_server import is_idle
from workbench_agent.worker.memory.host_limit import HostMemoryLimit


@dataclass(frozen=True)
class MemoryBudget:
    """Measured as the worker starts, before it or the workers that start with it have allocated anything."""

    available_bytes: int
    workers: int
    inherited_bytes: int = 0  # what it had from its fork server, which `available_bytes` already lacks

    @classmethod
    def take(cls, limit: HostMemoryLimit, processes: int) -> "MemoryBudget":
        return cls(limit.left_bytes(), max(processes, _running_workers()), psutil.Process().memory_info().rss)

    def worker_count(self) -> int:
        # The first worker to start does not see the others yet, and the last may find that they have exited.
        return max(self.workers, _running_workers())


def _running_workers() -> int:
    """The agent's workers. It runs one benchmark at a time, so each needs as much memory as this one."""
    own_reaper = next(filter(_is_busy_reaper, psutil.Process().parents()[:2]), None)
    agent = own_reaper.parent() if own_reaper else None
    return sum(map(_is_busy_reaper, agent.children())) if agent else 1


def _is_busy_reaper(process: psutil.Process) -> bool:
    try:
        return reaper.__name__ in process.cmdline() and not any(map(is_idle, process.children()))
    except psutil.Error:
        return False
