"""Moments in a device's own time. A CUDA call returns once it is queued, so only an event sees when it is done."""

import time
from typing import TypeAlias

import torch

from workbench_agent.worker.device import TorchDevice

Moment: TypeAlias = float | torch.cuda.Event


def now(device: TorchDevice) -> Moment:
    """When the work queued so far on the current stream ends. It does not wait for that."""
    if not device.is_cuda:
        return time.perf_counter()
    event = torch.cuda.Event(enable_timing=True)  # type: ignore[no-untyped-call]
    event.record(torch.cuda.current_stream(device.torch))
    return event


def elapsed_us(start: Moment, end: Moment) -> float:
    """The device must have been synchronised since."""
    if isinstance(start, torch.cuda.Event):
        return float(start.elapsed_time(end)) * 1e3  # type: ignore[arg-type]
    assert isinstance(end, float)
    return (end - start) * 1e6
