"""Ticks per second against the number of streams, B: where a device stops waiting for kernel launches."""

import itertools
import math
import statistics
import time
from collections.abc import Callable, Iterator

import psutil
import torch
from msgspec.structs import replace

from workbench.catalog import TicksOptions
from workbench.protocol.events import Note, Ticks
from workbench_agent.worker.compiler import obstacle
from workbench_agent.worker.context import Failure, Skip, WorkerContext
from workbench_agent.worker.cuda_graph import held_mib
from workbench_agent.worker.device import TorchDevice
from workbench_agent.worker.memory.peak import PeakRss, is_out_of_memory, release_freed
from workbench_agent.workloads.ticks.compiled_field import CompiledWindow
from workbench_agent.workloads.ticks.field_model import BYTE_VALUES, HIDDEN, eager_window
from workbench_agent.workloads.ticks.trainer import StreamTrainer

_WORTHWHILE_GAIN = 1.05
# The copies of its field that a stream holds for each tick of a window, with the allocator's slack.
_FIELDS_HELD = {"eager": 40, "compiled": 6}


def run(job: WorkerContext, options: TicksOptions) -> None:
    device = TorchDevice(job)
    if options.threads:
        torch.set_num_threads(options.threads)
    modes = list(options.mode_names)
    if "compiled" in modes and (reason := obstacle(device)):
        modes.remove("compiled")
        if not modes:
            raise Skip(f"{reason}.")
        job.emit(Note(message=f"The compiled mode is left out: {reason}.", code="mode_left_out"))
    points = 0
    for done, mode in enumerate(modes):
        for point in sweep(job, options, mode, _Mode(job, options, device, mode).measure):
            job.emit(replace(point, progress=(done + (point.progress or 0)) / len(modes)))
            points += 1
    if not points:
        raise MemoryError


def sweep(job: WorkerContext, options: TicksOptions, mode: str, measure: Callable[[int], Ticks]) -> Iterator[Ticks]:
    listed = sorted(set(options.batch_sizes))
    doubled = (listed[-1] * 2**times for times in itertools.count(1)) if options.grow else ()
    last: Ticks | None = None
    for count, size in enumerate(itertools.chain(listed, doubled), 1):
        try:
            point = measure(size)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            cause = f" ({error})" if isinstance(error, _WouldNotFit) else ""
            end = f"ends at B = {last.B}" if last else "has no points"
            message = f"Out of memory at B = {size} in {mode} mode{cause}, so its sweep {end}."
            job.emit(Note(message=message, code="sweep_out_of_memory"))
            return
        gain = point.ticks_per_s * size / (last.ticks_per_s * last.B) if last else math.inf
        is_level = count > len(listed) and gain < _WORTHWHILE_GAIN
        last = replace(point, progress=1.0 if is_level else count / (max(count, len(listed)) + options.grow))
        yield last
        if is_level:
            message = f"Doubling B to {size} changed bytes/s by {gain - 1:+.1%} in {mode} mode, so its sweep ends."
            job.emit(Note(message=message, code="sweep_levelled_off"))
            return


def estimated_bytes(size: int, options: TicksOptions, mode: str) -> int:
    """What a point adds to a CPU worker's memory: the backward pass keeps every tick of a window."""
    values_per_tick = _FIELDS_HELD[mode] * options.d_model**2 + 4 * (HIDDEN + BYTE_VALUES)
    text_bytes = 3 * 8 * (options.window + options.repeat * options.ticks)
    model_bytes = 6 * 4 * HIDDEN * options.d_model**2
    return size * (4 * values_per_tick * (options.window + 1) + text_bytes) + model_bytes


class _WouldNotFit(MemoryError):
    pass


class _Mode:
    def __init__(self, job: WorkerContext, options: TicksOptions, device: TorchDevice, name: str) -> None:
        self._job, self._options, self._device, self._name = job, options, device, name
        self._compiled = CompiledWindow(device) if name == "compiled" else None

    def measure(self, size: int) -> Ticks:
        options, device = self._options, self._device
        release_freed()
        self._check_memory(size)
        compile_s = self._compile(size)
        self._job.phase(f"B = {size}, {self._name}")
        peak_rss = PeakRss()
        device.reset_peak_memory()
        graphed = self._compiled is not None and device.is_cuda
        streams = StreamTrainer(size, options, device, self._compiled or eager_window, graphed=graphed)
        capture_s = streams.warm_up()
        seconds, cpu_seconds = [], []
        for _ in range(options.repeat):
            device.synchronize()
            started, cpu_started = time.perf_counter(), time.process_time()
            streams.advance(options.ticks // options.window)
            device.synchronize()
            seconds.append(time.perf_counter() - started)
            cpu_seconds.append(time.process_time() - cpu_started)
        loss = streams.loss.item()
        if math.isnan(loss):
            raise Failure(
                f"The loss became NaN at B = {size}, which this model does not do on a sound device; check it."
            )
        streamed = size * options.ticks
        cuda_peak_mb = device.peak_memory_mib()
        return Ticks(
            B=size,
            mode=self._name,
            device=device.kind,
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
            cuda_peak_mb=max(cuda_peak_mb or 0, held_mib()) if graphed else cuda_peak_mb,
            compile_s=None if compile_s is None else compile_s + capture_s,
            loss=loss,
        )

    def _compile(self, size: int) -> float | None:
        if not self._compiled:
            return None
        self._job.phase(f"compiling for B = {size}")
        started = time.perf_counter()
        self._compiled.compile(self._options.d_model, size)
        return time.perf_counter() - started

    def _check_memory(self, size: int) -> None:
        if budget := self._job.budget:
            needed = psutil.Process().memory_info().rss + estimated_bytes(size, self._options, self._name)
            share = max(budget.available_bytes, 0) / budget.worker_count()
            if needed > share:
                raise _WouldNotFit(f"not tried: it needs about {needed / 2**30:,.1f} GiB of {share / 2**30:,.1f}")
