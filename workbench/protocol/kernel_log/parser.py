"""Applies the rules to a log's lines, in order. One event of the driver may take several lines."""

import math
import re
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from workbench.protocol.events import Alert
from workbench.protocol.kernel_log.lines import Line, parse_line
from workbench.protocol.kernel_log.rules import FALLEN_OFF, LOAD_BEGINS, LOAD_ENDS, RULES, Gpus
from workbench.protocol.xids import FATAL_SXIDS, LOG_RESTARTS, THERMAL_SXIDS, worth_reporting

SAME_ERROR_S = 10.0
_LOAD_S = 120.0  # the longest that the driver takes to probe its devices
_HOST_REPEAT_S = 30.0  # a failing link or DIMM may log thousands of lines a second
_MOST_HOST_FAULTS = 1000
_MAX_LINE = 2000
_MAX_REPEATS = 200  # of one alert in a backlog
_LINES_FOR_TIME = 200
_KEYWORDS = frozenset(rule.keyword for rule in RULES)
_CONTINUATION = re.compile(r"(?:\\x0a|#012) ?NVRM:")  # a newline, as /dev/kmsg and syslog escape it
_OPENING = "NVRM: The NVIDIA"  # of the driver's messages of several lines


class LogParser:
    def __init__(self, gpus: Gpus) -> None:
        self._gpus = gpus
        self._unfinished = ""
        self._previous: tuple[Alert, float] | None = None
        self._reported_s: dict[Alert, float] = {}  # of the host's faults
        self._loading_s = -math.inf
        self._faulty_hosts: set[str | None] = set()

    def backlog(self, lines: Sequence[str], *, uptime_s: float | None = None, now: float | None = None) -> list[Alert]:
        """The alerts of a whole log, in order and each with its age.

        Ages count back from the machine's `uptime_s` or from the Unix time `now`, or else from the last line.
        """
        first, last = _first_dated(lines), _first_dated(reversed(lines))
        if first.unix_s and last.unix_s and first.unix_s > last.unix_s:  # journalctl --reverse
            lines, last = lines[::-1], first
        now, uptime_s = now or last.unix_s, uptime_s or last.uptime_s
        alerts, repeats = [], Counter[Alert]()
        for line, alert in reversed(list(self._matches(lines))):
            repeats[alert] += 1
            if repeats[alert] <= _MAX_REPEATS:
                end_s = uptime_s if line.unix_s is None else now
                age_s = 0.0 if end_s is None or line.time_s is None else max(0.0, end_s - line.time_s)
                alerts.append(replace(alert, age_s=round(age_s, 1)))
        return worth_reporting(alerts[::-1], lambda alert: alert.age_s or 0.0)

    def alerts(self, lines: Sequence[str]) -> list[Alert]:
        """The alerts of lines that have just been added to the log."""
        return [alert for _, alert in self._matches(lines)]

    def _matches(self, lines: Sequence[str]) -> Iterator[tuple[Line, Alert]]:
        now = time.time()
        # Several times quicker than one pattern of all the keywords.
        wanted = {raw for keyword in _KEYWORDS for raw in lines if keyword in raw}
        for raw in filter(wanted.__contains__, lines):
            line = parse_line(raw[:_MAX_LINE], now)
            alert = self._apply_rules(line.text)
            if alert and self._is_news(alert, line, now if line.time_s is None else line.time_s):
                yield line, alert

    def _apply_rules(self, text: str) -> Alert | None:
        text, unfinished = _CONTINUATION.sub("", text), self._unfinished
        self._unfinished = ""
        attempts = [text]
        if unfinished and _OPENING not in text:
            attempts.append(unfinished + text.partition("NVRM:")[2])
        for attempt in attempts:
            for rule in RULES:
                if rule.keyword in attempt and (found := re.search(rule.pattern, attempt)):
                    return rule.alert(found, self._gpus)
        if _OPENING in attempts[-1] and len(attempts[-1]) < _MAX_LINE:
            self._unfinished = attempts[-1]
        return None

    def _is_news(self, alert: Alert, line: Line, time_s: float) -> bool:
        if alert.code in LOG_RESTARTS:
            return self._is_restart(line, time_s)
        if alert.level != "info" and line.host != "localhost":
            self._faulty_hosts.add(line.host)
        if alert.xid is None and alert.code not in ("gpu_off_bus", "gpu_rejected"):
            return self._is_due(alert, time_s)
        if alert.code in ("gpu_off_bus", "gpu_rejected"):
            self._loading_s = time_s
        previous, self._previous = self._previous, (alert, time_s)
        is_said_twice = alert.xid == FALLEN_OFF or alert.xid in FATAL_SXIDS or alert.xid in THERMAL_SXIDS
        return not (is_said_twice and previous and previous[0] == alert and abs(time_s - previous[1]) < SAME_ERROR_S)

    def _is_due(self, alert: Alert, time_s: float) -> bool:
        if abs(time_s - self._reported_s.get(alert, -math.inf)) < _HOST_REPEAT_S:
            return False
        if len(self._reported_s) >= _MOST_HOST_FAULTS:
            self._reported_s.clear()
        self._reported_s[alert] = time_s
        return True

    def _is_restart(self, line: Line, time_s: float) -> bool:
        """The last line of a load does not end what its own probe found, nor one host's boot another's faults."""
        was_loading = 0 <= time_s - self._loading_s < _LOAD_S
        self._loading_s = time_s if LOAD_BEGINS in line.text else -math.inf
        self._previous = None
        self._reported_s.clear()
        is_other_host = line.host not in (None, "localhost") and bool(self._faulty_hosts - {line.host, None})
        return not is_other_host and not (was_loading and LOAD_ENDS in line.text)


def _first_dated(lines: Iterable[str]) -> Line:
    now = time.time()
    for raw, _ in zip(lines, range(_LINES_FOR_TIME), strict=False):
        if (line := parse_line(raw[:_MAX_LINE], now)).time_s is not None:
            return line
    return Line("")
