"""The timeline: the benchmarks in order, where findings begin, and the cursor."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from rich.cells import cell_len
from rich.text import Text
from textual import events

from workbench.analysis.results import Finding
from workbench.analysis.views.activity import Span
from workbench.protocol.text import one_line
from workbench.tui.frame import Frame, Seek
from workbench.tui.memo import keep_latest
from workbench.tui.widgets.canvas import Canvas

_LEAST_NAMED = 4  # columns
_MARKS = {"error": "▲", "warning": "△"}


@dataclass(frozen=True)
class PlaybackStatus:
    time: float = 0.0
    end: float = 0.0
    spans: Sequence[Span] = ()
    findings: Sequence[Finding] = ()
    playing: bool = True
    speed: float = 1.0
    looping: bool = False
    following: bool = False  # live, and at the present


class Scrubber(Canvas):
    status = PlaybackStatus()
    _track = (0, 1)  # its first column and its width

    def draw(self, frame: Frame, width: int, height: int) -> list[Text]:
        status, clock = self.status, frame.clock
        end = clock.at(status.end)
        now = clock.dated(status.time) if width >= 100 and not status.following else clock.at(status.time)
        left = f" {'▶' if status.playing else '‖'} {now:>{len(end)}} "
        words = [f"since {clock.at(clock.start)}" if status.following and clock.local else end]
        if status.speed != 1:
            words.append(f"{status.speed:g}×")
        if status.looping:
            words.append("loop")
        right = f" {' '.join(words)} "
        self._track = len(left), max(1, width - len(left) - len(right))
        runs = groupby(self._cells(frame, self._track[1]), key=lambda cell: cell[1])
        track = (("".join(character for character, _ in alike), style) for style, alike in runs)
        return [Text.assemble((left, "bold"), *track, (right, frame.palette.muted))]

    def _cells(self, frame: Frame, room: int) -> list[tuple[str, str]]:
        """A character and a style for each column. Names go between the marks, and show through the cursor."""
        status, palette, start = self.status, frame.palette, frame.clock.start
        length = max(status.end - start, 1e-3)

        def column(moment: float) -> int:
            return max(0, min(room, round((moment - start) / length * room)))

        marks = {min(room - 1, column(moment)): severity for moment, severity in _beginnings(status.findings)}
        cells, done = [("─", palette.faint)] * room, 0
        for index, span in enumerate(status.spans):
            following = status.spans[index + 1].start if index + 1 < len(status.spans) else status.end
            first, last = max(column(span.start), done), column(min(span.end or following, following))
            if last > first:
                colour = palette.bad if span.failed else (palette.primary, palette.secondary)[index % 2]
                style = f"{palette.text} on {palette.tint(colour, 0.4 if span.start <= status.time else 0.16)}"
                cells[first:last], done = [(" ", style)] * (last - first), last
                if last - first < _LEAST_NAMED:
                    cells[first] = "✗" if span.failed else " ", style
                    continue
                cells[first] = "▏", style
                name = ("✗" if span.failed else "") + _narrow(span.bench)
                free = _room_for(len(name), [each for each in range(first + 1, last) if each not in marks])
                for place, character in zip(free, name, strict=False):
                    cells[place] = character, style
        for place, severity in marks.items():
            cells[place] = _MARKS[severity], f"{cells[place][1]} bold {palette.status(severity)}"
        cursor = min(room - 1, column(status.time))
        beneath = cells[cursor][0]
        cells[cursor] = ("┃", "bold") if beneath in " ─▏" else (beneath, "bold reverse")
        return cells

    def on_click(self, event: events.Click) -> None:
        first, room = self._track
        if self._frame:
            start = self._frame.snapshot.start
            self.post_message(Seek(start + (event.x - first) / room * (self.status.end - start)))


@keep_latest
def _beginnings(findings: Sequence[Finding]) -> list[tuple[float, str]]:
    """One for each cause on each node. Errors come last, to be drawn over warnings."""
    first: dict[object, tuple[float, str]] = {}
    for each in sorted(findings, key=lambda each: each.start):
        if each.severity != "info":
            cause = each.node, each.cause or each.part or each.code
            start, severity = first.get(cause, (each.start, each.severity))
            first[cause] = start, "error" if each.severity == "error" else severity
    distinct = set(first.values())
    return sorted(distinct, key=lambda each: each[1] == "error")


def _narrow(name: str) -> str:
    return "".join(character if cell_len(character) == 1 else "·" for character in one_line(name))


def _room_for(length: int, free: Sequence[int]) -> list[int]:
    """The first unbroken run of columns that is long enough, or else the longest."""
    runs = [[place for _, place in run] for _, run in groupby(enumerate(free), key=lambda each: each[1] - each[0])]
    return max(runs, key=lambda run: min(len(run), length), default=[])
