"""From the options that name nodes to a connected fleet."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from workbench.cli.output import print_stderr
from workbench.fleet.connect import Endpoint
from workbench.fleet.fleet import Fleet
from workbench.fleet.hostlist import ListedNode
from workbench.fleet.launch.embedded import Embedded
from workbench.fleet.launch.process import AgentLaunchConfig, Launch
from workbench.fleet.launch.slurm import Slurm
from workbench.fleet.launch.ssh import Ssh
from workbench.fleet.node_files import parse_nodes
from workbench.fleet.recall import Window
from workbench.fleet.stream import Position
from workbench.protocol.errors import InputError
from workbench.protocol.keys import ClusterKey, create_key, key_path, read_key
from workbench.scheduler.run_plan import DEFAULT_GRACE_S

if TYPE_CHECKING:
    from workbench.fleet.launch.kubernetes.launch import Kubernetes

Launcher = Literal["ssh", "slurm", "kubernetes"]


@dataclass(frozen=True)
class Target:
    nodes: str | None = None
    key: Path | None = None
    launch: Launcher | None = None
    agent_command: str | None = None
    ssh: str | None = None
    tunnel: bool = False
    image: str | None = None
    selector: str | None = None
    namespace: str | None = None
    pod_patch: Path | None = None
    cpu_slots: int | None = None
    grace_s: float = DEFAULT_GRACE_S
    extra_arguments: tuple[str, ...] = ()  # for an agent that we start

    def __post_init__(self) -> None:
        if self.launch == "ssh" and self.nodes is None:
            raise InputError("--launch ssh needs nodes to start agents on: add --nodes.")
        if (self.ssh or self.tunnel) and self.launch != "ssh":
            raise InputError("--ssh and --tunnel have no effect here: add --launch ssh.")
        if self.launch == "kubernetes":
            if not self.image:
                raise InputError("--launch kubernetes needs an image that has workbench-agent: add --image.")
            if (self.nodes is None) == (not self.selector):
                raise InputError("--launch kubernetes needs --nodes or --selector: give one of them.")
        elif self.image or self.selector or self.namespace or self.pod_patch:
            raise InputError("--image, --selector, --namespace and --pod-patch need --launch kubernetes: add it.")
        if self.agent_command and not self.launch:
            raise InputError("--agent-command has no effect here: add --launch ssh, slurm or kubernetes.")
        if self.cpu_slots and self.nodes is not None and not self.launch:
            raise InputError("--cpu-slots is for agents that we start: with --nodes, give it to workbench-agent.")

    @property
    def embedded(self) -> bool:
        return self.nodes is None and self.launch is None


@contextmanager
def connected(
    target: Target,
    *,
    backlog: bool = False,
    positions: Mapping[str, Position] | None = None,
    window: Window | None = None,
) -> Iterator[Fleet]:
    fleet = None
    with ExitStack() as stack:

        def close_later(launch: Launch) -> None:
            stack.callback(lambda: launch.close(stop=not (fleet and fleet.left_running)))

        addresses = None if target.nodes is None else parse_nodes(target.nodes)
        key = _key(target)
        arguments = target.extra_arguments
        if target.cpu_slots:
            arguments += ("--cpu-slots", str(target.cpu_slots))
        config = AgentLaunchConfig(
            key, arguments, target.agent_command, linger_s=0 if target.embedded else target.grace_s
        )
        if target.launch == "slurm":
            close_later(slurm := Slurm())
            slurm.start(config, addresses)
            endpoints = slurm.endpoints
        elif target.launch == "kubernetes":
            close_later(kubernetes := _kubernetes(target, addresses))
            kubernetes.start(config)
            endpoints = kubernetes.endpoints
        elif addresses is None:
            close_later(embedded := Embedded())
            embedded.start(config)
            endpoints = embedded.endpoints
        elif target.launch == "ssh":
            close_later(ssh := Ssh(_words(target.ssh or "ssh"), always_tunnel=target.tunnel))
            ssh.start(config, addresses)
            endpoints = ssh.endpoints
        else:
            endpoints = [Endpoint(address.label, address, listed=True) for address in addresses]
        fleet = stack.enter_context(closing(Fleet(endpoints, key, backlog=backlog, positions=positions, window=window)))
        fleet.connect()
        for link in fleet.links:
            if link.lacks_gpus:
                print_stderr(f"{link.name}: {link.lacks_gpus.message}")
        yield fleet
        if target.launch and not fleet.left_running:
            fleet.dismiss()


def _kubernetes(target: Target, nodes: Sequence[ListedNode] | None) -> "Kubernetes":
    from workbench.fleet.launch.kubernetes.launch import Kubernetes, PodOptions  # Its HTTP client is slow to load.

    assert target.image
    names = None if nodes is None else list(dict.fromkeys(node.name or node.host for node in nodes))
    return Kubernetes(
        PodOptions(target.image, names, target.selector, target.namespace, target.pod_patch), print_stderr
    )


def _key(target: Target) -> ClusterKey:
    if target.embedded and target.key is None:
        return ClusterKey.generate()  # Nobody else needs to reach this agent, so its key need not outlive it.
    path = key_path(target.key)
    if (target.launch or target.embedded) and create_key(path):
        print_stderr(f"Created the cluster key {path}")
    return read_key(path)


def _words(command: str) -> list[str]:
    try:
        return shlex.split(command) or ["ssh"]
    except ValueError as error:
        raise InputError(f"--ssh cannot be split into words ({error}): write it as for a shell.") from None
