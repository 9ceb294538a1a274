"""Chooses how many layers a training step recomputes, from the memory that a step is seen to take."""

import math
from collections.abc import Callable
from typing import Any

import psutil
import torch
from torch import Tensor

from workbench_agent.worker.context import WorkerContext
from workbench_agent.worker.device import TorchDevice
from workbench_agent.worker.memory.peak import PeakRss, is_out_of_memory, release_freed
from workbench_agent.worker.process_group import gather
from workbench_agent.workloads.llm.model import NextTokenLoss

_USABLE_SHARE = 0.9  # the rest is for the allocator's slack


def recompute_least(job: WorkerContext, device: TorchDevice, model: NextTokenLoss, step: Callable[[], object]) -> None:
    """Sets `model.recomputed_layers`. A step must have run before, so that the optimizer's state exists."""
    layers = len(model.layers)
    peak_bytes, layer_bytes = _measure_step(device, model, step)
    spare_bytes = _USABLE_SHARE * capacity_bytes(job, device) - peak_bytes
    kept = 1 + math.floor(min(spare_bytes / layer_bytes, layers - 1))
    if job.spec.world_size > 1:
        kept = int(min(own for (own,) in gather(device, [kept])))
    model.recomputed_layers = layers - max(kept, 0)
    while True:
        try:
            step()
            return
        except (MemoryError, RuntimeError) as error:
            # Several ranks cannot try again, since the others would be waiting in a collective.
            if not is_out_of_memory(error) or model.recomputed_layers == layers or job.spec.world_size > 1:
                raise
        model.zero_grad()
        release_freed()
        device.reset_peak_memory()
        tried, model.recomputed_layers = model.recomputed_layers, math.ceil((model.recomputed_layers + layers) / 2)
        job.note(f"Recomputing {tried} of {layers} layers ran out of memory, so {model.recomputed_layers} were chosen.")


def capacity_bytes(job: WorkerContext, device: TorchDevice) -> float:
    """What this process can hold. Another process's part of a GPU is not in it."""
    if device.is_cuda:
        return torch.cuda.mem_get_info(device.torch)[0] + torch.cuda.memory_reserved(device.torch)
    return job.budget.available_bytes / job.budget.worker_count() if job.budget else math.inf


def _measure_step(device: TorchDevice, model: NextTokenLoss, step: Callable[[], object]) -> tuple[float, int]:
    """With only the last layer kept: the peak until its backward pass ends, and what it keeps for that.

    The step's own peak comes later, with all the gradients. By then, the layers have released what they kept.
    """
    layer = model.layers[-1]
    forward = layer.forward
    peaks: list[float] = []
    saved_bytes: dict[int, int] = {}
    peak_bytes = _peak_from_now(device)

    def counted_forward(hidden: Tensor, **inputs: Any) -> Any:
        weights = {weight.untyped_storage() for weight in layer.parameters()}
        saved_bytes.clear()

        def count(tensor: Tensor) -> Tensor:
            if (storage := tensor.untyped_storage()) not in weights:
                saved_bytes[id(storage)] = storage.nbytes()
            return tensor.detach()

        if hidden.requires_grad:
            hidden.register_hook(lambda _: peaks.append(peak_bytes()))  # type: ignore[no-untyped-call]
        with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
            return forward(hidden, **inputs)

    model.recomputed_layers = len(model.layers) - 1
    layer.forward = counted_forward
    step()
    layer.forward = forward
    return max(peaks, default=peak_bytes()), sum(saved_bytes.values())


def _peak_from_now(device: TorchDevice) -> Callable[[], float]:
    if device.is_cuda:
        device.reset_peak_memory()
        return lambda: torch.cuda.max_memory_allocated(device.torch)
    peak = PeakRss()
    return lambda: 2**20 * (peak.mib() or 0) or psutil.Process().memory_info().rss
