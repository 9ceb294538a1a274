"""Ticks per second against the number of streams, B: where a device stops waiting for kernel launches."""

import math
import statistics
import time

import torch

from workbench.protocol.events import Ticks
from workbench.protocol.options import TicksOptions
from workbench_agent.workloads.device import Device
from workbench_agent.workloads.field_model import FieldModel, byte_streams
from workbench_agent.workloads.job import Failure, Job
from workbench_agent.workloads.memory import PeakRss, is_out_of_memory


def run(job: Job, options: TicksOptions) -> None:
    device = Device(job)
    if options.threads:
        torch.set_num_threads(options.threads)
    sizes = sorted(set(options.batch_sizes))
    for done, size in enumerate(sizes):
        job.phase(f"B = {size}")
        try:
            job.emit(_point(size, options, device, progress=(done + 1) / len(sizes)))
        except (RuntimeError, MemoryError) as error:
            if done == 0 or not is_out_of_memory(error):
                raise
            job.note(f"Out of memory at B = {size}, so the sweep ends at B = {sizes[done - 1]}.")
            return


class _Streams:
    """A model in training on B streams. Each call to `advance` goes on where the last one stopped."""

    def __init__(self, size: int, options: TicksOptions, device: Device) -> None:
        torch.manual_seed(options.seed)
        self._window = options.window
        self._model = FieldModel(options.d_model).to(device.torch)
        self._optimizer = torch.optim.Adam(self._model.parameters(), lr=3e-3)
        self._field = torch.zeros(size, options.d_model, options.d_model, device=device.torch)
        length = options.window + options.repeat * options.ticks + 1
        self._bytes = byte_streams(size, length, options.seed).to(device.torch)
        self._position = 0

    def advance(self, ticks: int) -> torch.Tensor:
        """Returns the last window's loss, still on the device: reading it would wait for the queue."""
        for _ in range(ticks // self._window):
            field, losses = self._field, []
            for position in range(self._position, self._position + self._window):
                field, loss = self._model(field, self._bytes[position], self._bytes[position + 1])
                losses.append(loss)
            mean = torch.stack(losses).mean()
            self._optimizer.zero_grad()
            torch.autograd.backward(mean)
            self._optimizer.step()
            self._field = field.detach()
            self._position += self._window
        return mean.detach()


def _point(size: int, options: TicksOptions, device: Device, progress: float) -> Ticks:
    peak_rss = PeakRss()
    device.reset_peak_memory()
    streams = _Streams(size, options, device)
    streams.advance(options.window)
    seconds, cpu_seconds = [], []
    for _ in range(options.repeat):
        device.synchronize()
        started, cpu_started = time.perf_counter(), time.process_time()
        last = streams.advance(options.ticks)
        device.synchronize()
        seconds.append(time.perf_counter() - started)
        cpu_seconds.append(time.process_time() - cpu_started)
    loss = last.item()
    if math.isnan(loss):
        raise Failure(f"The loss became NaN at B = {size}, which this model does not do on a sound device; check it.")
    streamed = size * options.ticks
    return Ticks(
        B=size,
        mode="eager",
        device=device.torch.type,
        threads=torch.get_num_threads(),
        K=options.window,
        d_model=options.d_model,
        ticks=options.ticks,
        repeat=options.repeat,
        seconds_all=tuple(seconds),
        cpu_seconds_all=tuple(cpu_seconds),
        ticks_per_s=options.ticks / min(seconds),
        bytes_per_s=streamed / min(seconds),
        bytes_per_s_median=streamed / statistics.median(seconds),
        # Some sandboxes count CPU time in steps of 10 ms, which a short repeat can fall between.
        bytes_per_cpu_s=streamed / min(cpu_seconds) if min(cpu_seconds) > 0 else None,
        peak_rss_mb=peak_rss.mib(),
        cuda_peak_mb=device.peak_memory_mib(),
        loss=loss,
        progress=progress,
    )
