"""The one loop that turns training steps into observations, by milabench's rules of 2023."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from workbench.protocol.events import Rate
from workbench.protocol.jobs import Windows
from workbench_agent.workloads.job import Failure, Job


class Step(NamedTuple):
    items: int
    loss: float


class _Window:
    def __init__(self, index: int) -> None:
        self.index = index
        self.items = 0
        self.seconds = 0.0
        self.loss: float | None = None

    def add(self, step: Step, seconds: float) -> None:
        self.items += step.items
        self.seconds += seconds
        self.loss = step.loss if math.isfinite(step.loss) else None


def measure(job: Job, steps: Iterable[Step], synchronize: Callable[[], None]) -> None:
    """Reports rates until there are enough. All that `steps` does to give its next step is timed, loading too."""
    windows = job.order.work.windows
    job.phase("warming up")
    count = 0
    for count, rate in enumerate(observe(steps, windows, synchronize), 1):
        if count == 1:
            job.phase("measuring")
        job.emit(rate)
        if count == windows.observations:
            return
    remedy = f"for more, try {job.override('--epochs=1000')}"
    if count == 0:
        raise Failure(f"The data ran out before the first observation; {remedy}")
    job.note(f"The data ran out after {count} of {windows.observations} observations; {remedy}")


def observe(
    steps: Iterable[Step],
    windows: Windows,
    synchronize: Callable[[], None],
    clock: Callable[[], float] = time.perf_counter,
) -> Iterator[Rate]:
    def close(window: _Window) -> Iterator[Rate]:
        # Warm-up windows synchronise too, or their queued work would be charged to the first observation.
        before = clock()
        synchronize()
        seconds = window.seconds + clock() - before
        if window.index >= windows.skip:
            yield Rate(rate=window.items / seconds, loss=window.loss)

    window = _Window(0)
    origin: float | None = None
    started = clock()
    for number, step in enumerate(steps, 1):
        finished = clock()
        if math.isnan(step.loss):
            raise Failure(
                f"The loss became NaN at step {number}; check the device, the precision and the learning rate."
            )
        if windows.interval_steps:
            window.add(step, finished - started)
            if number % windows.interval_steps == 0:
                yield from close(window)
                window = _Window(window.index + 1)
        else:
            # A step belongs to the window in which it finishes. Windows that no step finished in are still counted.
            origin = finished if origin is None else origin
            index = int((finished - origin) / windows.interval_s)
            if index > window.index:
                yield from close(window)
                window = _Window(index)
            window.add(step, finished - started)
        started = clock()
