"""This node's network, as far as ranks need it to meet."""

import ipaddress
import socket
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

from workbench.protocol.messages import Interface


@cache
def interfaces() -> tuple[Interface, ...]:
    """The IPv4 interfaces that were up when first asked."""
    stats = psutil.net_if_stats()
    return tuple(
        Interface(
            name=name,
            cidr=str(ipaddress.ip_interface(f"{address.address}/{address.netmask or 32}")),
            speed_mbit=stats[name].speed or None,
        )
        for name, addresses in psutil.net_if_addrs().items()
        for address in addresses
        if address.family == socket.AF_INET and name in stats and stats[name].isup
    )


@cache
def network_stack() -> str:
    """Equal for two processes exactly when they share a loopback: one kernel, one network namespace."""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot}/{Path('/proc/self/ns/net').stat().st_ino}"
    return socket.gethostname()


def interface_towards(address: str) -> str | None:
    """The interface that the routing table picks for an address. No packet is sent."""
    with suppress(OSError), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect((address, 9))
        local = probe.getsockname()[0]
        for name, addresses in psutil.net_if_addrs().items():
            if any(entry.address == local for entry in addresses):
                return name
    return None


def interfaces_on(networks: Sequence[str]) -> list[str]:
    """The names of the interfaces that have an address in one of these networks."""
    parsed = [ipaddress.ip_network(network) for network in networks]
    return [each.name for each in interfaces() if any(ipaddress.ip_interface(each.cidr).ip in net for net in parsed)]


def reserve_port() -> socket.socket:
    """Hold a free port. It never listens, so torch can still bind it while the kernel gives it to nobody else."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("", 0))
    return holder
