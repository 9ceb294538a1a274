"""Copies to, from and between GPUs. The GPUs take turns, since several may share one PCIe switch."""

import torch
import torch.distributed as dist

from workbench.catalog.transfer import TransferOptions
from workbench_agent.worker.context import Skip, WorkerContext
from workbench_agent.worker.device import TorchDevice
from workbench_agent.worker.stop_signal import leave_ranks
from workbench_agent.worker.sustained import seconds_per_call
from workbench_agent.workloads.hardware.patterns import count_wrong, distinct_words

_OBSERVATIONS = 5


def run(job: WorkerContext, options: TransferOptions) -> None:
    if job.spec.on_cpu:
        raise Skip("A CPU has no device memory to copy to.")
    device = TorchDevice(job)
    if job.spec.world_size == 1:
        _measure(job, device, options)
        return
    device.join_ranks()
    for turn, gpu in enumerate(job.spec.devices):
        job.phase(f"GPU {gpu}")
        if turn == job.local_rank:
            _measure(job, device, options)
        dist.barrier()
    leave_ranks()


def _measure(job: WorkerContext, device: TorchDevice, options: TransferOptions) -> None:
    gpus, own = job.spec.devices, job.local_rank

    def time_copies(metric: str, target: torch.Tensor, source: torch.Tensor, peer: str | None = None) -> None:
        timings = seconds_per_call(
            device, lambda: target.copy_(source, non_blocking=True), options.seconds / 5, options.seconds, _OBSERVATIONS
        )
        for seconds in timings:
            job.metric(metric, source.nbytes / seconds / 1e9, gpu=gpus[own], peer=peer, progress=own / len(gpus))

    # With `pin_numa`, this process runs on the GPU's own NUMA node, and so its pinned memory lies there.
    sent = distinct_words(max(1, options.size // 8), 0, torch.device("cpu")).pin_memory()
    returned = torch.zeros_like(sent).pin_memory()
    on_device = torch.zeros_like(sent, device=device.torch)
    time_copies("host_to_device_gb_s", on_device, sent)
    time_copies("device_to_host_gb_s", returned, on_device)
    expected = distinct_words(len(sent), 0, device.torch)
    wrong = count_wrong(returned.to(device.torch), expected)
    # Two neighbours tell a GPU that is slow from one that only has a slow neighbour.
    for other in sorted({(own - 1) % len(gpus), (own + 1) % len(gpus)} - {own}):
        if torch.cuda.can_device_access_peer(own, other):
            on_peer = torch.zeros_like(on_device, device=device.visible[other])
            time_copies("peer_gb_s", on_peer, on_device, f"GPU {gpus[other]}")
            wrong += count_wrong(on_peer.to(device.torch), on_device)
    job.metric("wrong_results", wrong, gpu=gpus[own], progress=(own + 1) / len(gpus))
