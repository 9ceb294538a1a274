"""The faults that a node's kernel log or driver reported, and whether each has ended."""

import msgspec

from workbench.protocol.events import Alert
from workbench.protocol.xids import device_of, ends

_MOST_KINDS = 64
_AGE_TOLERANCE_S = 5.0


class LoggedFault(msgspec.Struct):
    """The repeats of one fault, such as an Xid, on one device."""

    first: Alert
    latest: Alert
    boot: str | None = None  # the start of the agent that last reported it
    count: int = 1
    ended_by: Alert | None = None


def happened_at(alert: Alert) -> float:
    return alert.time - (alert.age_s or 0)


def end_faults(faults: dict[str, LoggedFault], later: Alert) -> None:
    for seen in faults.values():
        is_later = happened_at(later) >= happened_at(seen.latest) - _AGE_TOLERANCE_S
        if seen.ended_by is None and is_later and ends(later, seen.first):
            seen.ended_by = later


def add_fault(faults: dict[str, LoggedFault], alert: Alert, boot: str | None) -> None:
    what = alert.message if alert.xid is None else f"{alert.xid} {alert.recovery_action}"
    key = f"{alert.code} {device_of(alert)} {what}"
    seen = faults.get(key)
    if seen is None:
        # Programs' own faults must not crowd out a hardware error.
        if len(faults) < _MOST_KINDS * (1 + ("info", "warning", "error").index(alert.level)):
            faults[key] = LoggedFault(alert, alert, boot)
        return
    # A restarted agent reads the kernel log again, and with it whatever ended this fault.
    is_reread = alert.age_s is not None and boot != seen.boot
    is_new = not is_reread or happened_at(alert) > happened_at(seen.latest) + _AGE_TOLERANCE_S
    if is_new:
        seen.latest, seen.boot, seen.count = alert, boot, seen.count + 1
    if is_new or (seen.ended_by and happened_at(seen.ended_by) <= happened_at(alert) + _AGE_TOLERANCE_S):
        seen.ended_by = None
    if alert.fatal and not seen.first.fatal:
        seen.first = msgspec.structs.replace(seen.first, message=alert.message, fatal=True, level=alert.level)
