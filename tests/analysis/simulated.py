"""The demo's suite on a simulated fleet, with a clock of our own so that it takes no time."""

from msgspec.structs import replace

from workbench.protocol.simulated_faults import Fault
from workbench.scheduler.run_plan import plan_run
from workbench.scheduler.schedule import NodeResources, schedule
from workbench.state.fold import State
from workbench.suite.loading import load_suite
from workbench_agent.simulation.fleet import SimulatedFleet

PLAN = plan_run(load_suite("demo"))


def simulate(nodes, *faults, seed=0, seconds=30, state=None):
    now, state = [1000.0], state or State()
    fleet = SimulatedFleet(nodes, 8, 1.0, seed, clock=lambda: now[0])
    machines = {f"sim-{number}": machine for number, machine in enumerate(fleet.machines, 1)}

    def emitter(node):
        return lambda events: state.apply(replace(e, time=now[0], node=node, simulated=True) for e in events)

    emitter(None)([replace(PLAN.run, nodes=tuple(machines)), *PLAN.benchmarks])
    for name, machine in machines.items():
        node, devices = machine.inventory()
        emitter(name)([replace(node, boot="b"), *devices])
        machine.open(emitter(name))
    for fault in faults:
        fleet.inject(Fault.parse(fault))
    seats = [NodeResources(name, tuple(range(8)), on_cpu=False) for name in machines]
    for assignments in (each for entry in PLAN.benchmarks for each in schedule(PLAN.run, entry, seats, 0)):
        for order in (order for assignment in assignments for order in assignment.specs):
            machines[order.nodes[order.node_rank]].start(replace(order, job=order.job.replace(PLAN.run.run, "r")))
        while any(machine.running() for machine in machines.values()):
            now[0] += 0.25
            if now[0] > 1000 + seconds:
                return state
            fleet.step()
    return state
