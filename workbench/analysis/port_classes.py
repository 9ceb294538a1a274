"""RDMA ports by link layer and rate. Their names say nothing, since adapters are numbered differently on each node."""

from collections.abc import Iterable
from typing import NamedTuple

from workbench.protocol.events import Port

DOWN = 0.0
_UNKNOWN_GBIT = 1.0


class PortClass(NamedTuple):
    layer: str | None
    gbit: float  # `DOWN` for a port that is down


def is_counted(port: Port) -> bool:
    """A virtual function comes and goes with its user, and a port that manages NVSwitches carries no job's data."""
    return not (port.virtual_function or port.manages_switches or port.status == "unknown")


def class_of(port: Port) -> PortClass:
    return PortClass(port.link_layer, port.link_gbit or _UNKNOWN_GBIT if port.status == "up" else DOWN)


def rails_of(counts: Iterable[tuple[PortClass, int]]) -> tuple[PortClass, int] | None:
    """The class that carries the most in all, with its count. The others are for storage and management."""
    up = (each for each in counts if each[0].gbit)
    return max(up, key=lambda each: (each[0].gbit * each[1], each[0].layer == "InfiniBand", each[1]), default=None)
