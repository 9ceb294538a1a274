"""A CPU worker's part of the host's memory. Linux grants any allocation, so we must refuse for it."""

from dataclasses import dataclass

import psutil

from workbench_agent.worker.memory.host_limit import Headroom


@dataclass(frozen=True)
class Budget:
    """Taken as the worker starts, when those that start with it have allocated nothing either."""

    room_bytes: int
    workers: int

    @classmethod
    def take(cls, headroom: Headroom, processes: int) -> "Budget":
        return cls(headroom.left_bytes(), max(processes, _agents_workers()))

    def sharers(self) -> int:
        # The first worker to start does not see the others yet, and the last may find that they have given up.
        return max(self.workers, _agents_workers())


def _agents_workers() -> int:
    """An agent runs one benchmark at a time, so all its workers need as much as this one."""
    warden = psutil.Process().parent()
    agent = warden.parent() if warden and _is_warden(warden) else None
    return sum(map(_is_warden, agent.children())) if agent else 1


def _is_warden(process: psutil.Process) -> bool:
    try:
        return REAPERMOD.__name__ in process.cmdline()
    except psutil.Error:
        return False
