"""A suite on a simulated fleet, with a clock of our own so that it takes no time."""

from functools import partial

from msgspec.structs import replace

from workbench.analysis.verdicts.unfit_nodes import unfit_nodes
from workbench.protocol.events import Job
from workbench.protocol.simulated_faults import Fault
from workbench.scheduler.run_plan import plan_run
from workbench.scheduler.schedule import NodeResources, schedule
from workbench.state.fold import State
from workbench.suite.loading import load_suite
from workbench_agent.simulation.fleet import SimulatedFleet

PLAN = plan_run(load_suite("demo"))


def simulate(nodes, *faults, seed=0, seconds=30, state=None, plan=PLAN, seen=None, gpus=8):
    now, state = [1000.0], state or State()
    fleet = SimulatedFleet(nodes, gpus, 1.0, seed, clock=lambda: now[0])
    machines = {f"sim-{number}": machine for number, machine in enumerate(fleet.machines, 1)}

    def emitter(node):
        def emit(events):
            stamped = [replace(e, time=now[0], node=node, simulated=True) for e in events]
            state.apply(stamped)
            for event in stamped if seen else ():
                seen(event)

        return emit

    emitter(None)([replace(plan.run, nodes=tuple(machines)), *plan.benchmarks])
    for name, machine in machines.items():
        node, devices = machine.inventory()
        emitter(name)([replace(node, boot="b"), *devices])
        machine.open(emitter(name))
    for fault in faults:
        fleet.inject(Fault.parse(fault))
    resources = [NodeResources(name, tuple(range(gpus)), on_cpu=False) for name in machines]
    unfit = partial(unfit_nodes, state)
    selected = [entry for entry in plan.benchmarks if entry.selected]
    for jobs in (each for entry in selected for each in schedule(plan.run, entry, resources, 0, unfit)):
        for refused in (each for each in jobs if each.refusal):
            status, message = refused.refusal
            event = Job(bench=refused.bench, job=refused.job, nodes=refused.nodes, status=status, message=message)
            emitter(refused.nodes[0])([event])
        for spec in (spec for job in jobs for spec in job.specs):
            machines[spec.nodes[spec.node_rank]].start(replace(spec, job=spec.job.replace(plan.run.run, "r")))
        while any(machine.running() for machine in machines.values()):
            now[0] += 0.25
            if now[0] > 1000 + seconds:
                return state
            fleet.step()
    emitter(None)([replace(plan.run, status="finished")])
    return state
