"""What a resumed run has left to do."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import msgspec

from workbench.protocol.events import Job, JobStatus
from workbench.scheduler.schedule import ScheduledJob


class Attempts:
    """A job that is run again gets "#2" after its name, and reports count only its last attempt."""

    def __init__(self, earlier: Mapping[str, Mapping[str, JobStatus]]) -> None:
        self._statuses = {job: dict(nodes) for job, nodes in earlier.items()}

    def on_event(self, event: Job) -> None:
        if event.node:
            self._statuses.setdefault(event.job, {})[event.node] = event.status

    def open_on(self, job: str) -> set[str]:
        return {node for node, status in self._statuses.get(job, {}).items() if status == "running"}

    def status(self, job: str, node: str) -> JobStatus | None:
        return self._statuses.get(job, {}).get(node)

    def last(self, assignment: ScheduledJob) -> ScheduledJob:
        return _numbered(assignment, self._count(assignment.job))

    def remaining(self, assignments: Sequence[ScheduledJob]) -> list[ScheduledJob]:
        """A node's GPUs are measured together, so if one of their jobs must be repeated, all are."""
        by_nodes: dict[tuple[str, ...], list[ScheduledJob]] = defaultdict(list)
        for assignment in assignments:
            by_nodes[assignment.nodes].append(assignment)
        return [
            _numbered(assignment, self._count(assignment.job) + 1)
            for together in by_nodes.values()
            if not all(self._settled(self.last(assignment)) for assignment in together)
            for assignment in together
        ]

    def _settled(self, assignment: ScheduledJob) -> bool:
        statuses = self._statuses.get(assignment.job, {})
        return all(statuses.get(node, "cancelled") not in ("running", "cancelled") for node in assignment.nodes)

    def _count(self, job: str) -> int:
        count = int(job in self._statuses)
        while f"{job}#{count + 1}" in self._statuses:
            count += 1
        return count


def _numbered(assignment: ScheduledJob, attempt: int) -> ScheduledJob:
    if attempt <= 1:
        return assignment
    job = f"{assignment.job}#{attempt}"
    first = assignment.job
    orders = tuple(msgspec.structs.replace(o, job=job, attempt=attempt, retry_of=first) for o in assignment.orders)
    return replace(assignment, job=job, orders=orders, attempt=attempt, retry_of=first)
