"""Says that a job will not fit its device before it allocates, with the setting to try."""

import logging
from collections.abc import Callable
from typing import TypeVar

import psutil
import torch

from workbench.catalog.base import BatchedOptions
from workbench_agent.worker.context import Failure, OutOfMemory, WorkerContext
from workbench_agent.worker.memory.budget import MemoryBudget
from workbench_agent.worker.memory.estimate import JobDevice, MemoryEstimate

OptionsType = TypeVar("OptionsType", bound=BatchedOptions)
GIB = 2**30
# What an estimate does not see: the allocator's slack, and the kernels' code and workspaces.
_HOST_SLACK = 1.15
_HOST_FIXED_BYTES = GIB // 2
_GPU_SLACK = 1.05
_GPU_FIXED_BYTES = 1.5 * GIB
_NCCL_BYTES = 1.25 * GIB
# A step's tensors depend on the kernels that the GPU picks. A job is refused only if it is too large with half of them.
_CERTAIN_SHARE = 0.5
_SUGGESTED_SHARE = 0.9  # of the batch that would just fit

_log = logging.getLogger(__name__)


def check_memory(
    job: WorkerContext, options: OptionsType, estimate: Callable[[OptionsType, JobDevice], MemoryEstimate]
) -> None:
    target = JobDevice(on_gpu=not job.spec.on_cpu, ranks=job.spec.world_size)
    if target.on_gpu:
        job.phase("estimating memory")
        _check_gpu(job, options, lambda changed: estimate(changed, target))
    elif job.budget:
        job.phase("estimating memory")
        _check_host(job, job.budget, options, lambda changed: estimate(changed, target))


def gpu_bytes(estimate: MemoryEstimate, ranks: int) -> float:
    """The peak that nvidia-smi should show."""
    fixed = _GPU_FIXED_BYTES + (_NCCL_BYTES if ranks > 1 else 0)
    return fixed + (estimate.model_bytes + estimate.step_bytes) * _GPU_SLACK


def _check_gpu(job: WorkerContext, options: OptionsType, estimate: Callable[[OptionsType], MemoryEstimate]) -> None:
    try:
        found = estimate(options)
    except Failure:
        raise
    except Exception as error:
        # The GPU itself refuses what it cannot hold, so a job is better run without an estimate than not at all.
        _log.warning("Its memory could not be estimated: %r", error)
        return
    ranks = job.spec.world_size
    needed, capacity = gpu_bytes(found, ranks), torch.cuda.get_device_properties(job.local_rank).total_memory
    if needed <= capacity:
        return
    flag = _fitting_flag(options, needed, gpu_bytes(estimate(options.with_batch(1)), ranks), capacity)
    remedy = f"try {job.override(flag)}" if flag else "use GPUs with more memory."
    sizes = f"it needs about {needed / GIB:,.1f} GiB on each GPU, and this one has {capacity / GIB:,.1f}"
    if found.model_bytes + _CERTAIN_SHARE * found.step_bytes > capacity:
        raise OutOfMemory(f"Out of memory before starting: {sizes}; {remedy}")
    job.note(f"It may run out of memory: by an estimate {sizes}. If it does, {remedy}")


def _check_host(
    job: WorkerContext, budget: MemoryBudget, options: OptionsType, estimate: Callable[[OptionsType], MemoryEstimate]
) -> None:
    """Linux grants any allocation and swaps or kills later, so here the estimate always decides."""

    def host_bytes(found: MemoryEstimate) -> float:
        fixed = psutil.Process().memory_info().rss - budget.inherited_bytes + _HOST_FIXED_BYTES
        return fixed + (found.model_bytes + found.step_bytes) * _HOST_SLACK

    needed, workers = host_bytes(estimate(options)), budget.worker_count()
    share = budget.available_bytes / workers
    if needed <= share:
        return
    flag = _fitting_flag(options, needed, host_bytes(estimate(options.with_batch(1))), share)
    smaller = f", or {job.override(flag)}" if flag else ""
    remedy = "free some." if job.spec.work.smoke else f"try --smoke{smaller}"
    each = f" in each of {workers} processes" if workers > 1 else ""
    raise OutOfMemory(
        f"Out of memory before starting: it needs about {needed / GIB:,.1f} GiB{each}, and "
        f"{max(budget.available_bytes, 0) / GIB:,.1f} GiB is available; {remedy}"
    )


def _fitting_flag(options: BatchedOptions, needed: float, needed_at_one: float, capacity: float) -> str | None:
    """A batch that fits, taking memory as linear in it. If none does, whatever else the workload can shrink."""
    if needed_at_one > capacity or needed <= needed_at_one:
        return options.with_batch(1).lower_memory_flag()
    fitting = 1 + (options.batch - 1) * (capacity - needed_at_one) / (needed - needed_at_one)
    return f"{options.batch_flag}={max(1, int(_SUGGESTED_SHARE * fitting))}"
