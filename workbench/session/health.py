"""Reads the nodes' state, with no load and no claim on their agents."""

import secrets
import time

from msgspec.structs import replace

from workbench.analysis.checks.site.expectation import Expectation, named_mounts
from workbench.fleet.fleet import Fleet
from workbench.fleet.link import Link
from workbench.protocol import VERSION
from workbench.protocol.events import Event, Gpu, Run
from workbench.protocol.steady_clock import steady_time
from workbench.state.fold import State
from workbench.state.nodes import NodeState

_USUAL_S = 1.5
# A driver without persistence mode can take this long to start, and a stall is a fault only once it has lasted.
_LONGEST_S = 12.0
_HOST_S = 4.0  # the host's parts come together, once every mount has answered or has had its time
_SAMPLES = 2  # one sample of a slowdown can be a change of power state


def read_health(fleet: Fleet, expected: Expectation | None = None) -> tuple[list[Event], State]:
    run = Run(run=secrets.token_hex(4), status="running", suite="health", purpose="health", version=VERSION)
    run = replace(run, expect=expected.without_figures().as_json() if expected else None)
    fleet.watch_mounts(named_mounts(expected))
    events: list[Event] = [replace(run, time=round(steady_time(), 3))]
    state, began = State(), time.monotonic()
    state.apply(events)
    fleet.own(run.run)  # which keeps the results of someone else's run out
    while True:
        new = [_without_job(event) for event in fleet.poll(0.05)]
        state.apply(new)
        events += new
        waited_s = time.monotonic() - began
        links = [link for link in fleet.links if link.welcome]
        if waited_s > _LONGEST_S or all(_is_read(link, state, fleet, waited_s) for link in links):
            break
    fleet.own(None)
    events.append(replace(run, status="finished", time=state.time))
    state.apply(events[-1:])
    return events, state


def _without_job(event: Event) -> Event:
    return replace(event, bench=None, job=None) if isinstance(event, Gpu) and event.job else event


def _is_read(link: Link, state: State, fleet: Fleet, waited_s: float) -> bool:
    """Only fresh readings count: an agent first sends what it read before we connected."""
    node, since = state.nodes.get(link.name), fleet.opened_at
    if link.status == "down":
        return True
    if (
        node is None
        or not _is_fresh(node.host, since)
        or link.status != "up"
        or (link.welcome and link.welcome.starting)
    ):
        return False
    samples = [gpu.sample for gpu in node.gpus.values()]
    if not all(sample and _is_fresh(sample, since) and sample.status != "stalled" for sample in samples):
        return False
    parts = [node.parts.get(key) for key in ("memory memory", *(f"mount {path}" for path in fleet.mounts))]
    if waited_s < _HOST_S and not all(part and _is_fresh(part.latest, since) for part in parts):
        return False
    # In a hurry one sample will do, as from an agent with a long interval.
    return waited_s > _USUAL_S or _has_slow_signals(node, since)


def _has_slow_signals(node: NodeState, since: float) -> bool:
    if node.inventory and node.inventory.rdma_devices and not node.ports:
        return False
    answering = [gpu for gpu in node.gpus.values() if gpu.sample and gpu.sample.status == "ok"]
    return all(_is_fresh(port.latest, since) for port in node.ports.values()) and all(
        gpu.health.answered >= _SAMPLES and _is_fresh(gpu.diagnostics, since) for gpu in answering
    )


def _is_fresh(event: Event | None, since: float) -> bool:
    return event is not None and event.time >= since
