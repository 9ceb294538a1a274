"""Plain progress lines, for a log file or a pipe."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from workbench.protocol.events import (
    Alert,
    Collective,
    Event,
    Gap,
    Gpu,
    Host,
    Job,
    Metric,
    Mimic,
    Node,
    Note,
    Rate,
    Run,
    Ticks,
)
from workbench.protocol.labels import labels_of, metric_key
from workbench.protocol.text import plain
from workbench.reports import phrases, units

if TYPE_CHECKING:
    from workbench.analysis.verdicts.present import FindingChange

_EVERY_S = 5.0


class Progress:
    """Outcomes and warnings as they come, and from each device a reading every few seconds."""

    def __init__(self) -> None:
        self._start: float | None = None
        self._shown: dict[str, float] = {}
        self._running = False

    def lines(self, events: Sequence[Event]) -> Iterator[str]:
        for event in events:
            if self._start is None:
                self._start = event.time
            if isinstance(event, Run):
                self._running = event.status == "running"
            if words := self._words(event):
                yield self._line(event.time, phrases.place(event), words, simulated=event.simulated)

    def finding_line(self, change: "FindingChange") -> str:
        finding = change.finding
        grade = f"waived: {finding.waived}" if finding.waived else finding.severity
        words = f"Finding {change.status}: {finding.code} ({grade}). {finding.message}"
        return self._line(change.time, "", words, simulated=change.simulated)

    def _line(self, time: float, place: str, words: str, *, simulated: bool) -> str:
        where = " ".join(filter(None, ("SIMULATED" if simulated else "", place)))
        line = f"{units.clock(time - (self._start or time)):>5}  {where}{'  ' if where else ''}{words}"
        return plain(line).replace("\n", "\n         │ ")

    def _words(self, event: Event) -> str | None:
        match event:
            case Run() | Node() | Job() | Note() | Alert() | Gap():
                return phrases.describe(event)
            case Rate() if self._due(event):
                done = "" if event.progress is None else f" ({event.progress:.0%})"
                return f"{event.bench} {units.number(event.rate)} {event.unit}{done}"
            case Metric() if self._due(event, event.metric):
                name = metric_key(event.metric, labels_of(event))
                return f"{event.bench} {name} {units.number(event.value)} {event.unit or ''}".rstrip()
            case Ticks():
                return f"{event.bench} {event.mode} B={event.B}: {units.number(event.ticks_per_s)} ticks/s"
            case Collective():
                return f"{event.bench} {event.op} {units.size(event.bytes)}: {units.microseconds(event.time_us)}"
            case Mimic():
                times = units.microseconds(event.mimic_us), units.microseconds(event.framework_us)
                return f"{event.bench} mimic {times[0]}, {event.framework} {times[1]}"
            case Host() if not self._running and self._due(event):
                memory = units.gibibytes(event.mem_used_bytes, event.mem_total_bytes)
                return f"CPU {units.format_int(event.cpu_pct, '%')}, {memory}"
            case Gpu() if not self._running and self._due(event):
                memory = units.gibibytes(event.mem_used_bytes, event.mem_total_bytes)
                readings = (units.format_int(event.util_pct, "%"), units.format_int(event.power_w, " W"), memory)
                return f"GPU {event.status}, {', '.join(readings)}, {units.format_int(event.temp_c, ' °C')}"
        return None

    def _due(self, event: Event, name: str = "") -> bool:
        key = f"{event.kind} {name} {phrases.place(event)}"
        if event.time - self._shown.get(key, -_EVERY_S) < _EVERY_S:
            return False
        self._shown[key] = event.time
        return True
