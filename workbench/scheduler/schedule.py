"""Which jobs a benchmark becomes on a fleet. Pure: it starts nothing."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from workbench.protocol.events import Benchmark, JobStatus, Note, Run
from workbench.protocol.jobs import JobSpec
from workbench.suite.planning import Plan, UnknownDefinition, Unrunnable, plan, unmet_requirement


@dataclass(frozen=True)
class NodeResources:
    """A node as the schedule sees it. With no GPU, its devices are CPU slots."""

    node: str
    devices: tuple[int, ...]
    on_cpu: bool
    can_shape: bool = False
    gpus_out_of_reach: bool = False  # it seems to have some, but the driver fails or they are hidden
    gpu_bytes: int | None = None  # the memory of its smallest GPU


@dataclass(frozen=True)
class ScheduledJob:
    """One job: a spec for each of its nodes, or the reason that there is none."""

    job: str
    bench: str
    nodes: tuple[str, ...]
    specs: tuple[JobSpec, ...] = ()
    notes: tuple[Note, ...] = ()
    refusal: tuple[JobStatus, str] | None = None
    round: int = 0
    attempt: int = 1
    retry_of: str | None = None


def groups(nodes: Sequence[NodeResources], size: int) -> list[list[Sequence[NodeResources]]]:
    """Rounds of disjoint groups. Nodes that are left over get a further round, with partners from the front."""
    whole = len(nodes) - len(nodes) % size
    rounds: list[list[Sequence[NodeResources]]] = [[nodes[start : start + size] for start in range(0, whole, size)]]
    if leftover := list(nodes[whole:]):
        rounds.append([[*leftover, *nodes[: size - len(leftover)]]])
    return rounds


def pairs(nodes: Sequence[NodeResources], most_rounds: int | None = None) -> list[list[Sequence[NodeResources]]]:
    """Every pair once, disjoint pairs at once: a round-robin tournament, in which an odd node out rests."""
    circle: list[int | None] = [*range(len(nodes)), *[None] * (len(nodes) % 2)]
    rounds: list[list[Sequence[NodeResources]]] = []
    for _ in range(len(circle) - 1)[:most_rounds]:
        facing = zip(circle[: len(circle) // 2], reversed(circle), strict=False)
        rounds.append([[nodes[min(a, b)], nodes[max(a, b)]] for a, b in facing if a is not None and b is not None])
        circle.insert(1, circle.pop())
    return rounds


def schedule(
    run: Run,
    entry: Benchmark,
    nodes: Sequence[NodeResources],
    repeat: int,
    unfit: Callable[[], Mapping[str, str]] = dict,
) -> Iterator[list[ScheduledJob]]:
    """Rounds, one after another. The jobs of a round run at once. `unfit` nodes join no job on several nodes."""
    prefix = f"{run.run}/{entry.bench}/R{repeat}"
    refusal: tuple[JobStatus, str]
    # Of the whole run, so that a workload which sizes itself does the same work on every node.
    gpu_bytes = min((node.gpu_bytes for node in nodes if node.gpu_bytes), default=None)
    try:
        chosen, *_ = (_plan(entry, run.smoke, on_cpu, gpu_bytes) for on_cpu in sorted({node.on_cpu for node in nodes}))
        everyone = len(nodes)
        if chosen.machines != 1 and len(nodes) > 1 and (reasons := unfit()):
            yield [
                ScheduledJob(f"{prefix}/{node.node}", entry.bench, (node.node,), refusal=_kept_out(reasons[node.node]))
                for node in nodes
                if node.node in reasons
            ]
            if not (nodes := [node for node in nodes if node.node not in reasons]):
                return
        gpus, size = min(len(node.devices) for node in nodes), chosen.machines or len(nodes)
        unmet = unmet_requirement(json.loads(entry.config or "{}"), nodes=len(nodes), gpus=gpus)
        if len(nodes) < everyone and (size > len(nodes) or (unmet and len(nodes) == 1)):
            refusal = "skipped", f"Only {len(nodes)} of the {everyone} nodes can take part: repair the others first."
        elif unmet:
            refusal = "skipped", unmet
        elif size > len(nodes):
            refusal = "skipped", f"It needs {size} nodes and the run has {len(nodes)}: add more with --nodes."
        else:
            for index, each in enumerate(pairs(nodes, chosen.partners) if chosen.pairwise else groups(nodes, size)):
                yield [
                    job
                    for group in each
                    for job in _jobs(f"{prefix}/{group[0].node}/G{index}", entry, group, run.smoke, index, gpu_bytes)
                ]
            return
    except Unrunnable as error:
        refusal = "skipped" if isinstance(error, UnknownDefinition) else "failed", str(error)
    yield [ScheduledJob(f"{prefix}/{node.node}", entry.bench, (node.node,), refusal=refusal) for node in nodes]


def named_folder(entry: Benchmark) -> str | None:
    """The folder that the user has told its jobs to write in."""
    if not entry.selected or entry.definition != "storage":
        return None
    try:
        folder: str | None = _plan(entry, False, False).work.options["folder"]
    except Unrunnable:
        return None
    return folder


def _kept_out(reason: str) -> tuple[JobStatus, str]:
    return "skipped", f"Its node is kept out of jobs on several nodes. {reason}"


@lru_cache(maxsize=8)
def _plan(entry: Benchmark, smoke: bool, on_cpu: bool, gpu_bytes: int | None = None) -> Plan:
    return plan(entry.bench, json.loads(entry.config or "{}"), on_cpu=on_cpu, smoke=smoke, gpu_bytes=gpu_bytes)


def _jobs(
    prefix: str, entry: Benchmark, group: Sequence[NodeResources], smoke: bool, group_round: int, gpu_bytes: int | None
) -> Iterator[ScheduledJob]:
    on_cpu = any(node.on_cpu for node in group)
    chosen = _plan(entry, smoke, on_cpu, gpu_bytes)
    too_few = sum(len(node.devices) for node in group) < chosen.min_ranks
    names = tuple(node.node for node in group)
    if too_few and not on_cpu:
        reason = "It measures the links between GPUs, and there is only one GPU."
        yield ScheduledJob(f"{prefix}/J0", entry.bench, names, refusal=("skipped", reason), round=group_round)
        return
    notes = [Note(bench=entry.bench, message=message, changes_work=True) for message in chosen.notes]
    if too_few:
        message = f"With only one device, it ran between {chosen.min_ranks} CPU processes."
        notes.append(Note(bench=entry.bench, message=message))
    elif on_cpu and not all(node.on_cpu for node in group):
        message = "Some of its nodes have no GPU, so all its ranks ran on CPUs."
        notes.append(Note(bench=entry.bench, message=message, changes_work=True))
    for node in group:
        if node.on_cpu and node.gpus_out_of_reach:
            message = f"{node.node} has GPUs that its agent cannot use, so it ran on CPUs: see `workbench doctor`."
            notes.append(Note(bench=entry.bench, message=message, changes_work=True))
    devices = [node.devices if node.on_cpu == on_cpu else (0,) for node in group]
    if chosen.work.link_limit_bit_s:
        if not all(node.can_shape for node in group):
            reason = "It has a link_limit: start every one of its agents with --allow-shaping IFACE."
            yield ScheduledJob(f"{prefix}/J0", entry.bench, names, refusal=("skipped", reason), round=group_round)
            return
        if not on_cpu:
            notes.append(
                Note(bench=entry.bench, message="tc cannot shape RDMA, so its link limit forced NCCL onto sockets.")
            )

    def assign(name: str, shares: Sequence[tuple[int, ...]], processes: Sequence[int], gpu: int | None) -> ScheduledJob:
        specs = tuple(
            JobSpec(
                job=f"{prefix}/{name}",
                bench=entry.bench,
                work=chosen.work,
                nodes=names,
                devices=share,
                on_cpu=on_cpu,
                gpu=gpu,
                ngpu=sum(map(len, shares)),
                processes=processes[index],
                first_rank=sum(processes[:index]),
                world_size=sum(processes),
                node_rank=index,
                round=group_round,
            )
            for index, share in enumerate(shares)
        )
        return ScheduledJob(specs[0].job, entry.bench, names, specs, tuple(notes), round=group_round)

    if chosen.method == "per_gpu" and len(group) == 1 and chosen.min_ranks == 1:
        for device in devices[0]:
            yield assign(f"D{device}", [(device,)], [1], device)
    else:
        processes = [chosen.min_ranks if too_few else len(own) if chosen.per_device else 1 for own in devices]
        for number in range(chosen.jobs if chosen.method == "njobs" else 1):
            yield assign(f"J{number}", devices, processes, None)
