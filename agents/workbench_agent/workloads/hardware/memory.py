"""Copy bandwidth of a device's memory, and then patterns over most of it."""

import torch

from workbench.catalog.memory import MemoryOptions
from workbench_agent.worker.context import WorkerContext
from workbench_agent.worker.device import TorchDevice
from workbench_agent.worker.sustained import seconds_per_call
from workbench_agent.workloads.hardware.patterns import FIXED, count_wrong, distinct_words

_OBSERVATIONS = 10
_CHUNK_WORDS = 2**25  # 256 MiB, which bounds the temporaries of a check
_CHECK_BYTES = 2**30  # left free for those
_COPY_PROGRESS = 0.6


def run(job: WorkerContext, options: MemoryOptions) -> None:
    device = TorchDevice(job)
    job.phase("copying")
    wrong = _copy(job, device, options)
    if device.is_cuda:
        device.reset_peak_memory()  # which returns the copy's buffers to the driver
        free_bytes, total_bytes = torch.cuda.mem_get_info(device.torch)
        covered_bytes = max(0, min(int(options.fill * free_bytes), free_bytes - _CHECK_BYTES))
        if free_bytes < total_bytes / 2:
            job.note(
                "Another process holds most of a GPU's memory, so the patterns covered only the rest.",
                changes_work=True,
            )
    else:
        covered_bytes = 2 * options.size
    job.phase(f"writing patterns over {covered_bytes / 2**30:.1f} GiB")
    _check_patterns(job, device, max(1, covered_bytes // 8), wrong)


def _copy(job: WorkerContext, device: TorchDevice, options: MemoryOptions) -> int:
    source = distinct_words(max(1, options.size // 8), 0, device.torch)
    target = torch.empty_like(source)
    timings = seconds_per_call(
        device, lambda: target.copy_(source), options.seconds / 5, options.seconds, _OBSERVATIONS
    )
    for number, seconds in enumerate(timings, 1):
        moved_bytes = 2 * source.nbytes  # each is read and written
        job.metric("memory_gb_s", moved_bytes / seconds / 1e9, progress=_COPY_PROGRESS * number / _OBSERVATIONS)
    return sum(map(count_wrong, torch.split(target, _CHUNK_WORDS), torch.split(source, _CHUNK_WORDS)))


def _check_patterns(job: WorkerContext, device: TorchDevice, words: int, wrong: int) -> None:
    """All chunks are written before any is read, so that the reads come from memory and not from a cache."""
    chunks = {
        first: torch.empty(min(_CHUNK_WORDS, words - first), dtype=torch.int64, device=device.torch)
        for first in range(0, words, _CHUNK_WORDS)
    }
    patterns = (*FIXED, None)
    for number, pattern in enumerate(patterns, 1):
        for first, chunk in chunks.items():
            if pattern is None:
                chunk.copy_(distinct_words(len(chunk), first, device.torch))
            else:
                chunk.fill_(pattern)
        for first, chunk in chunks.items():
            wrong += count_wrong(chunk, distinct_words(len(chunk), first, device.torch) if pattern is None else pattern)
        job.metric("wrong_results", wrong, progress=_COPY_PROGRESS + (1 - _COPY_PROGRESS) * number / len(patterns))
