"""GPUs held back by heat or by power. Sitting at a normal power cap under load is healthy."""

import statistics
from collections.abc import Callable, Iterator, Sequence

from workbench.analysis.checks.context import FindingContext, GpuRecord
from workbench.analysis.checks.remembered import how_long_before, remembered
from workbench.analysis.results import Action, Code, Finding, Severity
from workbench.protocol.codes import AlertCode
from workbench.protocol.throttling import REASONS
from workbench.protocol.times import spoken_duration
from workbench.state.conditions import ConditionStats

_SLOWDOWN_S = 2.5
_SOFTWARE_THERMAL_S = 60.0
_OF_DEFAULT_LIMIT = 0.9
_OF_PEERS_LIMIT = 0.97
_OF_PEERS_CLOCK = 0.85
_LARGE_GROUP = 32
_COOLING = "Check its fans, airflow and heat sink, and the inlet temperature."
_POWER_SUPPLY = "Check the node's power supplies and this GPU's cables."
_COUNTERS = {"hw_thermal": "hw_thermal_s", "power_brake": "power_brake_s"}


def thermal(context: FindingContext) -> Iterator[Finding]:
    found = []
    for record in context.gpus():
        health = record.health
        software = health.under_load.get("sw_thermal")
        if finding := _hardware_slowdown(record, "hw_thermal", "thermal_throttle", _COOLING):
            found.append(finding)
        elif software and software.lasts(health.loaded, _SOFTWARE_THERMAL_S, least=2):
            share = software.count / health.loaded
            what = f"was in {REASONS['sw_thermal']} for {share:.0%} of its time under load{_heat(software)}"
            found.append(_finding("thermal_throttle", "warning", record, software, what, _COOLING))
    yield from found
    yield from _from_before(context, found, "thermal_throttle", _COOLING, ("hw_thermal", "sw_thermal"))


def power(context: FindingContext) -> Iterator[Finding]:
    found = []
    for group in context.peers:
        loaded = [record for record in group if record.health.loaded]
        limits = _PeerMedian(loaded, lambda record: record.health.power_limit_w)
        # Clocks compare only on the same work, which only a run of ours gives.
        clocks = _PeerMedian(loaded if context.state.run else (), _clock_under_load)
        for record in group:
            if (
                finding := _braked(record)
                or _below_default(context, record)
                or _capped_unlike_peers(record, limits, clocks)
            ):
                found.append(finding)
    yield from found
    yield from _from_before(context, found, "power_throttle", _POWER_SUPPLY, ("power_brake", "hw_slowdown"))


def _hardware_slowdown(record: GpuRecord, reason: str, code: Code, remedy: str) -> Finding | None:
    health = record.health
    stats, counter = health.slowdowns.get(reason), health.counters.get(_COUNTERS.get(reason, ""))
    # The driver may also set hw_slowdown alone for a moment, while it changes clocks.
    if stats and stats.lasts(health.answered, _SLOWDOWN_S, least=2 if reason == "hw_slowdown" else 1):
        share = stats.count / health.answered
        length = f"{share:.0%} of the time" if share >= 0.1 else spoken_duration(stats.longest_s)
        heat = _heat(stats) if code == "thermal_throttle" else ""
        return _finding(code, "error", record, stats, f"was under {REASONS[reason]} for {length}{heat}", remedy)
    if counter and counter.rises and counter.total >= _SLOWDOWN_S:
        what = f"was under {REASONS[reason]} for {spoken_duration(counter.total)} in all, by its driver's count"
        return _finding(code, "error", record, counter.rises, what, remedy)
    return None


def _braked(record: GpuRecord) -> Finding | None:
    if finding := _hardware_slowdown(record, "power_brake", "power_throttle", _POWER_SUPPLY):
        return finding
    slowdowns = record.health.slowdowns
    if "hw_slowdown" not in slowdowns:
        return None
    from_heat = slowdowns["hw_thermal"].count if "hw_thermal" in slowdowns else 0
    if 2 * from_heat >= slowdowns["hw_slowdown"].count:
        return None
    return _hardware_slowdown(record, "hw_slowdown", "power_throttle", _POWER_SUPPLY)


def _below_default(context: FindingContext, record: GpuRecord) -> Finding | None:
    device, limit = context.state.nodes[record.node].gpus[record.gpu].device, record.health.lowest_limit
    default_w = device.default_power_limit_w if device else None
    if not (limit and default_w and limit.watts < _OF_DEFAULT_LIMIT * default_w):
        return None
    message = f"{record.name} had a power limit of {limit.watts:.0f} W, against its default of {default_w:.0f} W."
    remedy = f"Unless that is meant, raise it: nvidia-smi -i {record.gpu} -pl {default_w:.0f}."
    return Finding(
        "power_throttle", "warning", message, remedy, limit.first, limit.last, record.node, record.gpu, action="fix"
    )


def _capped_unlike_peers(record: GpuRecord, limits: "_PeerMedian", clocks: "_PeerMedian") -> Finding | None:
    health = record.health
    capped = health.under_load.get("power_cap")
    if capped is None or not capped.lasts(health.loaded, _SLOWDOWN_S, least=4):
        return None
    limit_w, their_limit_w, their_mhz = health.power_limit_w, limits.without(record), clocks.without(record)
    held = f"sat at its power cap for {capped.count / health.loaded:.0%} of its time under load"
    was_hot = "hw_thermal" in health.under_load or "sw_thermal" in health.under_load
    if limit_w and their_limit_w and limit_w < _OF_PEERS_LIMIT * their_limit_w:
        what = f"{held}, with a limit of {limit_w:.0f} W against its peers' {their_limit_w:.0f} W"
        remedy = f"Raise it: nvidia-smi -i {record.gpu} -pl {their_limit_w:.0f}."
    elif their_mhz and 0 < capped.clock_mhz < _OF_PEERS_CLOCK * their_mhz and not was_hot:
        what = f"{held}, at {capped.clock_mhz:,.0f} MHz against its peers' {their_mhz:,.0f} MHz"
        remedy = "It needs more power for the same clock: check its cooling, or return it."
    else:
        return None
    return _finding("power_throttle", "warning", record, capped, what, remedy)


def _from_before(
    context: FindingContext, found: Sequence[Finding], code: Code, remedy: str, reasons: tuple[AlertCode, ...]
) -> Iterator[Finding]:
    named = {(finding.node, finding.gpu) for finding in found}
    for name, alert in sorted(remembered(context, *reasons), key=lambda each: each[1].level == "info"):
        if (name, alert.gpu) not in named:
            named.add((name, alert.gpu))
            message = f"{name}: {alert.message} That was {how_long_before(alert)}."
            action: Action | None = None if alert.level == "info" else "retest"
            yield Finding(code, alert.level, message, remedy, alert.time, alert.time, name, alert.gpu, action=action)


class _PeerMedian:
    """The median of a reading over a GPU's peers. In a large group one's own reading makes no difference."""

    def __init__(self, group: Sequence[GpuRecord], read: Callable[[GpuRecord], float | None]) -> None:
        self._values = {(record.node, record.gpu): value for record in group if (value := read(record)) is not None}
        self._overall = statistics.median(self._values.values()) if len(self._values) > _LARGE_GROUP else None

    def without(self, record: GpuRecord) -> float | None:
        if self._overall is not None:
            return self._overall
        others = [value for place, value in self._values.items() if place != (record.node, record.gpu)]
        return statistics.median(others) if others else None


def _clock_under_load(record: GpuRecord) -> float | None:
    """At the power cap, if it was ever there."""
    under_load = record.health.under_load
    return (under_load.get("power_cap") or under_load["any"]).clock_mhz or None


def _heat(stats: ConditionStats) -> str:
    return "" if stats.temp_c is None else f", at up to {stats.temp_c:.0f} °C"


def _finding(
    code: Code, severity: Severity, record: GpuRecord, stats: ConditionStats, what: str, remedy: str
) -> Finding:
    message = f"{record.name} {what}."
    return Finding(code, severity, message, remedy, stats.first, stats.last, record.node, record.gpu, action="fix")
