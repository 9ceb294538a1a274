"""Which address the ranks of a job on several nodes meet at."""

import ipaddress
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from workbench.protocol.messages import Interface


@dataclass(frozen=True)
class Peer:
    interfaces: Sequence[Interface]
    network_stack: str
    reached_at: str | None  # the address at which we reached it


def meeting_address(peers: Sequence[Peer]) -> str | None:
    """An address of the first peer: on the fastest network that all share, else the one that we use ourselves."""
    if len({peer.network_stack for peer in peers}) == 1:
        return "127.0.0.1"

    def preference(candidate: _Candidate) -> tuple[bool, int, bool]:
        speed_mbit = candidate.speed_mbit if candidate.is_shared else 0
        return candidate.is_shared, speed_mbit, str(candidate.address.ip) == peers[0].reached_at

    best = max(_candidates(peers), key=preference, default=None)
    return str(best.address.ip) if best else None


def shared_networks(peers: Sequence[Peer]) -> tuple[str, ...]:
    """Such as 10.1.0.0/24. Peers on one host have only loopback."""
    if len({peer.network_stack for peer in peers}) == 1:
        return ()
    return tuple(str(candidate.address.network) for candidate in _candidates(peers) if candidate.is_shared)


class _Candidate(NamedTuple):
    address: ipaddress.IPv4Interface | ipaddress.IPv6Interface
    speed_mbit: int
    is_shared: bool


def _candidates(peers: Sequence[Peer]) -> Iterator[_Candidate]:
    """The first peer's addresses that other hosts might reach."""
    first = peers[0]
    others = [
        [ipaddress.ip_interface(interface.cidr) for interface in peer.interfaces]
        for peer in peers
        if peer.network_stack != first.network_stack
    ]
    for interface in first.interfaces:
        own = ipaddress.ip_interface(interface.cidr)
        # docker0 and its like have the same address on every node, and lead nowhere.
        if own.ip.is_loopback or own.ip.is_link_local or any(own.ip == each.ip for peer in others for each in peer):
            continue
        is_shared = all(any(own.ip in each.network for each in peer) for peer in others)
        yield _Candidate(own, interface.speed_mbit or 0, is_shared)
