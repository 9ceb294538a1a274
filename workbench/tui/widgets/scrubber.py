"""The timeline: the benchmarks in order, and where the cursor is among them."""

from collections.abc import Sequence
from dataclasses import dataclass

from rich.cells import set_cell_size
from rich.text import Text
from textual import events

from workbench.analysis.activity import Span
from workbench.analysis.results import Finding
from workbench.protocol.text import one_line
from workbench.reports import units
from workbench.tui.frame import Frame, Seek
from workbench.tui.widgets.canvas import Canvas


@dataclass(frozen=True)
class PlaybackStatus:
    time: float = 0.0
    end: float = 0.0
    spans: Sequence[Span] = ()
    findings: Sequence[Finding] = ()
    playing: bool = True
    speed: float = 1.0
    looping: bool = False
    seeking: bool = False  # the views still show another time


class Scrubber(Canvas):
    transport = PlaybackStatus()
    _track = (0, 1)  # its first column and its width

    def draw(self, frame: Frame, width: int, height: int) -> list[Text]:
        transport, palette = self.transport, frame.palette
        start, now = frame.snapshot.start, transport.time
        length = max(transport.end - start, 1e-3)
        total = units.clock(length)
        left = f" {'▶' if transport.playing else '‖'} {units.clock(now - start):>{len(total)}} "
        right = f" {total} {f'{transport.speed:g}× ' if transport.speed != 1 else ''}{'loop ' * transport.looping}"
        right += "seeking… " * transport.seeking
        room = max(1, width - len(left) - len(right))
        self._track = len(left), room

        def column(moment: float) -> int:
            return max(0, min(room, round((moment - start) / length * room)))

        track = Text()
        cursor = min(room - 1, column(now))
        for index, span in enumerate(transport.spans):
            following = transport.spans[index + 1].start if index + 1 < len(transport.spans) else transport.end
            first = max(column(span.start), track.cell_len)
            cells = column(min(span.end or following, following)) - first
            if cells > 0:
                colour = palette.bad if span.failed else (palette.primary, palette.secondary)[index % 2]
                label = set_cell_size(f"▏{'✗' * span.failed}{one_line(span.bench)}", cells)
                track.append("─" * (first - track.cell_len), palette.faint)
                track.append(label, f"{palette.text} on {palette.tint(colour, 0.45 if span.start <= now else 0.16)}")
        track.append("─" * (room - track.cell_len), palette.faint)
        marks = {
            min(room - 1, column(finding.start)): (
                "▲",
                f"bold {palette.background} on {palette.status(finding.severity)}",
            )
            for finding in reversed(transport.findings)
            if finding.severity != "info"
        }
        line = track
        for place, mark in (marks | {cursor: ("┃", f"bold {palette.warn}")}).items():
            before = line.copy()
            before.truncate(place)
            line = Text.assemble(before, mark, line[len(before) + 1 :])
        line.truncate(room, pad=True)
        return [Text.assemble((left, "bold"), line, (right, palette.muted))]

    def on_click(self, event: events.Click) -> None:
        first, room = self._track
        if self._frame:
            start = self._frame.snapshot.start
            self.post_message(Seek(start + (event.x - first) / room * (self.transport.end - start)))
