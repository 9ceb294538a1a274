"""PCIe links that are slower than they should be. An idle GPU lowers its link's generation, which is no fault."""

from collections.abc import Iterator
from typing import NamedTuple

from workbench.analysis.checks.context import FindingContext, GpuRecord
from workbench.analysis.results import Finding, Severity
from workbench.protocol.events import Device
from workbench.protocol.times import spoken_duration

_LASTING_S = 2.5
_REPLAY_RISES = 3
_REPLAYS_A_MINUTE = 8
_RESEAT = "Reseat the card and its riser, and check the slot's settings in the BIOS."


class _Link(NamedTuple):
    generation: int
    width: int

    def __str__(self) -> str:
        return f"Gen{self.generation} ×{self.width}"

    @classmethod
    def parse(cls, key: str) -> "_Link":
        return cls(*map(int, key.split()))

    @property
    def bandwidth(self) -> float:
        """In lanes of the first generation."""
        return 2.0 ** min(self.generation - 1, 16) * self.width


class _LinkFault(NamedTuple):
    severity: Severity
    what: str
    start: float
    end: float
    remedy: str = _RESEAT


def degraded(context: FindingContext) -> Iterator[Finding]:
    state = context.state
    for group in context.peers:
        best = [max(map(_Link.parse, record.health.links), key=_bandwidth) for record in group if record.health.links]
        usual = sorted(best, key=_bandwidth)[len(best) // 2] if best else None
        for record in group:
            device = state.nodes[record.node].gpus[record.gpu].device or Device(gpu=record.gpu)
            evidence = (
                _under_load(record, device)
                or _narrow_at_idle(record, device)
                or _slow_slot(device, state.time)
                or _behind_peers(record, usual)
                or _replays(record)
            )
            if evidence:
                severity, what, start, end, remedy = evidence
                message = f"{record.name} {what}."
                yield Finding(
                    "pcie_degraded", severity, message, remedy, start, end, record.node, record.gpu, action="fix"
                )


def _bandwidth(link: _Link) -> float:
    return link.bandwidth


def _under_load(record: GpuRecord, device: Device) -> _LinkFault | None:
    for key, stats in record.health.links.items():
        link = _Link.parse(key)
        allowed = _Link(device.max_pcie_gen or link.generation, device.max_pcie_width or link.width)
        is_narrow = link.width < allowed.width
        # A link takes a moment to speed up, so one sample of a low generation proves nothing.
        least = 1 if is_narrow else 2
        if (is_narrow or link.generation < allowed.generation) and stats.lasts(record.health.loaded, _LASTING_S, least):
            what = f"ran under load at PCIe {link}, where its card and slot allow {allowed}"
            return _LinkFault("error", what, stats.first, stats.last)
    return None


def _narrow_at_idle(record: GpuRecord, device: Device) -> _LinkFault | None:
    """Some GPUs narrow their link to save power, so one that had its full width under load is left alone."""
    health, allowed = record.health, device.max_pcie_width or 0
    for width, stats in health.idle_widths.items():
        if int(width) < allowed and stats.lasts(health.answered - health.loaded, _LASTING_S):
            if any(
                _Link.parse(key).width >= allowed and each.last >= stats.first for key, each in health.links.items()
            ):
                continue
            what = f"had a PCIe link of ×{width} while idle, where its card and slot allow ×{allowed}"
            return _LinkFault("warning", what, stats.first, stats.last, f"Test it under load. {_RESEAT}")
    return None


def _slow_slot(device: Device, now: float) -> _LinkFault | None:
    if not (device.max_pcie_gen and device.max_pcie_width):
        return None
    slot = _Link(device.max_pcie_gen, device.max_pcie_width)
    card = _Link(device.card_pcie_gen or slot.generation, device.card_pcie_width or slot.width)
    if slot.generation >= card.generation and slot.width >= card.width:
        return None
    what = f"is in a slot that allows PCIe {slot}, where the card can do {card}"
    return _LinkFault("warning", what, device.time, now, "Check the slot's settings in the BIOS, or move the card.")


def _behind_peers(record: GpuRecord, usual: _Link | None) -> _LinkFault | None:
    """For a GPU whose own limits are not known, as in an import."""
    for key, stats in record.health.links.items():
        link = _Link.parse(key)
        if usual and link.bandwidth < usual.bandwidth and stats.lasts(record.health.loaded, _LASTING_S, least=4):
            what = f"ran under load at PCIe {link}, where {usual} is usual for its model here"
            return _LinkFault("warning", what, stats.first, stats.last)
    return None


def _replays(record: GpuRecord) -> _LinkFault | None:
    total, rises = record.health.replays.total, record.health.replays.rises
    if rises is None or rises.count < _REPLAY_RISES:
        return None
    span_s = rises.last - rises.first
    if total < _REPLAYS_A_MINUTE * max(1.0, span_s / 60):
        return None
    what = f"had to resend {total:,.0f} PCIe packets in {spoken_duration(span_s)}"
    return _LinkFault("warning", what, rises.first, rises.last)
