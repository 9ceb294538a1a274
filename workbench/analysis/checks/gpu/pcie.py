"""PCIe links that are slower than they should be. An idle GPU lowers its link's generation, which is no fault."""

from typing import NamedTuple

from workbench.analysis.checks.base import Fault, Outcome, unchecked
from workbench.analysis.checks.context import CheckContext
from workbench.analysis.checks.parts import GpuPart, gpu_check
from workbench.analysis.normal import normal
from workbench.analysis.stats.norm import peer_norm
from workbench.protocol.times import spoken_duration

_LASTING_S = 2.5
_REPLAY_RISES = 3
_REPLAYS_A_MINUTE = 8
_RESEAT = "Reseat the card and its riser, and check the slot's settings in the BIOS."
_UNREAD = unchecked("The card does not report its link, or its limits.", "PCIe link")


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


@gpu_check("pcie_link", "PCIe link")
def link(gpu: GpuPart) -> Outcome:
    fault = _under_load(gpu) or _narrow_at_idle(gpu) or _slow_slot(gpu) or _behind_peers(gpu)
    if gpu.sample.pcie_width is None or gpu.device.max_pcie_width is None:
        return _UNREAD.with_faults(fault)
    widths = (_Link.parse(key).width for key in gpu.health.links)
    width = (min if fault else max)(widths, default=gpu.sample.pcie_width)
    return Outcome(width, normal(own=gpu.device.card_pcie_width or gpu.device.max_pcie_width), "lanes").with_faults(
        fault
    )


@gpu_check("pcie_speed", "PCIe speed under load")
def speed(gpu: GpuPart) -> Outcome:
    if gpu.sample.pcie_width is None or gpu.device.max_pcie_width is None:
        return _UNREAD
    if not gpu.health.links:
        return unchecked("It was idle.")
    allowed = gpu.device.max_pcie_gen
    for key, stats in gpu.health.links.items():
        seen = _Link.parse(key)
        is_slow = allowed and seen.generation < allowed and seen.width >= gpu.device.max_pcie_width
        # A link takes a moment to speed up, so one sample of a low generation proves nothing.
        if is_slow and stats.lasts(gpu.health.loaded, _LASTING_S, least=2):
            return Outcome(seen.generation, normal(own=allowed), "Gen", (_degraded(gpu, key),))
    return Outcome(max(_Link.parse(key).generation for key in gpu.health.links), normal(own=allowed), "Gen")


@gpu_check("pcie_replays", "PCIe replays")
def replays(gpu: GpuPart) -> Outcome | None:
    counter = gpu.health.replays
    if counter.value is None:
        return None
    outcome, rises = Outcome(counter.total, None, "while watched"), counter.rises
    if rises is None or rises.count < _REPLAY_RISES:
        return outcome
    span_s = rises.last - rises.first
    if counter.total < _REPLAYS_A_MINUTE * max(1.0, span_s / 60):
        return outcome
    what = f"had to resend {counter.total:,.0f} PCIe packets in {spoken_duration(span_s)}"
    ongoing = gpu.sample.time - rises.last < 60
    return outcome.with_faults(gpu.fault("pcie_degraded", "warning", what, _RESEAT, rises.span, ongoing=ongoing))


def _under_load(gpu: GpuPart) -> Fault | None:
    for key, stats in gpu.health.links.items():
        if _Link.parse(key).width < (gpu.device.max_pcie_width or 0) and stats.lasts(gpu.health.loaded, _LASTING_S):
            return _degraded(gpu, key)
    return None


def _degraded(gpu: GpuPart, key: str) -> Fault:
    seen, stats = _Link.parse(key), gpu.health.links[key]
    allowed = _Link(gpu.device.max_pcie_gen or seen.generation, gpu.device.max_pcie_width or seen.width)
    what = f"ran under load at PCIe {seen}, where its card and slot allow {allowed}"
    ongoing = stats.last == max(each.last for each in gpu.health.links.values())
    return gpu.fault("pcie_degraded", "error", what, _RESEAT, stats.span, ongoing=ongoing)


def _narrow_at_idle(gpu: GpuPart) -> Fault | None:
    """Some GPUs narrow their link to save power, so one that had its full width under load is left alone."""
    health, allowed = gpu.health, gpu.device.max_pcie_width or 0
    for width, stats in health.idle_widths.items():
        if int(width) < allowed and stats.lasts(health.answered - health.loaded, _LASTING_S):
            if any(
                _Link.parse(key).width >= allowed and each.last >= stats.first for key, each in health.links.items()
            ):
                continue
            what = f"had a PCIe link of ×{width} while idle, where its card and slot allow ×{allowed}"
            remedy, ongoing = f"Test it under load. {_RESEAT}", gpu.sample.pcie_width == int(width)
            return gpu.fault("pcie_degraded", "warning", what, remedy, stats.span, ongoing=ongoing)
    return None


def _slow_slot(gpu: GpuPart) -> Fault | None:
    device = gpu.device
    if not (device.max_pcie_gen and device.max_pcie_width):
        return None
    slot = _Link(device.max_pcie_gen, device.max_pcie_width)
    card = _Link(device.card_pcie_gen or slot.generation, device.card_pcie_width or slot.width)
    if slot.generation >= card.generation and slot.width >= card.width:
        return None
    what = f"is in a slot that allows PCIe {slot}, where the card can do {card}"
    remedy = "Check the slot's settings in the BIOS, or move the card."
    return gpu.fault("pcie_degraded", "warning", what, remedy, (device.time, gpu.context.state.time))


def _behind_peers(gpu: GpuPart) -> Fault | None:
    """For a GPU whose card's own limits are not known, as in an import."""
    if gpu.device.card_pcie_gen and gpu.device.card_pcie_width:
        return None
    usual = gpu.context.shared(_usual_links)[gpu.device.model]
    for key, stats in gpu.health.links.items():
        seen = _Link.parse(key)
        if usual and seen.bandwidth < usual.bandwidth and stats.lasts(gpu.health.loaded, _LASTING_S, least=4):
            what = f"ran under load at PCIe {seen}, where {usual} is usual for its model here"
            return gpu.fault("pcie_degraded", "warning", what, _RESEAT, stats.span)
    return None


def _usual_links(context: CheckContext) -> dict[str | None, _Link | None]:
    usual = {}
    for model, gpus in context.gpus_by_model.items():
        links = (map(_Link.parse, gpu.health.links) for gpu in gpus if gpu.health.links)
        best = [max(own, key=lambda each: each.bandwidth) for own in links]
        norm = peer_norm(each.bandwidth for each in best)
        usual[model] = next((each for each in best if each.bandwidth == norm), None)
    return usual
