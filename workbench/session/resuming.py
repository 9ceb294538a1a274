"""What a recording says about carrying its run on."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from workbench.analysis.jobs import job_results
from workbench.fleet.fleet import Fleet
from workbench.fleet.stream import Position
from workbench.protocol.errors import InputError
from workbench.protocol.events import Node
from workbench.recording.blocks import Block
from workbench.recording.files import open_recording
from workbench.scheduler.run_plan import RunPlan
from workbench.state.fold import State

# Results from different hardware or software must not end up under one node's name.
_MUST_MATCH = ("gpu_model", "gpu_count", "cpu_model", "cpu_slots", "torch")


@dataclass(frozen=True)
class ResumableRun:
    blocks: Sequence[Block]
    plan: RunPlan
    positions: dict[str, Position]
    inventories: dict[str, Node]

    def check(self, fleet: Fleet) -> None:
        found = {link.name: link.welcome.node for link in fleet.links if link.welcome}
        for name, before in self.inventories.items():
            if name not in found:
                raise InputError(f"The run was on {name}, which is not among these nodes: give the same --nodes.")
            for field in _MUST_MATCH:
                if (was := getattr(before, field)) != (now := getattr(found[name], field)):
                    raise InputError(f"The {field} of {name} was {was} and is now {now}: start a new run instead.")


def read_unfinished(path: Path, *, grace_s: float) -> ResumableRun:
    blocks, state = open_recording(path), State()
    boots: dict[str, str] = {}
    positions: dict[str, Position] = {}
    for block in blocks:
        events = block.load()
        state.apply(events)
        for event in events:
            if event.node and isinstance(event, Node) and event.boot:
                boots[event.node] = event.boot
            elif event.node in boots and event.node and event.seq is not None:
                positions[event.node] = Position(boots[event.node], event.seq, event.time)
    run, entries = state.run, sorted(state.benchmarks.values(), key=lambda entry: entry.position)
    if run is None or run.source != "workbench" or state.simulated or any(entry.config is None for entry in entries):
        raise InputError(f"{path} was not recorded by `workbench run`, so there is nothing to resume: start a new run.")
    jobs = (job for each in job_results(state, live=False).values() for job in each)
    if state.run_end and state.run_end.status == "finished" and not any(job.status == "cancelled" for job in jobs):
        raise InputError(f"{path} is a finished run, so there is nothing to resume: `workbench report` reads it.")
    earlier = {
        job: {node: part.status for node, part in parts.items()}
        for bench_jobs in state.bench_jobs.values()
        for job, parts in bench_jobs.jobs.items()
    }
    inventories = {name: inventory for name in run.nodes if (inventory := state.nodes[name].inventory)}
    return ResumableRun(blocks, RunPlan(run, tuple(entries), grace_s=grace_s, earlier=earlier), positions, inventories)
