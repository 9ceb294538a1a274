"""Copies to, from and between GPUs. They take turns, since several may share one PCIe switch.

One process drives them all. A copy to a GPU on which another process runs a kernel would wait for its time slices.
"""

import json
import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import torch

from workbench.catalog.transfer import TransferOptions
from workbench.protocol.jobs import GPU_CORES_VARIABLE
from workbench_agent.worker.context import Failure, Skip, WorkerContext
from workbench_agent.worker.device import TorchDevice
from workbench_agent.worker.sustained import seconds_per_call
from workbench_agent.workloads.hardware.patterns import count_wrong, distinct_words

_OBSERVATIONS = 5
_FASTER = 1.5  # a peer with twice the links is faster by more than this

Route = tuple[int, ...]  # the GPUs that a copy passed through


def run(job: WorkerContext, options: TransferOptions) -> None:
    if job.spec.on_cpu:
        raise Skip("A CPU has no device memory to copy to.")
    host = _HostBuffers(max(1, options.size // 8))
    wrong: dict[Route, int] = {}
    for index, gpu in enumerate(job.spec.devices):
        job.phase(f"GPU {gpu}")
        wrong |= _measure(job, options, index, *host.near(index))
    charged, undecided = charge_wrong_words(wrong)
    for gpu in job.spec.devices:
        job.metric("wrong_results", charged[gpu], gpu=gpu, progress=1)
    if undecided:
        first, second = undecided[0]
        raise Failure(
            f"Copies between GPU {first} and GPU {second} arrived changed; "
            "check their link, and the IOMMU and ACS settings of the PCIe bridges between them."
        )


def charge_wrong_words(wrong: Mapping[Route, int]) -> tuple[Counter[int], list[Route]]:
    """A bad copy between two GPUs counts against the one that was in more bad copies. A tie is left undecided."""
    bad = {route: words for route, words in wrong.items() if words}
    involved = Counter(gpu for route in bad for gpu in route)
    charged: Counter[int] = Counter()
    undecided: list[Route] = []
    for route, words in bad.items():
        if len(route) == 2 and involved[route[0]] == involved[route[1]]:
            undecided.append(route)
        else:
            charged[max(route, key=involved.__getitem__)] += words
    return charged, undecided


class _HostBuffers:
    """Two pinned buffers on each NUMA node. They are kept, since torch would hand a freed one out on another node."""

    def __init__(self, words: int) -> None:
        self._words = words
        self._gpu_cores: list[list[int]] = json.loads(os.environ.get(GPU_CORES_VARIABLE, "[]"))
        self._by_cores: dict[tuple[int, ...], tuple[torch.Tensor, torch.Tensor]] = {}

    def near(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        """A buffer of distinct words, and one of zeros. Linux puts new pages on the node of the thread that asks."""
        cores = tuple(self._gpu_cores[index]) if self._gpu_cores else ()
        if cores:
            os.sched_setaffinity(0, cores)
        if cores not in self._by_cores:
            words = distinct_words(self._words, 0, torch.device("cpu"))
            self._by_cores[cores] = words.pin_memory(), torch.empty_like(words).pin_memory()
        sent, returned = self._by_cores[cores]
        return sent, returned.zero_()


def _measure(
    job: WorkerContext, options: TransferOptions, index: int, sent: torch.Tensor, returned: torch.Tensor
) -> dict[Route, int]:
    """One GPU's turn. Returns the words that came back changed."""
    device = TorchDevice(replace(job, local_rank=index))
    gpus = job.spec.devices

    def time_copies(metric: str, target: torch.Tensor, source: torch.Tensor, peer: str | None = None) -> None:
        timings = seconds_per_call(
            device, lambda: target.copy_(source, non_blocking=True), options.seconds / 5, options.seconds, _OBSERVATIONS
        )
        for seconds in timings:
            job.metric(metric, source.nbytes / seconds / 1e9, gpu=gpus[index], peer=peer, progress=index / len(gpus))

    on_device = torch.zeros_like(sent, device=device.torch)
    time_copies("host_to_device_gb_s", on_device, sent)
    time_copies("device_to_host_gb_s", returned, on_device)
    expected = distinct_words(len(sent), 0, device.torch)
    wrong: dict[Route, int] = {(gpus[index],): count_wrong(returned.to(device.torch), expected)}
    # Two neighbours tell a GPU that is slow from one that only has a slow neighbour.
    others = [other for other in range(len(gpus)) if other != index and torch.cuda.can_device_access_peer(index, other)]
    trials_s = {other: _quickest_copy_s(device, other, expected) for other in others}
    for other in choose_peers(trials_s, {(index - 1) % len(gpus), (index + 1) % len(gpus)}):
        on_peer = torch.zeros_like(expected, device=device.visible[other])
        time_copies("peer_gb_s", on_peer, expected, f"GPU {gpus[other]}")
        wrong[gpus[index], gpus[other]] = count_wrong(on_peer.to(device.torch), expected)
    return wrong


def choose_peers(trials_s: Mapping[int, float], neighbours: set[int]) -> list[int]:
    """The neighbours, and any peer that is much faster: a cube mesh or a bridge need not follow the GPUs' numbers."""
    chosen = sorted(neighbours & trials_s.keys())
    best = min(trials_s, key=trials_s.__getitem__, default=None)
    if best is not None and all(_FASTER * trials_s[best] < trials_s[other] for other in chosen):
        chosen.append(best)
    return chosen


def _quickest_copy_s(device: TorchDevice, other: int, source: torch.Tensor) -> float:
    target = torch.empty_like(source, device=device.visible[other])
    return min(device.time_each(lambda: target.copy_(source, non_blocking=True), 3))
