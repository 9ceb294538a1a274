"""One line of a kernel log, as /dev/kmsg, syslog(2), dmesg, syslog or journalctl write it."""

import re
from datetime import datetime
from typing import NamedTuple

_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_CLOCK = r"(?P<clock>\d\d:\d\d(?::\d\d)?)(?:[.,]\d+)?"
_NAMED_DATE = rf"(?:[A-Z][a-z]{{2}} )?(?P<month>{'|'.join(_MONTHS)}) ?(?P<day>\d\d?) {_CLOCK}(?: (?P<year>\d{{4}}))?"
_ISO = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?"
_ISO_DATE = rf"(?:[A-Z][a-z]{{2}} )?(?P<iso>{_ISO})(?: [A-Z]{{3,4}}(?= \S+ kernel:))?"
_UPTIME = r"\[ ?(?P<uptime>\d{1,10}\.\d{1,9})(?: <[ .\d]+>)?\]"
# A record of /dev/kmsg: priority, sequence number, microseconds since boot, flags.
_RECORD = re.compile(r"(\d{1,6}),\d{1,20},(\d{1,20}),[^;]*;", re.ASCII)
_PREFIX = re.compile(
    rf"(?:<(?P<priority>\d{{1,4}})>|(?P<facility>[a-z0-9]{{3,8}}) ?: ?[a-z]{{3,6}} ?: )?"
    rf"(?:{_UPTIME}|\[?(?:{_ISO_DATE}|{_NAMED_DATE})\]?)? ?",
    re.ASCII,
)
_SYSLOG_TAG = re.compile(r"(?P<host>[\w.-]+) (?P<program>kernel|[\w./()@-]+\[\d+\]): ")
_DAY_S = 86400


class Line(NamedTuple):
    """`text` is empty where a program wrote the line, since any program can imitate the driver."""

    text: str
    uptime_s: float | None = None
    unix_s: float | None = None
    host: str | None = None

    @property
    def time_s(self) -> float | None:
        return self.uptime_s if self.unix_s is None else self.unix_s


def parse_line(raw: str, now: float) -> Line:
    """A date with no year is taken to be the latest up to `now`, which is a Unix time."""
    text = " ".join(raw.split())
    if record := _RECORD.match(text):
        return Line(text[record.end() :] if _is_kernel(record[1]) else "", int(record[2]) / 1e6)
    prefix = _PREFIX.match(text)
    assert prefix, "every part of it is optional"
    text, host = text[prefix.end() :], None
    from_kernel = _is_kernel(prefix["priority"] or "0") and prefix["facility"] in (None, "kern")
    if prefix.end() and (tag := _SYSLOG_TAG.match(text)):
        host, from_kernel = tag["host"], tag["program"] == "kernel"
    uptime_s = float(prefix["uptime"]) if prefix["uptime"] else None
    return Line(text if from_kernel else "", uptime_s, _unix_time(prefix, now), host)


def _is_kernel(priority: str) -> bool:
    return int(priority) >> 3 == 0  # the facility


def _unix_time(prefix: re.Match[str], now: float) -> float | None:
    if prefix["iso"]:
        dates = [prefix["iso"]]
    elif prefix["month"]:
        this_year = datetime.fromtimestamp(now).year
        years = [prefix["year"]] if prefix["year"] else [this_year + 1, this_year, this_year - 1]
        month = _MONTHS.index(prefix["month"]) + 1
        dates = [f"{year}-{month:02}-{prefix['day']:0>2} {prefix['clock']}" for year in years]
    else:
        return None
    for date in dates:
        try:
            moment = datetime.fromisoformat(date).timestamp()
        except (ValueError, OverflowError, OSError):
            continue
        if len(dates) == 1 or moment <= now + _DAY_S:  # its time zone may be ahead of ours
            return moment
    return None
