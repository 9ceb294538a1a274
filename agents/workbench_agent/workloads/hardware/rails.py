"""Bandwidth between device i of one node and device i of another, with all devices sending at once."""

import os

import torch
import torch.distributed as dist

from workbench.catalog.rails import RailsOptions
from workbench_agent.nccl_config import nccl_settings
from workbench_agent.worker.context import Failure, WorkerContext
from workbench_agent.worker.device import TorchDevice
from workbench_agent.worker.process_group import gather, process_group
from workbench_agent.workloads.hardware.patterns import count_wrong, distinct_words

_OBSERVATIONS = 5
_WARMUP_MESSAGES = 2  # the first connects, and a switch or shaper may let a burst through
_MOST_MESSAGES = 2000  # in one observation
_NCCL_DEFAULTS = {
    "NCCL_MNNVL_ENABLE": "0",  # in an NVL72 rack, NVLink would carry the data past the adapters
    "NCCL_NCHANNELS_PER_NET_PEER": "8",  # NCCL gives one peer few channels, since it expects many peers at once
}


def run(job: WorkerContext, options: RailsOptions) -> None:
    spec = job.spec
    if len(spec.nodes) != 2:
        raise Failure("It runs between two nodes; remove num_machines from its entry.")
    chosen = nccl_settings(os.environ)
    os.environ.update({name: value for name, value in _NCCL_DEFAULTS.items() if name not in chosen})
    on_first = spec.processes if spec.node_rank == 0 else spec.first_rank
    rails = min(on_first, spec.world_size - on_first)
    # Where one node has more devices than the other, those that are left over send nothing.
    partner = None if job.local_rank >= rails else job.local_rank + (on_first if spec.node_rank == 0 else 0)
    with process_group(job) as group:
        transport = None if group.link_gbit else group.transport  # a link limit forces sockets
        words = max(1, options.size // 8)
        directions = []
        for sender in (0, 1):
            job.phase(f"{spec.nodes[sender]} sends to {spec.nodes[1 - sender]}")
            directions.append(
                _send(job, group.device, partner, words, options.seconds, sending=spec.node_rank == sender)
            )
        # A link is as good as its slower direction.
        for number, seconds in enumerate(map(max, *directions), 1):
            if seconds:
                gpu, peer = spec.devices[job.local_rank], spec.nodes[1 - spec.node_rank]
                gb_s, progress = 8 * words / seconds / 1e9, number / _OBSERVATIONS
                job.metric("rail_gb_s", gb_s, gpu=gpu, peer=peer, transport=transport, progress=progress)


def _send(
    job: WorkerContext, device: TorchDevice, partner: int | None, words: int, seconds: float, *, sending: bool
) -> list[float]:
    """The seconds of one message in each observation, as its receiver saw them. Every rank calls this."""
    expected = distinct_words(words, 0, device.torch)
    buffer = expected if sending else torch.zeros_like(expected)

    def timed(messages: int) -> list[float]:
        if partner is None:
            return [0.0] * messages
        move = dist.send if sending else dist.recv
        return device.time_each(lambda: move(buffer, partner), messages)

    # A send ends once its data is in a buffer, so only the receiver knows how long the wire took.
    receiver = job.rank if partner is None or not sending else partner
    trial = timed(_WARMUP_MESSAGES + 2)[_WARMUP_MESSAGES:]
    [message_s] = gather(device, [sum(trial) / len(trial)])[receiver]
    count = min(_MOST_MESSAGES, max(1, round(seconds / _OBSERVATIONS / message_s))) if message_s else 1
    times = timed(_WARMUP_MESSAGES + count * _OBSERVATIONS)[_WARMUP_MESSAGES:]
    means = [sum(times[start : start + count]) / count for start in range(0, len(times), count)]
    wrong = 0 if partner is None else count_wrong(buffer, expected)
    rows = gather(device, [wrong, *means])
    if corrupted := sum(row[0] for row in rows):
        raise Failure(f"{corrupted:,.0f} words arrived changed; check the adapters and cables between these nodes.")
    return rows[receiver][1:]
