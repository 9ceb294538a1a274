"""GPUs held back by heat or by power. Sitting at a normal power cap under load is healthy."""

import statistics

from workbench.analysis.checks.base import OK, Fault, Outcome, unchecked
from workbench.analysis.checks.context import CheckContext
from workbench.analysis.checks.parts import GpuPart, gpu_check
from workbench.analysis.checks.remembered import from_before, how_long_before, remembered
from workbench.analysis.gpu_holder import gpu_holder
from workbench.analysis.normal import normal
from workbench.analysis.results import Action, Code, Severity
from workbench.analysis.stats.norm import peer_norm
from workbench.protocol.codes import AlertCode
from workbench.protocol.throttling import REASONS
from workbench.protocol.times import spoken_duration
from workbench.state.conditions import ConditionStats
from workbench.state.gpu_health import PowerLimit
from workbench.state.nodes import GpuState

_SLOWDOWN_S = 2.5
_SOFTWARE_THERMAL_S = 60.0
_OF_DEFAULT_LIMIT = 0.9
_OF_PEERS_LIMIT = 0.97
_OF_PEERS_CLOCK = 0.85
_OF_MAX_CLOCK = {"low_clock": 0.25, "early_cap": 0.6}
_HOTTEST_C = 100.0  # for a card that gives no limit
_OVERSHOOT_C = 5  # past its limit, while a slowdown takes hold
_HOT_WITHOUT_LOAD_C = 70
_OVER_IDLE_SIBLINGS_C = 30
_IDLE_PCT = 10
_COOLS_DOWN_S = 120.0
_THERMAL = frozenset({"hw_thermal", "sw_thermal"})
_COOLING = "Check its fans, airflow and heat sink, and the inlet temperature."
_POWER_SUPPLY = "Check the node's power supplies and this GPU's cables."
_COUNTERS = {"hw_thermal": "hw_thermal_s", "power_brake": "power_brake_s"}
_UNREAD = unchecked("The card does not say why it lowers its clock.", "throttling")


@gpu_check("thermal", "thermal slowdown")
def thermal(gpu: GpuPart) -> Outcome:
    fault = (
        _slowed_by_heat(gpu)
        or _past_its_limit(gpu)
        or _software_slowdown_without_load(gpu)
        or _hot_at_idle(gpu)
        or _from_before(gpu, "thermal_throttle", _COOLING, "hw_thermal", "sw_thermal")
    )
    if gpu.sample.throttle_reasons is None:
        return _UNREAD.with_faults(fault)
    if _is_flagged_without_load(gpu) and gpu.sample.temp_c is None:
        reason = f"It shows {REASONS['sw_thermal']}, as some cards do while cool, and gives no temperature."
        return unchecked(reason).with_faults(fault)
    return Outcome(gpu.sample.temp_c, None, "°C").with_faults(fault)


@gpu_check("power_supply", "power brake")
def power_supply(gpu: GpuPart) -> Outcome:
    fault = _braked(gpu) or _from_before(gpu, "power_throttle", _POWER_SUPPLY, "power_brake", "hw_slowdown")
    return (_UNREAD if gpu.sample.throttle_reasons is None else OK).with_faults(fault)


@gpu_check("power_limit", "power limit")
def power_limit(gpu: GpuPart) -> Outcome:
    peers_w = gpu.context.shared(_usual_limits).get(gpu.device.model)
    limit, default_w = gpu.health.lowest_limit, gpu.device.default_power_limit_w
    if limit and (site_w := gpu.site.hardware.power_limit_w):
        outcome = Outcome(limit.watts, normal(site=site_w), "W")
        if limit.watts >= site_w - 1:
            return outcome.with_faults(_capped_unlike_peers(gpu, None) if limit.watts >= (peers_w or 0) else None)
        return outcome.with_faults(_low_limit(gpu, limit, "error", f"the site's {site_w:.0f} W", site_w))
    expected = normal(own=default_w, peers=peers_w)
    if limit is None or expected is None:
        return unchecked("The card does not report its limit, or its default.")
    if default_w and limit.watts < _OF_DEFAULT_LIMIT * default_w:
        fault = _low_limit(gpu, limit, "warning", f"its default of {default_w:.0f} W", default_w)
        return Outcome(limit.watts, normal(own=default_w), "W", (fault,))
    return Outcome(limit.watts, expected, "W").with_faults(_capped_unlike_peers(gpu, peers_w))


@gpu_check("clock", "clock under load")
def clock(gpu: GpuPart) -> Outcome | None:
    """It needs no peer. A slowdown that the hardware or heat explains has its own finding."""
    health, max_mhz = gpu.health, gpu.device.max_sm_clock_mhz
    if not (health.loaded and max_mhz and (gpu.sample.sm_clock_mhz or health.held_back)):
        return None
    if not health.held_back or _slowed_by_heat(gpu) or _braked(gpu):
        return OK
    for condition, stats in sorted(health.held_back.items(), reverse=True):
        is_lasting = stats.lasts(health.loaded, _SLOWDOWN_S, least=min(2, health.answered))
        if is_lasting and stats.clock_mhz < _OF_MAX_CLOCK[condition] * max_mhz:
            what = f"ran under load at {stats.clock_mhz:,.0f} MHz, of a maximum of {max_mhz:,} MHz"
            if condition == "early_cap":
                what += ", held by its power cap while it drew far less than its limit"
            remedy = "Unlock its clocks with nvidia-smi -i {gpus} -rgc. If it stays slow, power-cycle the node."
            fault = gpu.fault(
                "power_throttle", "warning", what, remedy, stats.span, ongoing=stats.held_at(health.loaded)
            )
            return Outcome(round(stats.clock_mhz), normal(own=max_mhz), "MHz", (fault,))
    return OK


def _low_limit(gpu: GpuPart, limit: PowerLimit, severity: Severity, against: str, normal_w: float) -> Fault:
    what = f"had a power limit of {limit.watts:.0f} W, against {against}"
    remedy = f"Unless that is meant, raise it: nvidia-smi -i {{gpus}} -pl {normal_w:.0f}."
    now_w = gpu.sample.power_limit_w or limit.watts
    ongoing = now_w < (normal_w - 1 if severity == "error" else _OF_DEFAULT_LIMIT * normal_w)
    return gpu.fault("power_throttle", severity, what, remedy, (limit.first, limit.last), ongoing=ongoing)


def _past_its_limit(gpu: GpuPart) -> Fault | None:
    sample, limit_c, margin_c = gpu.sample, gpu.device.max_temp_c or _HOTTEST_C, gpu.diagnostics.temp_margin_c
    loaded = gpu.health.under_load.get("any")
    peak_c = loaded and loaded.temp_c
    if max(sample.temp_c or 0, peak_c or 0) <= limit_c and (margin_c or 0) >= 0:
        return None
    allowed_c = 0 if _THERMAL.isdisjoint((*(sample.throttle_reasons or ()), *gpu.health.under_load)) else _OVERSHOOT_C
    span, ongoing = (sample.time, sample.time), True
    if sample.temp_c and sample.temp_c > limit_c + allowed_c:
        what = f"is at {sample.temp_c:.0f} °C, past its limit of {limit_c:.0f} °C"
    elif margin_c and -margin_c > allowed_c:
        what = f"is {-margin_c:.0f} °C past its temperature limit"
    elif loaded and peak_c and peak_c > limit_c + allowed_c:
        what, span, ongoing = f"reached {peak_c:.0f} °C, past its limit of {limit_c:.0f} °C", loaded.span, False
    else:
        return None
    return gpu.fault("thermal_throttle", "warning", what, _COOLING, span, ongoing=ongoing)


def _hot_at_idle(gpu: GpuPart) -> Fault | None:
    sample = gpu.sample
    if (temp_c := sample.temp_c or 0) < 2 * _OVER_IDLE_SIBLINGS_C or not _has_rested(gpu.state):
        return None
    siblings = (each for each in gpu.siblings if each is not gpu.state and _has_rested(each))
    theirs_c = [each.sample.temp_c for each in siblings if each.sample and each.sample.temp_c]
    if not theirs_c or temp_c < (usual_c := statistics.median_low(theirs_c)) + _OVER_IDLE_SIBLINGS_C:
        return None
    what = f"is at {temp_c:.0f} °C while idle, against {usual_c:.0f} °C on its idle siblings"
    return gpu.fault("thermal_throttle", "warning", what, _COOLING, (sample.time, sample.time))


def _has_rested(gpu: GpuState) -> bool:
    sample = gpu.sample
    if sample is None or sample.util_pct is None or sample.util_pct >= _IDLE_PCT or gpu_holder(sample):
        return False
    return _had_time_to_cool(gpu, sample.time)


def _had_time_to_cool(gpu: GpuState, now: float) -> bool:
    loaded = gpu.health.under_load.get("any")
    return loaded is None or now - loaded.last >= _COOLS_DOWN_S


def _slowed_by_heat(gpu: GpuPart) -> Fault | None:
    return _hardware_slowdown(gpu, "hw_thermal", "thermal_throttle", _COOLING) or _software_slowdown(gpu)


def _software_slowdown(gpu: GpuPart) -> Fault | None:
    health, stats = gpu.health, gpu.health.under_load.get("sw_thermal")
    if stats is None or not stats.lasts(health.loaded, _SOFTWARE_THERMAL_S, least=min(2, health.answered)):
        return None
    when = "in its only reading" if health.answered == 1 else f"for {stats.count / health.loaded:.0%} of its time"
    what = f"was in {REASONS['sw_thermal']} {when} under load{_heat(stats)}"
    ongoing = "sw_thermal" in (gpu.sample.throttle_reasons or ())
    return gpu.fault("thermal_throttle", "warning", what, _COOLING, stats.span, ongoing=ongoing)


def _is_flagged_without_load(gpu: GpuPart) -> bool:
    return "sw_thermal" in (gpu.sample.throttle_reasons or ()) and _had_time_to_cool(gpu.state, gpu.sample.time)


def _software_slowdown_without_load(gpu: GpuPart) -> Fault | None:
    """Some cards set the flag while they are cool."""
    sample = gpu.sample
    if not _is_flagged_without_load(gpu) or (sample.temp_c or 0) < _HOT_WITHOUT_LOAD_C:
        return None
    when = " while idle" if _has_rested(gpu.state) else ""
    what = f"is in {REASONS['sw_thermal']}{when}, at {sample.temp_c:.0f} °C"
    return gpu.fault("thermal_throttle", "warning", what, _COOLING, (sample.time, sample.time))


def _hardware_slowdown(gpu: GpuPart, reason: str, code: Code, remedy: str) -> Fault | None:
    health = gpu.health
    stats, counter = health.slowdowns.get(reason), health.counters.get(_COUNTERS.get(reason, ""))
    # The driver may also set hw_slowdown alone for a moment, while it changes clocks.
    if stats and stats.lasts(health.answered, _SLOWDOWN_S, least=2 if reason == "hw_slowdown" else 1):
        share = stats.count / health.answered
        length = f"{share:.0%} of the time" if share >= 0.1 else spoken_duration(stats.longest_s)
        when = "in its only reading" if health.answered == 1 else f"for {length}"
        what = f"was under {REASONS[reason]} {when}{_heat(stats) if code == 'thermal_throttle' else ''}"
        return gpu.fault(code, "error", what, remedy, stats.span, ongoing=stats.held_at(health.answered))
    if counter and counter.rises and counter.total >= _SLOWDOWN_S:
        what = f"was under {REASONS[reason]} for {spoken_duration(counter.total)} in all, by its driver's count"
        return gpu.fault(code, "error", what, remedy, counter.rises.span, ongoing=counter.is_rising)
    return None


def _braked(gpu: GpuPart) -> Fault | None:
    if fault := _hardware_slowdown(gpu, "power_brake", "power_throttle", _POWER_SUPPLY):
        return fault
    slowdowns = gpu.health.slowdowns
    if "hw_slowdown" not in slowdowns:
        return None
    from_heat = slowdowns["hw_thermal"].count if "hw_thermal" in slowdowns else 0
    if 2 * from_heat >= slowdowns["hw_slowdown"].count:
        return None
    return _hardware_slowdown(gpu, "hw_slowdown", "power_throttle", _POWER_SUPPLY)


def _capped_unlike_peers(gpu: GpuPart, their_limit_w: float | None) -> Fault | None:
    health = gpu.health
    capped = health.under_load.get("power_cap")
    if capped is None or not capped.lasts(health.loaded, _SLOWDOWN_S, least=4):
        return None
    limit_w, their_mhz = health.power_limit_w, gpu.context.shared(_usual_clocks).get(gpu.device.model)
    if limit_w and their_limit_w and limit_w < _OF_PEERS_LIMIT * their_limit_w:
        how = f"with a limit of {limit_w:.0f} W against its peers' {their_limit_w:.0f} W"
        remedy = f"Raise it: nvidia-smi -i {{gpus}} -pl {their_limit_w:.0f}."
    elif their_mhz and 0 < capped.clock_mhz < _OF_PEERS_CLOCK * their_mhz and not _slowed_by_heat(gpu):
        how = f"at {capped.clock_mhz:,.0f} MHz against its peers' {their_mhz:,.0f} MHz"
        remedy = "It needs more power for the same clock: check its cooling, or return it."
    else:
        return None
    what = f"sat at its power cap for {capped.count / health.loaded:.0%} of its time under load, {how}"
    return gpu.fault("power_throttle", "warning", what, remedy, capped.span, ongoing=capped.held_at(health.loaded))


def _from_before(gpu: GpuPart, code: Code, remedy: str, *reasons: AlertCode) -> Fault | None:
    if (alert := remembered(gpu.node_state, *reasons, gpu=gpu.index)) is None:
        return None
    message = f"{gpu.node}: {alert.message} That was {how_long_before(alert)}."
    action: Action | None = None if alert.level == "info" else "retest"
    return from_before(Fault(gpu, code, alert.level, action, message, remedy, alert.time, alert.time), alert)


def _usual_limits(context: CheckContext) -> dict[str | None, float | None]:
    by_model = context.gpus_by_model.items()
    return {model: peer_norm(gpu.health.power_limit_w for gpu in gpus) for model, gpus in by_model}


def _usual_clocks(context: CheckContext) -> dict[str | None, float | None]:
    """At the power cap. Clocks compare only on the same work, which only a run of ours gives."""
    by_model = context.gpus_by_model.items() if context.analyses else ()
    return {model: peer_norm(_clock_under_load(gpu) for gpu in gpus if gpu.health.loaded) for model, gpus in by_model}


def _clock_under_load(gpu: GpuPart) -> float:
    under_load = gpu.health.under_load
    return (under_load.get("power_cap") or under_load["any"]).clock_mhz


def _heat(stats: ConditionStats) -> str:
    return "" if stats.temp_c is None else f", at up to {stats.temp_c:.0f} °C"
