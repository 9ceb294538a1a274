"""Collective operations over message sizes and types, with nccl-tests' definitions of bandwidth."""

import itertools
import math
import os
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.distributed as dist
from msgspec.structs import replace

from workbench.catalog import CollectivesOptions
from workbench.protocol.events import Collective, Note
from workbench_agent.nccl_config import nccl_settings
from workbench_agent.worker.context import Failure, Skip, WorkerContext
from workbench_agent.worker.device import TorchDevice
from workbench_agent.worker.process_group import RankGroup, gather, process_group
from workbench_agent.workloads.collectives.operations import OPERATIONS

# Given another type, Gloo may abort the process, so it cannot be asked by trying.
_GLOO_DTYPES = ("float32", "float16", "bfloat16", "float64", "int8", "uint8", "int32", "int64")
_REFUSALS = ("not support", "unsupported", "not implemented", "invalid scalar type", "unconvertible nccl type")
_FP8_CAPABILITY = 9
# NCCL copies 16 bytes at a time only between aligned addresses, so nccl-tests rounds each rank's part to that.
_PART_BYTES = 16
# A shaper lets a burst through at full speed after a pause. Warm-up must use that up, or small messages beat the limit.
_BURST_BYTES = 4 * 2**20
_BURST_ITERS = 1000
_QUEUED_BYTES = 256 * 2**20  # enough to keep any fabric busy, and little enough for a slow one to finish in time


class Case(NamedTuple):
    op: str
    dtype: str
    size: int


def run(job: WorkerContext, options: CollectivesOptions) -> None:
    wrong: Counter[str] = Counter()
    algorithm = choose_algorithm(job, options)
    with process_group(job) as group:
        cases, reasons = _plan(options, group.device)
        for reason in reasons:
            job.emit(Note(message=reason, code="collective_left_out"))
        if group.device.backend == "gloo" and any(case.op == "reduce_scatter" for case in cases):
            job.note("Gloo's reduce_scatter is a whole allreduce, which moves twice the bytes that its busbw counts.")
        for done, case in enumerate(cases, 1):
            job.phase(f"{case.op} of {case.size:,} bytes of {case.dtype}")
            result = _measure(case, options, group)
            wrong[case.op] += result.wrong or 0
            job.emit(replace(result, algorithm=algorithm, nodes=job.spec.nodes, progress=done / len(cases)))
    if not cases:
        raise Skip(" ".join(reasons))
    if wrong.total():
        raise Failure(
            f"{', '.join(+wrong)} gave {wrong.total():,} wrong values; check these devices and the links between them."
        )


def choose_algorithm(job: WorkerContext, options: CollectivesOptions) -> str | None:
    """Returns the NCCL_ALGO in force. NCCL reads it once, so this comes before the ranks connect."""
    if job.spec.on_cpu:
        return None
    algorithm = nccl_settings(os.environ).get("NCCL_ALGO")
    if options.pairwise and not algorithm:
        # Between two nodes NCCL picks Tree, whose busbw can be twice what the wire carries, and so hides a slow link.
        algorithm = os.environ["NCCL_ALGO"] = "Ring"
        job.note(
            "NCCL_ALGO was set to Ring, so that busbw is the speed of the link; set it yourself to choose another."
        )
    return algorithm


def message_sizes(options: CollectivesOptions, unit: int) -> list[int]:
    """Each is rounded down to whole units."""
    sizes, size = [], options.minbytes
    while size <= options.maxbytes:
        if size >= unit:
            sizes.append(size - size % unit)
        size *= options.stepfactor
    return sizes


def summarise(case: Case, seconds_by_rank: Sequence[Sequence[float]]) -> Collective:
    """An iteration lasts as long as its slowest rank."""
    ranks = len(seconds_by_rank)
    slowest = sorted(map(max, zip(*seconds_by_rank, strict=True)))
    median = statistics.median(slowest)
    algbw_gb_s = case.size / median / 1e9
    return Collective(
        op=case.op,
        ranks=ranks,
        bytes=case.size,
        time_us=median * 1e6,
        p99_us=slowest[math.ceil(0.99 * len(slowest)) - 1] * 1e6,
        rank_time_us=tuple(statistics.median(seconds) * 1e6 for seconds in seconds_by_rank),
        algbw_gb_s=algbw_gb_s,
        busbw_gb_s=algbw_gb_s * OPERATIONS[case.op].bus_factor(ranks),
        iters=len(slowest),
        dtype=case.dtype,
        in_place=OPERATIONS[case.op].in_place,
    )


def refusal(op: str, dtype: str, device: TorchDevice) -> str | None:
    """Why the backend cannot do this, if it cannot. It refuses before it sends, and on every rank alike."""
    if device.backend == "gloo" and dtype not in _GLOO_DTYPES:
        return "Gloo has no such type"
    if dtype.startswith("float8") and op in ("all_reduce", "reduce_scatter"):
        # NCCL's own refusal is an "invalid argument", and on a mixed fleet only some ranks would get it.
        [oldest] = min(gather(device, [torch.cuda.get_device_capability(device.torch)[0]]))
        if oldest < _FP8_CAPABILITY:
            return f"NCCL reduces FP8 only from compute capability {_FP8_CAPABILITY}.0"
    try:
        OPERATIONS[op](dist.get_world_size(), getattr(torch, dtype), device.torch)()
    except (RuntimeError, TypeError) as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        if not any(sign in cause.lower() for sign in _REFUSALS):
            raise
        return cause
    return None


def _plan(options: CollectivesOptions, device: TorchDevice) -> tuple[list[Case], list[str]]:
    """What can be measured, and a sentence for each reason why something cannot."""
    cases: list[Case] = []
    left_out = defaultdict(list)
    for op, dtype in itertools.product(options.operations, options.dtypes):
        # The operations that are out of place here are those that divide the array among the ranks.
        unit = getattr(torch, dtype).itemsize if OPERATIONS[op].in_place else _PART_BYTES * dist.get_world_size()
        sizes = message_sizes(options, unit)
        reason = refusal(op, dtype, device)
        if not reason and not sizes:
            reason = f"it needs {unit} bytes or more, so raise --maxbytes"
        if reason:
            left_out[dtype, reason].append(op)
        else:
            cases += [Case(op, dtype, size) for size in sizes]
    return cases, [f"Left out {', '.join(ops)} of {dtype}: {reason}." for (dtype, reason), ops in left_out.items()]


def _measure(case: Case, options: CollectivesOptions, group: RankGroup) -> Collective:
    device, dtype = group.device, getattr(torch, case.dtype)
    operation = OPERATIONS[case.op](case.size // dtype.itemsize, dtype, device.torch)
    warmup = options.warmup_iters
    if group.link_gbit:
        warmup = max(warmup, min(math.ceil(_BURST_BYTES / case.size), _BURST_ITERS))
    dist.barrier()
    # The warm-up runs straight into the timed calls, so no pause lets a queue drain or a shaper save up.
    seconds = device.time_each(operation, warmup + options.iters, ahead=max(2, _QUEUED_BYTES // case.size))[warmup:]
    # A rank that began to check now would take cores from those still in their last call.
    dist.barrier()
    rows = gather(device, [operation.check(), *seconds])
    return replace(
        summarise(case, [row[1:] for row in rows]),
        wrong=int(sum(row[0] for row in rows)),
        backend=device.backend,
        transport=group.transport,
        link_gbit=group.link_gbit,
    )
