"""How the ranks of a training job end on the same step, when only rank 0 has the clock."""

import torch.distributed as dist

from workbench_agent.worker.context import WorkerContext

_KEY = "workbench/last-step"
# A rank that waits for its device once a step cannot finish step n + 2 before rank 0 has begun step n + 1.
_NOTICE_STEPS = 2


class LastStep:
    """Goes through the ranks' key-value store, so that no step gains a collective or a wait for the device."""

    def __init__(self, job: WorkerContext) -> None:
        self._follows = job.rank != 0
        world = dist.group.WORLD if job.spec.world_size > 1 else None
        self._store = world.get_group_store() if world else None
        self._number = 0

    def announce(self, finished: int) -> None:
        # Unlike `set`, `add` returns only once the store has the value.
        self._number = self._store.add(_KEY, finished + _NOTICE_STEPS) if self._store else finished

    def is_reached(self, finished: int) -> bool:
        if self._store and self._follows and not self._number:
            self._number = self._store.add(_KEY, 0)
        return 0 < self._number <= finished


def leave_ranks() -> None:
    if dist.is_initialized():
        # No rank may close its connections while another is still reading from them.
        dist.barrier()
        dist.destroy_process_group()
