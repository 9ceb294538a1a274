"""What the readings of a PCIe device, a DIMM or a mount add up to."""

import msgspec

from workbench.protocol.events import HostPart
from workbench.state.conditions import ConditionStats, CounterRise, mark

# A file system is full when what is left is under both the amount and the share.
FULL_BYTES, FULL_INODES, FULL_SHARE = 1 << 30, 1000, 0.02


class HostPartState(msgspec.Struct):
    latest: HostPart
    readings: int = 0
    conditions: dict[str, ConditionStats] = {}  # those that `_conditions` names
    uncorrected: CounterRise = msgspec.field(default_factory=CounterRise)
    most_rising: int = 0

    def add(self, event: HostPart, since: float, readings: int) -> None:
        self.latest = event
        if event.errors_uncorrected is not None:
            self.uncorrected.add(event.errors_uncorrected, since, readings)
        for condition in _conditions(event):
            mark(self.conditions, condition, since, self.readings + 1, readings, event.time)
        self.readings += readings
        self.most_rising = max(self.most_rising, event.errors_rising or 0)


def _conditions(event: HostPart) -> list[str]:
    if event.role != "mount":
        shown = {"fatal": event.errors_fatal, "uncorrected": event.errors_uncorrected, "rising": event.errors_rising}
        return [condition for condition, count in shown.items() if count]
    if event.state != "ok":
        return [event.state] if event.state else []
    left = {
        "full": (event.free_bytes, event.total_bytes, FULL_BYTES),
        "no inodes": (event.free_inodes, event.total_inodes, FULL_INODES),
    }
    return [name for name, (free, total, least) in left.items() if (free or 0) < min(least, FULL_SHARE * (total or 0))]
