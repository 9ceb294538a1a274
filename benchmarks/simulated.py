"""Recordings of a simulated fleet, made on a clock of our own so that hours take minutes."""

import itertools
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from workbench.protocol.events import Emit, Event
from workbench.recording.parquet import write_batches
from workbench.scheduler.run_plan import RunPlan
from workbench.scheduler.schedule import NodeResources, schedule
from workbench_agent.simulation.fleet import SimulatedFleet

_START = 1_800_000_000.0
_STEPS_A_SECOND = 64


def fleet_events(nodes: int, plan: RunPlan | None, seconds: int | None = None) -> Iterator[list[Event]]:
    """Second by second, for nodes of eight GPUs. Without `seconds`, until the plan has been run."""
    now = _START
    fleet, events = SimulatedFleet(nodes, 8, 1.0, clock=lambda: now), list[Event]()
    machines = {f"sim-{number}": machine for number, machine in enumerate(fleet.machines, 1)}

    def emitter(node: str | None) -> Emit:
        numbers = itertools.count(1)
        return lambda said: events.extend(
            replace(each, time=round(now, 3), node=node, seq=next(numbers), simulated=True) for each in said
        )

    emit_own = emitter(None)
    if plan:
        emit_own([replace(plan.run, nodes=tuple(machines)), *plan.benchmarks])
    for name, machine in machines.items():
        (node, devices), emit = machine.inventory(), emitter(name)
        emit([replace(node, boot=name), *devices])
        machine.open(emit)
    resources = [NodeResources(name, tuple(range(8)), on_cpu=False) for name in machines]
    entries = [entry for entry in plan.benchmarks if entry.selected] if plan else []
    rounds = (jobs for entry in entries if plan for jobs in schedule(plan.run, entry, resources, 0))
    for _ in itertools.count() if seconds is None else range(seconds):
        if not any(machine.running() for machine in machines.values()):
            jobs = next(rounds, None)
            if jobs is None and seconds is None and plan:
                emit_own([replace(plan.run, status="finished")])
                yield events
                return
            for spec in (spec for job in jobs or () for spec in job.specs):
                machines[spec.nodes[spec.node_rank]].start(spec)
        for _ in range(_STEPS_A_SECOND):
            now += 1 / _STEPS_A_SECOND
            fleet.step()
        yield events.copy()
        events.clear()


def record(path: Path, batches: Iterator[list[Event]]) -> Path:
    write_batches(batches, path)
    return path
