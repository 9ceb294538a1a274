"""PCIe links that are slower than they should be. An idle GPU lowers its link's generation, which is no fault."""

from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

from workbench.analysis.checks.base import Fault, Outcome, Span, unchecked
from workbench.analysis.checks.context import CheckContext
from workbench.analysis.checks.parts import GpuPart, gpu_check
from workbench.analysis.normal import normal
from workbench.analysis.results import Severity
from workbench.analysis.stats.norm import peer_norm
from workbench.protocol.pci import FASTEST_HOST_GEN
from workbench.protocol.times import spoken_duration
from workbench.state.gpu_health import GpuHealth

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

    @staticmethod
    @lru_cache
    def parse(key: str) -> "_Link":
        return _Link(*map(int, key.split()))

    @property
    def bandwidth(self) -> float:
        """In lanes of the first generation."""
        return 2.0 ** min(self.generation - 1, 16) * self.width


@gpu_check("pcie_link", "PCIe link")
def link(gpu: GpuPart) -> Outcome | None:
    if gpu.is_on_superchip:
        return None
    site_width = gpu.site.hardware.pcie_width
    full = site_width or gpu.device.max_pcie_width or 0
    fault = _under_load(gpu, full) or _narrow_at_idle(gpu, full)
    if fault is None or fault.severity == "info":
        fault = _slow_slot(gpu) or _behind_peers(gpu) or fault
    if gpu.sample.pcie_width is None or not full:
        return _UNREAD.with_faults(fault)
    widths = (_Link.parse(key).width for key in gpu.health.links)
    width = (min if fault else max)(widths, default=gpu.sample.pcie_width)
    return Outcome(width, normal(site=site_width, own=gpu.device.card_pcie_width or full), "lanes").with_faults(fault)


@gpu_check("pcie_speed", "PCIe speed under load")
def speed(gpu: GpuPart) -> Outcome | None:
    if gpu.is_on_superchip:
        return None
    if gpu.sample.pcie_width is None or gpu.device.max_pcie_width is None:
        return _UNREAD
    if not gpu.health.links:
        return unchecked("It was idle.")
    built = gpu.site.hardware
    expected = normal(site=built.pcie_gen, own=gpu.device.max_pcie_gen)
    for key, stats in gpu.health.links.items():
        seen = _Link.parse(key)
        # A link takes a moment to speed up, so one sample of a low generation proves nothing.
        if expected and seen.generation < expected.value and stats.lasts(gpu.health.loaded, _LASTING_S, least=2):
            is_narrow = seen.width < (built.pcie_width or gpu.device.max_pcie_width)
            if not is_narrow or _half_of_its_lanes(gpu, seen.width):  # or else `link` has said so
                return Outcome(seen.generation, expected, "Gen", (_degraded(gpu, key),))
    return Outcome(max(_Link.parse(key).generation for key in gpu.health.links), expected, "Gen")


@gpu_check("pcie_replays", "PCIe replays")
def replays(gpu: GpuPart) -> Outcome | None:
    counter = gpu.health.replays
    if counter.value is None or gpu.is_on_superchip:
        return None
    outcome, rises = Outcome(counter.total, None, "while watched"), counter.rises
    if rises is None or rises.count < _REPLAY_RISES:
        return outcome
    span_s = rises.last - rises.first
    minutes_with_replays = min(span_s / 60, rises.count)  # at most
    if counter.total < _REPLAYS_A_MINUTE * max(1.0, minutes_with_replays):
        return outcome
    what = f"had to resend {counter.total:,.0f} PCIe packets in {spoken_duration(span_s)}"
    ongoing = gpu.sample.time - rises.last < 60
    return outcome.with_faults(gpu.fault("pcie_degraded", "warning", what, _RESEAT, rises.span, ongoing=ongoing))


def built_share(gpu: GpuPart) -> float:
    """The share of its link's bandwidth that it is meant to have, by the site's word or as a cloud's guest."""
    device, built = gpu.device, gpu.site.hardware
    if not (device.max_pcie_gen and device.max_pcie_width):
        return 1.0
    width = gpu.sample.pcie_width or 0
    is_wired_so = width < device.max_pcie_width and _half_of_its_lanes(gpu, width) == "info"
    full = _Link(min(device.max_pcie_gen, FASTEST_HOST_GEN), device.max_pcie_width)
    meant = _Link(built.pcie_gen or full.generation, built.pcie_width or (width if is_wired_so else full.width))
    return min(1.0, meant.bandwidth / full.bandwidth)


def _under_load(gpu: GpuPart, full: int) -> Fault | None:
    for key, stats in gpu.health.links.items():
        if (width := _Link.parse(key).width) < full and stats.lasts(gpu.health.loaded, _LASTING_S):
            severity = _half_of_its_lanes(gpu, width)
            return _wired_so(gpu, width, severity, stats.span) if severity else _degraded(gpu, key)
    return None


def _half_of_its_lanes(gpu: GpuPart, width: int) -> Severity | None:
    """How grave it is that every GPU of the node has always had half of its lanes, as clouds wire them, if so."""
    if 2 * width != (gpu.device.card_pcie_width or gpu.device.max_pcie_width) or gpu.site.hardware.pcie_width:
        return None
    if any(_widest(each.health) not in (0, width) for each in gpu.siblings):
        return None
    if gpu.context.shared(_widest_of_kinds)[_kind(gpu)] > width:
        return "warning" if gpu.is_guest else None
    return "info" if gpu.is_guest else "warning"


def _wired_so(gpu: GpuPart, width: int, severity: Severity, span: Span) -> Fault:
    what = f"has a PCIe link of ×{width}, half of its lanes, as has each GPU of its node"
    if severity == "info":
        return gpu.fault("pcie_degraded", "info", what, "Clouds wire some guests so. Copies take twice as long.", span)
    remedy = f"If the machine is built so, say pcie_width: {width} in --expect. If not: {_RESEAT}"
    return gpu.fault("pcie_degraded", severity, what, remedy, span)


def _widest(health: GpuHealth) -> int:
    return max((*(_Link.parse(key).width for key in health.links), *map(int, health.idle_widths)), default=0)


def _kind(gpu: GpuPart) -> object:
    inventory = gpu.node_state.inventory
    return gpu.device.model, inventory and (inventory.cpu_model, inventory.gpu_count)


def _widest_of_kinds(context: CheckContext) -> dict[object, int]:
    widest: dict[object, int] = defaultdict(int)
    for gpu in context.gpus:
        widest[_kind(gpu)] = max(widest[_kind(gpu)], _widest(gpu.health))
    return widest


def _degraded(gpu: GpuPart, key: str) -> Fault:
    seen, stats = _Link.parse(key), gpu.health.links[key]
    allowed = _Link(gpu.device.max_pcie_gen or seen.generation, gpu.device.max_pcie_width or seen.width)
    what = f"ran under load at PCIe {seen}, where its card and slot allow {allowed}"
    if (built := gpu.site.hardware).pcie_gen or built.pcie_width:
        allowed = _Link(built.pcie_gen or allowed.generation, built.pcie_width or allowed.width)
        what = f"ran under load at PCIe {seen}, where the site expects {allowed}"
    ongoing = stats.last == max(each.last for each in gpu.health.links.values())
    if seen.generation >= allowed.generation and (gpu.sample.pcie_width or 0) >= allowed.width:
        ongoing = False  # an idle GPU shows its width too
    return gpu.fault("pcie_degraded", "error", what, _RESEAT, stats.span, ongoing=ongoing)


def _narrow_at_idle(gpu: GpuPart, allowed: int) -> Fault | None:
    """Some GPUs narrow their link to save power, so one that had its full width under load is left alone."""
    health = gpu.health
    for width, stats in health.idle_widths.items():
        if int(width) < allowed and stats.lasts(health.answered - health.loaded, _LASTING_S):
            if any(
                _Link.parse(key).width >= allowed and each.last >= stats.first for key, each in health.links.items()
            ):
                continue
            if severity := _half_of_its_lanes(gpu, int(width)):
                return _wired_so(gpu, int(width), severity, stats.span)
            by_site = gpu.site.hardware.pcie_width
            whose = "the site expects" if by_site else "its card and slot allow"
            what = f"had a PCIe link of ×{width} while idle, where {whose} ×{allowed}"
            remedy, ongoing = f"Test it under load. {_RESEAT}", gpu.sample.pcie_width == int(width)
            severity = "error" if by_site else "warning"
            return gpu.fault("pcie_degraded", severity, what, remedy, stats.span, ongoing=ongoing)
    return None


def _slow_slot(gpu: GpuPart) -> Fault | None:
    device = gpu.device
    if not (device.max_pcie_gen and device.max_pcie_width):
        return None
    slot = _Link(device.max_pcie_gen, device.max_pcie_width)
    built = gpu.site.hardware
    generation = built.pcie_gen or min(device.card_pcie_gen or slot.generation, FASTEST_HOST_GEN)
    wanted = _Link(generation, built.pcie_width or device.card_pcie_width or slot.width)
    if slot.generation >= wanted.generation and slot.width >= wanted.width:
        return None
    span = device.time, gpu.context.state.time
    if slot.generation >= wanted.generation and (severity := _half_of_its_lanes(gpu, slot.width)):
        return _wired_so(gpu, slot.width, severity, span)
    by_site = slot.generation < (built.pcie_gen or 0) or slot.width < (built.pcie_width or 0)
    what = (
        f"is in a slot that allows PCIe {slot}, where {'the site expects' if by_site else 'the card can do'} {wanted}"
    )
    remedy = "Check the slot's settings in the BIOS, or move the card."
    return gpu.fault("pcie_degraded", "error" if by_site else "warning", what, remedy, span)


def _behind_peers(gpu: GpuPart) -> Fault | None:
    """For a GPU whose card's own limits are not known, as in an import."""
    built = gpu.site.hardware
    if (gpu.device.card_pcie_gen and gpu.device.card_pcie_width) or built.pcie_gen or built.pcie_width:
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
