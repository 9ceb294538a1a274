"""Times an operation that is repeated for a given time, with the device's queue kept full."""

import math
from collections.abc import Callable, Iterator

from workbench_agent.worker.device import TorchDevice


def seconds_per_call(
    device: TorchDevice, operation: Callable[[], object], warmup_s: float, measured_s: float, windows: int
) -> Iterator[float]:
    """The mean time of a call in each of `windows` windows, which together last about `measured_s`."""

    def mean_of(calls: int) -> float:
        def window() -> None:
            for _ in range(calls):
                operation()

        return device.time_each(window, 1)[0] / calls

    mean_of(1)  # the first call loads kernels and allocates
    call_s = mean_of(max(1, math.ceil(warmup_s / mean_of(1))))
    for _ in range(windows):
        call_s = mean_of(max(1, round(measured_s / windows / call_s)))
        yield call_s
