"""A CPU worker's part of the host's memory. Linux grants any allocation, so we must refuse for it."""

from dataclasses import dataclass

import psutil

from workbench_agent.jobs import reaper
from workbench_agent.worker.memory.host_limit import HostMemoryLimit


@dataclass(frozen=True)
class MemoryBudget:
    """Taken as the worker starts, when those that start with it have allocated nothing either."""

    room_bytes: int
    workers: int

    @classmethod
    def take(cls, headroom: HostMemoryLimit, processes: int) -> "MemoryBudget":
        return cls(headroom.left_bytes(), max(processes, _agents_workers()))

    def sharers(self) -> int:
        # The first worker to start does not see the others yet, and the last may find that they have given up.
        return max(self.workers, _agents_workers())


def _agents_workers() -> int:
    """An agent runs one benchmark at a time, so all its workers need as much as this one."""
    parent = psutil.Process().parent()
    agent = parent.parent() if parent and _is_reaper(parent) else None
    return sum(map(_is_reaper, agent.children())) if agent else 1


def _is_reaper(process: psutil.Process) -> bool:
    try:
        return reaper.__name__ in process.cmdline()
    except psutil.Error:
        return False
