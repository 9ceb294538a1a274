"""The top two lines: what this is, whether anything is wrong, and the views."""

from collections.abc import Sequence
from dataclasses import dataclass

from rich.text import Text
from textual import events
from textual.message import Message

from workbench.analysis.results import FAILURES
from workbench.reports import phrases, units
from workbench.tui.frame import Frame
from workbench.tui.glyphs import badge, left_right, safe_text
from workbench.tui.widgets.canvas import Canvas


class Header(Canvas):
    @dataclass
    class Picked(Message):
        index: int

    def __init__(self, titles: Sequence[str]) -> None:
        super().__init__()
        self._titles = titles
        self._labels: list[str] = []
        self.active = 0
        self.source = Text()

    def draw(self, frame: Frame, width: int, height: int) -> list[Text]:
        palette, report = frame.palette, frame.report
        about = f"{report.suite} · " if report.suite else ""
        left = Text.assemble(
            (" workbench  ", f"bold {palette.primary}"),
            safe_text(about, "bold"),
            safe_text(phrases.hardware(report), palette.muted),
        )
        marks = [badge("SIMULATED", palette.warn, palette)] * report.simulated
        tabs, gap = Text(), " " * (width >= 110)
        # Narrow, the titles lose their padding and the longest is cut, so that there is room for the health.
        titles = [title if gap or len(title) < 9 else f"{title[:4]}." for title in self._titles]
        self._labels = [f" {number}{gap}{title}{gap}" for number, title in enumerate(titles, 1)]
        for index, label in enumerate(self._labels):
            chosen = index == self.active
            style = f"bold underline {palette.text} on {palette.selection}" if chosen else palette.muted
            tabs.append(label[:1], style if gap else "").append(label[1:2], style if chosen else palette.primary)
            tabs.append(label[2:], style)
        aside = (
            safe_text(f"/{frame.filter} ", palette.warn) if frame.filter else _health(frame, width - tabs.cell_len - 1)
        )
        aside.truncate(max(12, width - tabs.cell_len - 1), overflow="ellipsis")
        return [left_right(left, Text(" ").join([*marks, self.source, Text()]), width), left_right(tabs, aside, width)]

    def on_click(self, event: events.Click) -> None:
        edge = 0
        for index, label in enumerate(self._labels):
            if event.y == 1 and edge <= event.x < edge + len(label):
                self.post_message(self.Picked(index))
            edge += len(label)


def _health(frame: Frame, room: int) -> Text:
    nodes, palette = frame.snapshot.nodes, frame.palette
    counts = {
        "away": sum(node.status != "up" for node in nodes),
        "out": frame.snapshot.gpus_out,
        "failed": sum(result.status in FAILURES for result in frame.report.benchmarks.values()),
    }
    nouns = {"away": "node", "out": "GPU", "failed": "benchmark"}
    if troubles := [f"{units.counted(count, nouns[what])} {what}" for what, count in counts.items() if count]:
        brief = (
            troubles
            if room > len(", ".join(troubles)) + 2
            else [troubles[0].replace("benchmarks ", "").replace("benchmark ", "")]
        )
        return Text(f"✗ {', '.join(brief)} ", f"bold {palette.bad}")
    if grave := [finding for finding in frame.report.findings if finding.severity != "info"]:
        return Text(f"! {units.counted(len(grave), 'finding')} ", f"bold {palette.status(grave[0].severity)}")
    if problems := len(frame.report.problems):
        return Text(f"! {units.counted(problems, 'warning')} ", palette.warn)
    return Text("✓ no alerts ", palette.good) if nodes else Text()
