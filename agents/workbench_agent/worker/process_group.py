"""The ranks of a job that measures communication: how they meet, what carries their data, and how they compare."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.distributed as dist

from workbench_agent.worker.context import Failure, WorkerContext
from workbench_agent.worker.device import TorchDevice
from workbench_agent.worker.nccl_log import common_transport, nccl_log, network_in
from workbench_agent.worker.stop_signal import leave_ranks

_NAME_BYTES = 64


@dataclass(frozen=True)
class RankGroup:
    device: TorchDevice
    transport: str | None
    link_gbit: float | None


@contextmanager
def process_group(job: WorkerContext) -> Iterator[RankGroup]:
    if job.spec.world_size < 2:
        raise Failure("One rank has no bandwidth to measure; run this on two devices or more.")
    # NCCL names a network on one node too, but sends nothing over it there.
    has_network = not job.spec.on_cpu and len(job.spec.nodes) > 1
    limit = job.spec.work.link_limit_bit_s
    with nccl_log() if has_network else nullcontext() as log:
        device = TorchDevice(job)
        job.phase(f"connecting {job.spec.world_size} ranks")
        device.join_ranks()
        yield RankGroup(
            device, find_transport(job, device, log) if has_network else None, limit / 1e9 if limit else None
        )
        leave_ranks()


def gather(device: TorchDevice, own: Sequence[float]) -> list[list[float]]:
    """Every rank's numbers, on every rank."""
    mine = torch.tensor(own, dtype=torch.float64, device=device.torch)
    rows = [torch.empty_like(mine) for _ in range(dist.get_world_size())]
    dist.all_gather(rows, mine)
    return [row.tolist() for row in rows]


def find_transport(job: WorkerContext, device: TorchDevice, log: Path | None) -> str | None:
    own = list((network_in(log) or "").encode()[:_NAME_BYTES].ljust(_NAME_BYTES))
    transport = common_transport([bytes(map(int, row)).decode(errors="replace").strip() for row in gather(device, own)])
    if transport is None:
        job.note(
            "NCCL's log did not name every rank's network, so the transport is not known. "
            "If you set NCCL_DEBUG, set it to INFO and give NCCL_DEBUG_FILE a name such as /tmp/nccl.%h.%p."
        )
    return transport
