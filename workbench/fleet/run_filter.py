"""Keeps out the events of runs that a reader did not see begin, such as one that ended just before it connected."""

import math

from msgspec.structs import replace

from workbench.protocol.events import Benchmark, Event, Gpu, JobEvent, Run
from workbench.protocol.messages import Welcome


class RunFilter:
    """For one agent. It lets everything through until `connect` is called."""

    def __init__(self) -> None:
        self._runs: tuple[str, ...] | None = None  # a job's id starts with its run's
        self._new_after = -math.inf  # by the agent's clock
        self._in_plan = True

    def connect(self, welcome: Welcome, *, join_run: bool) -> None:
        """With `join_run`, the run in progress is read from its start. Later runs always are."""
        self._runs = self._runs or ()
        self._new_after, self._in_plan = welcome.agent_time, False
        if join_run and welcome.run:
            self.allow(welcome.run)

    def allow(self, run: str) -> None:
        if self._runs is not None and run not in self._runs:
            self._runs = (*self._runs[-8:], run)

    def apply(self, event: Event, *, keep_bench: bool) -> Event | None:
        """A sample stays, without its job. With `keep_bench` it still says which benchmark was on the GPU."""
        if self._runs is None:
            return event
        if type(event) is Gpu:
            if event.job is None or event.job.startswith(self._runs):
                return event
            if not keep_bench and event.time < self._new_after and event.status == "ok":
                return None  # Its worker may have ended since, and would be taken for somebody's job.
            return replace(event, job=None, bench=event.bench if keep_bench else None)
        if isinstance(event, JobEvent):
            return event if event.job.startswith(self._runs) else None
        if isinstance(event, Run):
            if event.status == "running" and event.time >= self._new_after:
                self.allow(event.run)
            self._in_plan = event.run in self._runs
        if isinstance(event, Run | Benchmark) and not self._in_plan:
            return None
        return event
