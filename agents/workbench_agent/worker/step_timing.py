"""The one place that turns training steps into observations, by milabench's rules of 2023."""

import enum
import math
import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeAlias

from msgspec.structs import replace

from workbench.protocol.events import Rate
from workbench.protocol.jobs import ObservationWindows
from workbench_agent.worker.context import Failure, WorkerContext
from workbench_agent.worker.stop_signal import LastStep, leave_ranks


class Step(NamedTuple):
    items: float  # on all ranks together
    loss: float | None


class Mark(enum.Enum):
    START = enum.auto()  # the next step starts here, and what was done since the last one is not timed


Steps: TypeAlias = Iterator[Step | Mark]


class StepWindows:
    """Gathers timed steps into windows."""

    def __init__(
        self,
        windows: ObservationWindows,
        synchronize: Callable[[], None],
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        self._windows = windows
        self._synchronize = synchronize
        self._clock = clock
        self._origin: float | None = None
        self._count = 0
        self._open(0)
        self.start()

    def start(self) -> None:
        self._started = self._clock()

    def finish(self, step: Step) -> Rate | None:
        """The observation of the window that this step closes, if it closes one past the warm-up."""
        finished = self._clock()
        self._count += 1
        # The step that closes a window counts in it, since the wait for its queued work does.
        self._add(step, finished)
        if self._windows.interval_steps:
            return self._move_to(self._count // self._windows.interval_steps)
        self._origin = finished if self._origin is None else self._origin
        return self._move_to(int((finished - self._origin) / self._windows.interval_s))

    def _open(self, index: int) -> None:
        self._index, self._items, self._seconds = index, 0.0, 0.0
        self._loss: float | None = None

    def _add(self, step: Step, finished: float) -> None:
        self._items += step.items
        self._seconds += finished - self._started
        self._loss = step.loss if step.loss is not None and math.isfinite(step.loss) else None

    def _move_to(self, index: int) -> Rate | None:
        if index == self._index:
            return None
        # Warm-up windows synchronise too, or their queued work would be charged to the first observation.
        before = self._clock()
        self._synchronize()
        rate = Rate(rate=self._items / (self._seconds + self._clock() - before), loss=self._loss)
        is_warm = self._index >= self._windows.skip
        self._open(index)
        return rate if is_warm else None


class StepTimer:
    """One job's observations, from its first step until every rank has stopped."""

    def __init__(
        self,
        job: WorkerContext,
        synchronize: Callable[[], None],
        unit: str = "items/s",
        on_rate: Callable[[Rate], None] | None = None,
    ) -> None:
        job.phase("warming up")
        self._unit, self._on_rate = unit, on_rate
        self._job = job
        self._wanted = job.spec.work.windows.observations
        self._steps = self._observations = 0
        self._last_step = LastStep(job)
        self._meter = StepWindows(job.spec.work.windows, synchronize)

    def start(self) -> None:
        self._meter.start()

    def finish(self, step: Step) -> bool:
        """Ends a step and starts the next. True when this was the last."""
        self._steps += 1
        if step.loss is not None and math.isnan(step.loss):
            raise Failure(
                f"The loss became NaN at step {self._steps}; check the device, the precision and the learning rate."
            )
        if self._job.rank == 0 and self._observations < self._wanted and (rate := self._meter.finish(step)):
            self._report(rate)
        is_last = self._last_step.is_reached(self._steps)
        self.start()
        return is_last

    def close(self, more: str) -> None:
        """`more` is the `--flag=value` that would have kept the data from running out."""
        leave_ranks()
        if self._job.rank != 0 or self._observations == self._wanted:
            return
        remedy = f"for more, try {self._job.override(more)}"
        if self._observations == 0:
            raise Failure(f"The data ran out before the first observation; {remedy}")
        self._job.note(f"The data ran out after {self._observations} of {self._wanted} observations; {remedy}")

    def _report(self, rate: Rate) -> None:
        self._observations += 1
        if self._observations == 1:
            self._job.phase("measuring")
        self._job.emit(replace(rate, unit=self._unit))
        if self._on_rate:
            self._on_rate(rate)
        if self._observations == self._wanted:
            self._last_step.announce(self._steps)


def measure(
    job: WorkerContext,
    steps: Iterable[Step | Mark],
    synchronize: Callable[[], None],
    more: str = "--epochs=1000",
    *,
    unit: str = "items/s",
    on_rate: Callable[[Rate], None] | None = None,
) -> None:
    """Reports rates until there are enough, and calls `on_rate` with each.

    A step is timed from the end of the one before, or from a `Mark.START` between them.
    """
    timer = StepTimer(job, synchronize, unit, on_rate)
    for step in steps:
        if isinstance(step, Mark):
            timer.start()
        elif timer.finish(step):
            break
    timer.close(more)
