"""The faults that a reader must be told of, though they were over before it connected."""

import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from workbench.protocol.codes import AlertCode
from workbench.protocol.events import Alert, Event, Gpu, Port
from workbench.protocol.throttling import LOADED_PCT, REASONS
from workbench.protocol.times import spoken_duration
from workbench.protocol.xids import LOG_FAULTS, LOG_RESTARTS, device_of, worth_reporting

_REMEMBER_S = 3600.0  # but a fault of the kernel log is kept until it ends
_LOGGED = (*LOG_FAULTS, *LOG_RESTARTS)
_MAX_KINDS = 256
_MAX_REPEATS = 16
_MIN_SLOWDOWN_S = 0.9
_SLOWDOWNS: tuple[AlertCode, ...] = ("hw_thermal", "power_brake", "hw_slowdown", "sw_thermal")  # the gravest first


@dataclass
class _Slowdown:
    reason: AlertCode
    first: Gpu
    last: Gpu

    def alert(self) -> Alert:
        length = spoken_duration(self.last.time - self.first.time)
        return Alert(
            time=self.last.time,
            seq=self.first.seq,
            level="info" if self.reason == "sw_thermal" else "warning",
            code=self.reason,
            gpu=self.first.gpu,
            message=f"GPU {self.first.gpu} was under {REASONS[self.reason]} for {length}.",
        )


class RecentFaults:
    """It takes numbered events from any thread."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._alerts: dict[tuple[object, ...], deque[Alert]] = {}
        self._ongoing: dict[int, _Slowdown] = {}
        self._slowdowns: dict[tuple[int, str], _Slowdown] = {}
        self._ports: dict[str, Port] = {}

    def take(self, events: Sequence[Event]) -> None:
        with self._lock:
            for event in events:
                if isinstance(event, Gpu):
                    self._take_sample(event)
                elif isinstance(event, Port):
                    self._take_port(event)
                elif isinstance(event, Alert) and event.code in _LOGGED:
                    self._keep(event, _MAX_REPEATS)
                elif isinstance(event, Alert) and event.code == "gpu_lost":
                    self._keep(event, 1)

    def alerts(self, now: float) -> tuple[Alert, ...]:
        with self._lock:
            kept = [alert for repeats in self._alerts.values() for alert in repeats]
            kept += [slowdown.alert() for slowdown in self._slowdowns.values()]

        def age_s(alert: Alert) -> float:
            return now - alert.time + (alert.age_s or 0)

        logged = worth_reporting(sorted((alert for alert in kept if alert.code in _LOGGED), key=_number), age_s)
        others = [alert for alert in kept if alert.code not in _LOGGED and age_s(alert) <= _REMEMBER_S]
        return tuple(sorted([*logged, *others], key=_number))

    def _take_sample(self, sample: Gpu) -> None:
        reasons = sample.throttle_reasons or ()
        reason = next((each for each in _SLOWDOWNS if each in reasons), None) if reasons else None
        if reason is None or (reason == "sw_thermal" and (sample.util_pct or 0) < LOADED_PCT):
            self._ongoing.pop(sample.gpu, None)
            return
        slowdown = self._ongoing.get(sample.gpu)
        if slowdown is None or slowdown.reason != reason:
            slowdown = self._ongoing[sample.gpu] = _Slowdown(reason, sample, sample)
        slowdown.last = sample
        if sample.time - slowdown.first.time >= _MIN_SLOWDOWN_S:
            self._slowdowns[sample.gpu, reason] = slowdown

    def _take_port(self, port: Port) -> None:
        before, self._ports[port.port] = self._ports.get(port.port, port), port
        if port.virtual_function or port.manages_switches:
            return
        flapped = before.link_downed is not None and (port.link_downed or 0) > before.link_downed
        lost_carrier = before.carrier_changes is not None and (port.carrier_changes or 0) > before.carrier_changes + 1
        if flapped or lost_carrier or (before.status, port.status) == ("up", "down"):
            message = f"RDMA port {port.port} went down."
            self._keep(Alert(time=port.time, seq=port.seq, code="port_down", port=port.port, message=message), 1)

    def _keep(self, alert: Alert, repeats: int) -> None:
        what = alert.message if alert.code in _LOGGED else None
        key = (alert.code, device_of(alert), alert.port, alert.xid, what)
        if key not in self._alerts and len(self._alerts) >= _MAX_KINDS:
            del self._alerts[min(self._alerts, key=lambda each: _worth(self._alerts[each][-1]))]
        self._alerts.setdefault(key, deque(maxlen=repeats)).append(alert)


def _number(alert: Alert) -> int:
    return alert.seq or 0


def _worth(alert: Alert) -> tuple[bool, float]:
    """Programs' own Xids must not crowd out a fault, or what ends one."""
    return alert.level != "info" or alert.code in LOG_RESTARTS or alert.recovery_action is not None, alert.time
