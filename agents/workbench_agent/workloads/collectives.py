"""An allreduce over message sizes, with nccl-tests' definitions of bandwidth."""

import math
import statistics
from collections.abc import Sequence

import msgspec
import torch
import torch.distributed as dist

from workbench.protocol.events import Collective
from workbench.protocol.options import CollectivesOptions
from workbench_agent.workloads.device import Device
from workbench_agent.workloads.job import Failure, Job

_ELEMENT_BYTES = 4
# A prime, so that a block delivered to the wrong offset shows. Sums stay exact in float32 up to 5,000 ranks.
_PERIOD = 251
_CHUNK_ELEMENTS = _PERIOD * 4096


def run(job: Job, options: CollectivesOptions) -> None:
    if job.order.world_size < 2:
        raise Failure("One rank has no bandwidth to measure; run this on two devices or more.")
    device = Device(job)
    job.phase(f"connecting {job.order.world_size} ranks")
    device.join_ranks()
    sizes = message_sizes(options)
    wrong = 0
    for done, size in enumerate(sizes, 1):
        job.phase(f"{options.collective} of {size:,} bytes")
        result = _measure(size, options, device)
        wrong += result.wrong or 0
        job.emit(msgspec.structs.replace(result, nodes=job.order.nodes, progress=done / len(sizes)))
    # No rank may close its connections while another is still reading from them.
    dist.barrier()
    dist.destroy_process_group()
    if wrong:
        raise Failure(
            f"{options.collective} gave {wrong:,} wrong values; check these devices and the links between them."
        )


def message_sizes(options: CollectivesOptions) -> list[int]:
    sizes, size = [], options.minbytes
    while size <= options.maxbytes:
        sizes.append(size - size % _ELEMENT_BYTES)
        size *= options.stepfactor
    return sizes


def summarise(size: int, seconds_by_rank: Sequence[Sequence[float]]) -> Collective:
    """An iteration lasts as long as its slowest rank."""
    ranks = len(seconds_by_rank)
    slowest = sorted(map(max, zip(*seconds_by_rank, strict=True)))
    median = statistics.median(slowest)
    algbw_gb_s = size / median / 1e9
    return Collective(
        op="all_reduce",
        ranks=ranks,
        bytes=size,
        time_us=median * 1e6,
        p99_us=slowest[math.ceil(0.99 * len(slowest)) - 1] * 1e6,
        rank_time_us=tuple(statistics.median(seconds) * 1e6 for seconds in seconds_by_rank),
        algbw_gb_s=algbw_gb_s,
        busbw_gb_s=algbw_gb_s * 2 * (ranks - 1) / ranks,
        iters=len(slowest),
        dtype="float32",
        in_place=True,
    )


def fill(buffer: torch.Tensor, rank: int) -> None:
    values = _pattern(buffer) + rank + 1
    for chunk in torch.split(buffer, _CHUNK_ELEMENTS):
        chunk.copy_(values[: len(chunk)])


def count_wrong(buffer: torch.Tensor, ranks: int) -> int:
    """How many elements are not the sum of what `fill` gave each rank. By chunks, to need little more memory."""
    expected = _pattern(buffer) * ranks + ranks * (ranks + 1) // 2
    return sum(int((chunk != expected[: len(chunk)]).sum()) for chunk in torch.split(buffer, _CHUNK_ELEMENTS))


def _pattern(buffer: torch.Tensor) -> torch.Tensor:
    return (torch.arange(min(len(buffer), _CHUNK_ELEMENTS), device=buffer.device) % _PERIOD).to(buffer.dtype)


def _measure(size: int, options: CollectivesOptions, device: Device) -> Collective:
    rank, ranks = dist.get_rank(), dist.get_world_size()
    buffer = torch.empty(size // _ELEMENT_BYTES, dtype=torch.float32, device=device.torch)
    fill(buffer, rank)
    # The warm-up runs straight into the timed calls, so the ranks start those in step without a barrier.
    calls = device.time_each(lambda: dist.all_reduce(buffer), options.warmup_iters + options.iters)
    fill(buffer, rank)
    dist.all_reduce(buffer)
    own = [count_wrong(buffer, ranks), *calls[options.warmup_iters :]]
    mine = torch.tensor(own, dtype=torch.float64, device=device.torch)
    gathered = [torch.empty_like(mine) for _ in range(ranks)]
    dist.all_gather(gathered, mine)
    rows = [row.tolist() for row in gathered]
    result = summarise(size, [row[1:] for row in rows])
    return msgspec.structs.replace(result, wrong=int(sum(row[0] for row in rows)), backend=device.backend)
