"""Durations and clock times as users write them: 90s, 10m, 8h, 22:00 or an ISO time."""

import re
from datetime import datetime, timedelta

from workbench.protocol.errors import InputError

_NUMBER = r"([0-9]{1,9}(?:\.[0-9]{0,9})?|\.[0-9]{1,9})(?![0-9.]) ?"
_UNITS_S = {"d": 86400, "h": 3600, "m(?:in)?": 60, "s?": 1, "ms": 0.001}
_DURATION = re.compile("".join(f"(?:{_NUMBER}{unit} ?)?" for unit in _UNITS_S), re.IGNORECASE)
_CLOCK = re.compile(r"[Tt]?([01]?[0-9]|2[0-3]):([0-5][0-9])(?::([0-5][0-9]))?")
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")


def duration_s(text: str) -> float | None:
    """The seconds in 500ms, 90, 90s, 10m, 1h30m or 7d. None for any other text."""
    found = _DURATION.fullmatch(text.strip())
    if not found or not any(found.groups()):
        return None
    parts = zip(found.groups(), _UNITS_S.values(), strict=True)
    return sum(float(number) * unit_s for number, unit_s in parts if number)


def clock_time(text: str, *, before: float | None = None, after: float | None = None) -> float | None:
    """The Unix time of 22:00, 22:00:30 or an ISO time, in the local zone unless it names one. None for other text.

    A time of day means the first one from `after` on, or else the last one up to `before`.
    """
    text = text.strip()
    if found := _CLOCK.fullmatch(text):
        hour, minute, second = (int(part or 0) for part in found.groups())
        anchor = after if after is not None else before
        assert anchor is not None, "a time of day needs a moment to be before or after"
        today = datetime.fromtimestamp(anchor).replace(hour=hour, minute=minute, second=second, microsecond=0)
        # Calendar days, since a day with a change of daylight saving time does not have 24 hours.
        nearby = [moment for days in (-1, 0, 1) for moment in _occurrences(today + timedelta(days=days))]
        if after is not None:
            return min(moment for moment in nearby if moment >= int(after))
        return max(moment for moment in nearby if moment <= anchor)
    try:
        moments = _occurrences(datetime.fromisoformat(text.upper())) if _DATE.match(text) else []
    except (ValueError, OverflowError, OSError):
        return None
    if len(moments) > 1:
        first, repeated = (datetime.fromtimestamp(moment).astimezone().isoformat() for moment in moments)
        raise InputError(f"{text} came twice, as the clocks went back: write {first} or {repeated}.")
    return moments[0] if moments else None


def _occurrences(reading: datetime) -> list[float]:
    """The Unix times at which the clock read this. There are two in the hour after daylight saving time ends."""
    first, repeated = (reading.replace(fold=fold).timestamp() for fold in (0, 1))
    return [first, repeated] if repeated > first else [first]


def parse_window(
    since: str | None, until: str | None, now: float, *, earliest: float = 0.0, now_is: str = "now"
) -> tuple[float, float | None]:
    """The Unix times of --since and --until. Durations count back from `now`, and the end is `now` at the latest."""
    start = earliest if since is None else _moment("--since", since, now, after=None)
    if start > now:
        raise InputError(f"--since {since} is later than {now_is}, {local_time(now)}: give an earlier time.")
    if until is None:
        return start, None
    end = _moment("--until", until, now, after=start)
    if end <= start:
        raise InputError(f"--until {until} is not after {local_time(start)}: durations count back from {now_is}.")
    return start, min(end, now)


def local_time(moment: float) -> str:
    return datetime.fromtimestamp(moment).strftime("%Y-%m-%d %H:%M:%S")


def spoken_duration(seconds: float) -> str:
    """A rounded length of time for a sentence: 8 s, 12 min, 3.5 h."""
    if seconds < 120:
        return f"{seconds:.0f} s"
    if seconds < 7200:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"


def _moment(option: str, text: str, now: float, *, after: float | None) -> float:
    ago_s = duration_s(text)
    moment = clock_time(text, before=now, after=after) if ago_s is None else now - ago_s
    if moment is None:
        raise InputError(f"{option} {text[:40]!r} is not a time: write 90s, 10m, 8h, 22:00 or 2026-03-01T22:00.")
    return max(0.0, moment)
