"""What a resumed run has left to do."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import msgspec

from workbench.protocol.events import Job, JobStatus
from workbench.scheduler.schedule import ScheduledJob


class Attempts:
    """A job that is run again gets "#2" after its name, and reports count only its last attempt."""

    def __init__(self, earlier: Mapping[str, Mapping[str, JobStatus]], lost: Collection[str] = ()) -> None:
        """`earlier` has statuses by job, then node. The `lost` jobs failed because their agents did."""
        self._statuses = {job: dict(nodes) for job, nodes in earlier.items()}
        self._lost = lost

    def on_event(self, event: Job) -> None:
        if event.node:
            self._statuses.setdefault(event.job, {})[event.node] = event.status

    def running_on(self, job: str) -> set[str]:
        return {node for node, status in self._statuses.get(job, {}).items() if status == "running"}

    def status(self, job: str, node: str) -> JobStatus | None:
        return self._statuses.get(job, {}).get(node)

    def last(self, scheduled: ScheduledJob) -> ScheduledJob:
        return _as_attempt(scheduled, self._count(scheduled.job))

    def remaining(self, jobs: Sequence[ScheduledJob]) -> list[ScheduledJob]:
        """A node's GPUs are measured together, so if one of their jobs must be repeated, all are."""
        by_nodes: dict[tuple[str, ...], list[ScheduledJob]] = defaultdict(list)
        for scheduled in jobs:
            by_nodes[scheduled.nodes].append(scheduled)
        return [
            _as_attempt(scheduled, self._count(scheduled.job) + 1)
            for together in by_nodes.values()
            if not all(self._has_result(self.last(scheduled)) for scheduled in together)
            for scheduled in together
        ]

    def _has_result(self, scheduled: ScheduledJob) -> bool:
        statuses = {self.status(scheduled.job, node) for node in scheduled.nodes}
        if scheduled.job in self._lost:
            return statuses == {"ok"}
        return statuses.isdisjoint((None, "running", "cancelled"))

    def _count(self, job: str) -> int:
        if job not in self._statuses:
            return 0
        count = 1
        while f"{job}#{count + 1}" in self._statuses:
            count += 1
        return count


def _as_attempt(scheduled: ScheduledJob, attempt: int) -> ScheduledJob:
    if attempt <= 1:
        return scheduled
    first, job = scheduled.job, f"{scheduled.job}#{attempt}"
    specs = tuple(msgspec.structs.replace(spec, job=job, attempt=attempt, retry_of=first) for spec in scheduled.specs)
    return replace(scheduled, job=job, specs=specs, attempt=attempt, retry_of=first)
