"""Events and log lines, the newest at the bottom."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass

from rich.cells import cell_len
from rich.text import Text

from workbench.protocol.events import Alert, Event, Gap, Job, Log, Node, Note
from workbench.reports import phrases
from workbench.state.fold import chronological
from workbench.tui.frame import Frame, Seek
from workbench.tui.glyphs import safe_text
from workbench.tui.widgets.table import Column, Table


@dataclass(frozen=True)
class LogLine:
    event: Event
    text: str
    first: bool  # of its event's lines
    others: int = 0  # devices that said the same right after


class EventLog(Table[LogLine]):
    headed = False
    logs = False
    _following = True
    _listed: object = None
    _entries: Sequence[LogLine] = ()

    def items(self, frame: Frame) -> Sequence[LogLine]:
        self.title("Events and logs" if self.logs else "Events")
        events = frame.snapshot.notable, frame.snapshot.logs if self.logs else (), frame.filter
        if events != self._listed:
            self._listed, self._entries = events, _lines(frame, events[1])
        entries = self._entries
        if self._following:
            self.cursor = max(0, len(entries) - 1)
        return entries

    def empty(self, frame: Frame) -> str:
        return frame.hint("events")

    def columns(self, frame: Frame, items: Sequence[LogLine]) -> Sequence[Column]:
        return [
            Column("time", "", len(frame.clock.at(frame.snapshot.time)), right=True),
            Column("place", "", min(20, max(cell_len(_place(entry)) for entry in items))),
            Column("mark", "", 1),
            Column("text", "", 10, grow=1),
        ]

    def cells(self, frame: Frame, item: LogLine, widths: dict[str, int]) -> dict[str, Text | str]:
        event, palette = item.event, frame.palette
        if not item.first:
            return {"mark": Text("│", palette.faint), "text": safe_text(item.text, palette.muted)}
        mark, status = _mark(event)
        colour = palette.status(status)
        return {
            "time": Text(frame.clock.at(event.time), palette.muted),
            "place": safe_text(_place(item), palette.muted),
            "mark": Text(mark, colour),
            "text": safe_text(item.text, "" if colour in (palette.good, palette.primary) else colour),
        }

    def moved(self, item: LogLine) -> None:
        self._following = self.cursor >= len(self._items) - 1

    def chosen(self, item: LogLine) -> None:
        self.post_message(Seek(item.event.time))


def _lines(frame: Frame, logs: Sequence[Log]) -> list[LogLine]:
    entries: list[LogLine] = []
    for event in heapq.merge(frame.snapshot.notable, logs, key=chronological):
        text = phrases.describe(event)
        if frame.filter and not frame.matches(text, phrases.place(event), event.kind):
            continue
        if entries and entries[-1].text == text and _routine(event):
            entries[-1] = LogLine(entries[-1].event, text, True, entries[-1].others + 1)
        else:
            entries += [LogLine(event, line, not index) for index, line in enumerate(text.split("\n"))]
    return entries


def _routine(event: Event) -> bool:
    return isinstance(event, Job | Node) and event.status in ("running", "ok", "up", "skipped", "cancelled")


def _place(entry: LogLine) -> str:
    return phrases.place(entry.event) + (f" +{entry.others}" if entry.others else "")


def _mark(event: Event) -> tuple[str, str]:
    match event:
        case Job():
            return phrases.MARKS[event.status], event.status
        case Node():
            return "✓" if event.status == "up" else "✗", event.status
        case Alert():
            return phrases.SEVERITY_MARKS[event.level], event.level
        case Gap():
            return "!", "warning"
        case Log() | Note():
            return "i" if isinstance(event, Note) else " ", "info"
    return "●", "running"
