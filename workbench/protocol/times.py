"""Durations and clock times as users write them: 90s, 10m, 8h, 22:00 or an ISO time."""

import re
from datetime import datetime, time, timedelta

from workbench.protocol.errors import InputError

_NUMBER = r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?"
_DURATION = re.compile(rf"(?:{_NUMBER}d ?)?(?:{_NUMBER}h ?)?(?:{_NUMBER}m(?:in)? ?)?(?:{_NUMBER}s?)?", re.IGNORECASE)
_UNITS_S = (86400, 3600, 60, 1)
_CLOCK = re.compile(r"[Tt]?([01]?[0-9]|2[0-3]):([0-5][0-9])(?::([0-5][0-9]))?")
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")


def duration_s(text: str) -> float | None:
    """The seconds in 90, 90s, 10m, 1h30m or 7d. None for any other text."""
    found = _DURATION.fullmatch(text.strip())
    if not found or not any(found.groups()):
        return None
    return sum(float(number) * unit_s for number, unit_s in zip(found.groups(), _UNITS_S, strict=True) if number)


def clock_time(text: str, *, before: float | None = None, after: float | None = None) -> float | None:
    """The Unix time of 22:00, 22:00:30 or an ISO time, in the local zone unless it names one. None for other text.

    A time of day means the first one from `after` on, or else the last one up to `before`.
    """
    text = text.strip()
    if found := _CLOCK.fullmatch(text):
        of_day = time(int(found[1]), int(found[2]), int(found[3] or 0))
        anchor = after if after is not None else before
        assert anchor is not None, "a time of day needs a moment to be before or after"
        today = datetime.combine(datetime.fromtimestamp(anchor), of_day)
        # Calendar days, since a day with a change of daylight saving time does not have 24 hours.
        nearby = [(today + timedelta(days=days)).timestamp() for days in (-1, 0, 1)]
        if after is not None:
            return min(moment for moment in nearby if moment >= int(after))
        return max(moment for moment in nearby if moment <= anchor)
    try:
        return datetime.fromisoformat(text.upper()).timestamp() if _DATE.match(text) else None
    except (ValueError, OverflowError, OSError):
        return None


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
