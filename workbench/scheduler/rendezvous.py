"""Which address the ranks of a job on several nodes meet at."""

import ipaddress
from collections.abc import Sequence
from dataclasses import dataclass

from workbench.protocol.messages import Interface


@dataclass(frozen=True)
class Peer:
    interfaces: Sequence[Interface]
    network_stack: str
    reached_at: str | None  # the address at which we reached it


def meeting_address(peers: Sequence[Peer]) -> str | None:
    """An address of the first peer: on the fastest network that all share, else the one that we use ourselves."""
    first = peers[0]
    stacks = {peer.network_stack: peer for peer in peers}
    if len(stacks) == 1:
        return "127.0.0.1"
    others = [
        [ipaddress.ip_interface(interface.cidr) for interface in peer.interfaces]
        for stack, peer in stacks.items()
        if stack != first.network_stack
    ]
    ranked = []
    for interface in first.interfaces:
        own = ipaddress.ip_interface(interface.cidr)
        # docker0 and its like have the same address on every node, and lead nowhere.
        if own.ip.is_loopback or own.ip.is_link_local or any(own.ip == each.ip for peer in others for each in peer):
            continue
        shared = all(any(own.ip in each.network for each in peer) for peer in others)
        speed = (interface.speed_mbit or 0) if shared else 0
        ranked.append((shared, speed, str(own.ip) == first.reached_at, str(own.ip)))
    return max(ranked, key=lambda rank: rank[:3])[3] if ranked else None
