"""Reads the nodes' state, with no load and no claim on their agents."""

import secrets
import time

from msgspec.structs import replace

from workbench.fleet.fleet import Fleet
from workbench.fleet.link import Link
from workbench.protocol import VERSION
from workbench.protocol.events import Event, Gpu, Run
from workbench.state.fold import State
from workbench.state.nodes import GpuState

_USUAL_S = 1.5
# A driver without persistence mode can take this long to start, and a stall is a fault only once it has lasted.
_LONGEST_S = 12.0
_SAMPLES = 2  # one sample of a slowdown can be a change of power state


def read_health(fleet: Fleet) -> tuple[list[Event], State]:
    run = Run(run=secrets.token_hex(4), status="running", suite="health", purpose="health", version=VERSION)
    events: list[Event] = [replace(run, time=round(time.time(), 3))]
    state, began = State(), time.monotonic()
    state.apply(events)
    fleet.own(run.run)  # which keeps the results of someone else's run out
    while True:
        new = [_without_job(event) for event in fleet.poll(0.05)]
        state.apply(new)
        events += new
        waited_s = time.monotonic() - began
        links = [link for link in fleet.links if link.welcome]
        if waited_s > _LONGEST_S or all(_is_read(link, state, in_hurry=waited_s > _USUAL_S) for link in links):
            break
    fleet.own(None)
    events.append(replace(run, status="finished", time=state.time))
    state.apply(events[-1:])
    return events, state


def _without_job(event: Event) -> Event:
    return replace(event, bench=None, job=None) if isinstance(event, Gpu) and event.job else event


def _is_read(link: Link, state: State, *, in_hurry: bool) -> bool:
    """In a hurry one sample will do, as from an agent with a long interval or one too old to send diagnostics."""
    node = state.nodes.get(link.name)
    if link.status == "down":
        return True
    if node is None or node.inventory is None or node.host is None or link.status != "up":
        return False
    if link.welcome and link.welcome.starting:
        return False
    has_ports = bool(node.ports) or not node.inventory.rdma_devices
    return (has_ports or in_hurry) and all(_gpu_is_read(gpu, in_hurry=in_hurry) for gpu in node.gpus.values())


def _gpu_is_read(gpu: GpuState, *, in_hurry: bool) -> bool:
    if gpu.sample is None or gpu.sample.status == "stalled":
        return False
    return in_hurry or gpu.sample.status == "lost" or (gpu.symptoms.answered >= _SAMPLES and bool(gpu.diagnostics))
