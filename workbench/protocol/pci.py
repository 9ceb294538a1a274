"""PCI addresses and PCIe links."""

_LANE_GB_S = {1: 0.25, 2: 0.5, 3: 0.985, 4: 1.969, 5: 3.938}
FASTEST_HOST_GEN = 5  # Gen6 cards are sold in Gen5 boards, and copy no faster on a Gen6 link


def short_address(address: str) -> str:
    """As an Xid gives it, 0000:3b:00. NVML writes 00000000:3B:00.0, and sysfs 0000:3b:00.0."""
    domain, _, rest = address.lower().partition(".")[0].partition(":")
    return f"{domain.lstrip('0'):0>4}:{rest}"


def link_gb_s(generation: int, width: int) -> float:
    """What a link carries in one direction, packet headers included. Each generation after the fifth doubles it."""
    return width * _LANE_GB_S[max(1, min(generation, 5))] * 2.0 ** min(max(0, generation - 5), 16)
