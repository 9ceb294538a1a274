"""GPUs held back under load, unlike their peers. An idle GPU's slow link and a busy one's power cap are no faults."""

import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence

from workbench.analysis.findings.context import FindingContext, GpuRecord
from workbench.analysis.results import Finding
from workbench.state.conditions import ConditionStats

REASONS = {
    "hw_thermal": "hardware thermal slowdown",
    "sw_thermal": "software thermal slowdown",
    "power_brake": "power brake",
    "hw_slowdown": "hardware slowdown",
    "power_cap": "power cap",
}
_SAMPLES = 4
_SHARE = 0.1
_UNLIKE = 3  # times as often as the median peer


def thermal(context: FindingContext) -> Iterator[Finding]:
    for group in _loaded_groups(context):
        hottest = _PeerMedian(group, lambda case: case.symptoms.under_load["any"].temp_c)
        for case, reason, spell in _unlike_peers(group, ("hw_thermal", "sw_thermal")):
            theirs = hottest.without(case)
            heat = "" if spell.temp_c is None else f", at up to {spell.temp_c:.0f} °C"
            heat += f" against its peers' {theirs:.0f} °C" if heat and theirs is not None else ""
            message = (
                f"{case.name} was in {REASONS[reason]} for {_share(case, reason):.0%} of its time under load{heat}."
            )
            remedy = "Check its fans, airflow and heat sink, and the inlet temperature."
            yield Finding("thermal_throttle", "warning", message, remedy, spell.first, spell.last, case.node, case.gpu)


def power(context: FindingContext) -> Iterator[Finding]:
    for group in _loaded_groups(context):
        braked = set()
        for case, reason, spell in _unlike_peers(group, ("power_brake", "hw_slowdown")):
            if reason == "power_brake" or "hw_thermal" not in case.symptoms.under_load:
                braked.add(case[:2])
                message = (
                    f"{case.name} was under {REASONS[reason]} for {_share(case, reason):.0%} of its time under load."
                )
                yield _power(case, spell, message, "Check the node's power supplies and this GPU's cables.")
        limits = _PeerMedian(group, lambda case: case.symptoms.power_limit_w)
        clocks = _PeerMedian(group, lambda case: _capped_or_any(case).clock_mhz or None)
        for case in group:
            capped = case.symptoms.under_load.get("power_cap")
            if case[:2] in braked or not capped or not _lasting(case, "power_cap"):
                continue
            limit_w, their_limit_w, their_mhz = case.symptoms.power_limit_w, limits.without(case), clocks.without(case)
            held = f"{case.name} sat at its power cap for {_share(case, 'power_cap'):.0%} of its time under load"
            if limit_w and their_limit_w and limit_w < 0.97 * their_limit_w:
                message = f"{held}, with a limit of {limit_w:.0f} W against its peers' {their_limit_w:.0f} W."
                yield _power(case, capped, message, f"Raise it: nvidia-smi -i {case.gpu} -pl {their_limit_w:.0f}.")
            # Clocks compare only on the same work, which only a run of ours gives.
            elif context.state.run and their_mhz and 0 < capped.clock_mhz < 0.85 * their_mhz and not _hot(case):
                message = f"{held}, at {capped.clock_mhz:,.0f} MHz against its peers' {their_mhz:,.0f} MHz."
                yield _power(
                    case, capped, message, "It needs more power for the same clock: check its cooling, or return it."
                )


def pcie(context: FindingContext) -> Iterator[Finding]:
    for group in _loaded_groups(context):
        best = sorted((max(case.symptoms.links, key=_lanes) for case in group if case.symptoms.links), key=_lanes)
        for case in group:
            for link, spell in case.symptoms.links.items():
                usual = best[len(best) // 2]
                if _lanes(link) < _lanes(usual) and spell.longest >= _SAMPLES:
                    peers = "its peers have" if len(best) > 1 else "it otherwise has"
                    message = f"{case.name} ran under load at PCIe {_spelled(link)}, where {peers} {_spelled(usual)}."
                    remedy = "Reseat the card and its riser, and check the slot's settings in the BIOS."
                    yield Finding(
                        "pcie_degraded", "warning", message, remedy, spell.first, spell.last, case.node, case.gpu
                    )
                    break


class _PeerMedian:
    """The median of a reading over a GPU's peers. In a large group one's own reading makes no difference."""

    def __init__(self, group: Sequence[GpuRecord], read: Callable[[GpuRecord], float | None]) -> None:
        self._values = {case[:2]: value for case in group if (value := read(case)) is not None}
        self._overall = statistics.median(self._values.values()) if len(self._values) > 32 else None

    def without(self, case: GpuRecord) -> float | None:
        if self._overall is not None:
            return self._overall
        others = [value for place, value in self._values.items() if place != case[:2]]
        return statistics.median(others) if others else None


def _loaded_groups(context: FindingContext) -> Iterator[list[GpuRecord]]:
    return ([case for case in group if case.symptoms.loaded] for group in context.peers)


def _unlike_peers(
    group: Sequence[GpuRecord], reasons: Iterable[str]
) -> Iterator[tuple[GpuRecord, str, ConditionStats]]:
    named = set()
    for reason in reasons:
        if suspects := [case for case in group if reason in case.symptoms.under_load and _lasting(case, reason)]:
            usual = _PeerMedian(group, lambda case, reason=reason: _share(case, reason))  # type: ignore[misc]
            for case in suspects:
                if case[:2] not in named and _share(case, reason) > _UNLIKE * (usual.without(case) or 0):
                    named.add(case[:2])
                    yield case, reason, case.symptoms.under_load[reason]


def _share(case: GpuRecord, reason: str) -> float:
    spell = case.symptoms.under_load.get(reason)
    return spell.count / case.symptoms.loaded if spell else 0.0


def _lasting(case: GpuRecord, reason: str) -> bool:
    spell = case.symptoms.under_load[reason]
    return spell.longest >= _SAMPLES or (spell.count >= _SAMPLES and _share(case, reason) >= _SHARE)


def _hot(case: GpuRecord) -> bool:
    return not case.symptoms.under_load.keys().isdisjoint(("hw_thermal", "sw_thermal"))


def _capped_or_any(case: GpuRecord) -> ConditionStats:
    return case.symptoms.under_load.get("power_cap") or case.symptoms.under_load["any"]


def _power(case: GpuRecord, spell: ConditionStats, message: str, remedy: str) -> Finding:
    return Finding("power_throttle", "warning", message, remedy, spell.first, spell.last, case.node, case.gpu)


def _lanes(link: str) -> float:
    """Bandwidth, in lanes of the first generation."""
    generation, width = map(int, link.split())
    return 2.0 ** min(generation, 16) * width / 2


def _spelled(link: str) -> str:
    return "Gen{} ×{}".format(*link.split())
