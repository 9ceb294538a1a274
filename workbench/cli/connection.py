"""From the options that name nodes to a connected fleet."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from workbench.control.dialing import Endpoint
from workbench.control.embedded import embedded_agent
from workbench.control.fleet import Fleet
from workbench.control.hostlist import parse_nodes
from workbench.control.stream import Position
from workbench.protocol.errors import InputError
from workbench.protocol.keys import ClusterKey, key_path, read_key
from workbench.protocol.messages import DEFAULT_PORT


@dataclass(frozen=True)
class Target:
    nodes: str | None = None
    key: Path | None = None
    agent_arguments: tuple[str, ...] = ()  # for an agent that we start ourselves


def cpu_slot_arguments(cpu_slots: int | None) -> tuple[str, ...]:
    return () if cpu_slots is None else ("--cpu-slots", str(cpu_slots))


@contextmanager
def connected(
    target: Target, *, backlog: bool = False, positions: Mapping[str, Position] | None = None
) -> Iterator[Fleet]:
    with ExitStack() as stack:
        if target.nodes is None:
            # Nobody else needs to reach an embedded agent, so its key need not outlive it.
            key = read_key(target.key) if target.key else ClusterKey.generate()
            endpoints = stack.enter_context(embedded_agent(key, target.agent_arguments))
        else:
            if target.agent_arguments:
                raise InputError("--cpu-slots is for an embedded agent: with --nodes, give it to workbench-agent.")
            addresses = parse_nodes(target.nodes)
            key = read_key(key_path(target.key))
            endpoints = [Endpoint(each.host if each.port == DEFAULT_PORT else str(each), each) for each in addresses]
        fleet = stack.enter_context(closing(Fleet(endpoints, key, backlog=backlog, positions=positions)))
        fleet.connect()
        yield fleet
