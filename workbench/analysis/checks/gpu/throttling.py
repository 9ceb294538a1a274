"""GPUs held back by heat or by power. Sitting at a normal power cap under load is healthy."""

from workbench.analysis.checks.base import OK, Fault, Outcome, unchecked
from workbench.analysis.checks.context import CheckContext
from workbench.analysis.checks.parts import GpuPart, gpu_check
from workbench.analysis.checks.remembered import how_long_before, remembered
from workbench.analysis.normal import normal
from workbench.analysis.results import Action, Code
from workbench.analysis.stats.norm import peer_norm
from workbench.protocol.codes import AlertCode
from workbench.protocol.throttling import REASONS
from workbench.protocol.times import spoken_duration
from workbench.state.conditions import ConditionStats

_SLOWDOWN_S = 2.5
_SOFTWARE_THERMAL_S = 60.0
_OF_DEFAULT_LIMIT = 0.9
_OF_PEERS_LIMIT = 0.97
_OF_PEERS_CLOCK = 0.85
_COOLING = "Check its fans, airflow and heat sink, and the inlet temperature."
_POWER_SUPPLY = "Check the node's power supplies and this GPU's cables."
_COUNTERS = {"hw_thermal": "hw_thermal_s", "power_brake": "power_brake_s"}
_UNREAD = unchecked("The card does not say why it lowers its clock.", "throttling")


@gpu_check("thermal", "thermal slowdown")
def thermal(gpu: GpuPart) -> Outcome:
    fault = (
        _hardware_slowdown(gpu, "hw_thermal", "thermal_throttle", _COOLING)
        or _software_slowdown(gpu)
        or _from_before(gpu, "thermal_throttle", _COOLING, "hw_thermal", "sw_thermal")
    )
    if gpu.sample.throttle_reasons is None:
        return _UNREAD.with_faults(fault)
    return Outcome(gpu.sample.temp_c, None, "°C").with_faults(fault)


@gpu_check("power_supply", "power brake")
def power_supply(gpu: GpuPart) -> Outcome:
    fault = _braked(gpu) or _from_before(gpu, "power_throttle", _POWER_SUPPLY, "power_brake", "hw_slowdown")
    return (_UNREAD if gpu.sample.throttle_reasons is None else OK).with_faults(fault)


@gpu_check("power_limit", "power limit")
def power_limit(gpu: GpuPart) -> Outcome:
    limit, default_w = gpu.health.lowest_limit, gpu.device.default_power_limit_w
    peers_w = gpu.context.shared(_usual_limits).get(gpu.device.model)
    expected = normal(own=default_w, peers=peers_w)
    if limit is None or expected is None:
        return unchecked("The card does not report its limit, or its default.")
    if default_w and limit.watts < _OF_DEFAULT_LIMIT * default_w:
        what = f"had a power limit of {limit.watts:.0f} W, against its default of {default_w:.0f} W"
        remedy = f"Unless that is meant, raise it: nvidia-smi -i {{gpus}} -pl {default_w:.0f}."
        ongoing = gpu.sample.power_limit_w == limit.watts
        fault = gpu.fault("power_throttle", "warning", what, remedy, (limit.first, limit.last), ongoing=ongoing)
        return Outcome(limit.watts, normal(own=default_w), "W", (fault,))
    return Outcome(limit.watts, expected, "W").with_faults(_capped_unlike_peers(gpu, peers_w))


def _software_slowdown(gpu: GpuPart) -> Fault | None:
    health, stats = gpu.health, gpu.health.under_load.get("sw_thermal")
    if stats is None or not stats.lasts(health.loaded, _SOFTWARE_THERMAL_S, least=2):
        return None
    what = f"was in {REASONS['sw_thermal']} for {stats.count / health.loaded:.0%} of its time under load{_heat(stats)}"
    ongoing = "sw_thermal" in (gpu.sample.throttle_reasons or ())
    return gpu.fault("thermal_throttle", "warning", what, _COOLING, stats.span, ongoing=ongoing)


def _hardware_slowdown(gpu: GpuPart, reason: str, code: Code, remedy: str) -> Fault | None:
    health = gpu.health
    stats, counter = health.slowdowns.get(reason), health.counters.get(_COUNTERS.get(reason, ""))
    # The driver may also set hw_slowdown alone for a moment, while it changes clocks.
    if stats and stats.lasts(health.answered, _SLOWDOWN_S, least=2 if reason == "hw_slowdown" else 1):
        share = stats.count / health.answered
        length = f"{share:.0%} of the time" if share >= 0.1 else spoken_duration(stats.longest_s)
        what = f"was under {REASONS[reason]} for {length}{_heat(stats) if code == 'thermal_throttle' else ''}"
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
    was_hot = "hw_thermal" in health.under_load or "sw_thermal" in health.under_load
    if limit_w and their_limit_w and limit_w < _OF_PEERS_LIMIT * their_limit_w:
        how = f"with a limit of {limit_w:.0f} W against its peers' {their_limit_w:.0f} W"
        remedy = f"Raise it: nvidia-smi -i {{gpus}} -pl {their_limit_w:.0f}."
    elif their_mhz and 0 < capped.clock_mhz < _OF_PEERS_CLOCK * their_mhz and not was_hot:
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
    return Fault(gpu, code, alert.level, action, message, remedy, alert.time, alert.time, ongoing=False)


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
