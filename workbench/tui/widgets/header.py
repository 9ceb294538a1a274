"""The top two lines: the verdict, where the events come from, and the views."""

from collections.abc import Sequence
from dataclasses import dataclass

from rich.text import Text
from textual import events
from textual.message import Message

from workbench.analysis.results import Report
from workbench.reports import phrases
from workbench.tui.frame import Frame
from workbench.tui.glyphs import badge, left_right, safe_text
from workbench.tui.memo import keep_latest
from workbench.tui.verdict import status
from workbench.tui.views import TABS, Tab
from workbench.tui.widgets.canvas import Canvas

_LEAST_SUBJECT = 14  # columns, below which the suite and the hardware are left out


class Header(Canvas):
    @dataclass
    class Picked(Message):
        title: str

    def __init__(self) -> None:
        super().__init__()
        self.active = TABS[0].title
        self.source = Text()
        self._edges: list[tuple[int, str]] = []  # the column where each tab ends

    def draw(self, frame: Frame, width: int, height: int) -> list[Text]:
        palette = frame.palette
        label, colour, counts, caveat = status(frame, brief=width < 100)
        verdict = Text.assemble(badge(label, colour, palette), " ", counts)
        if caveat:
            verdict.append(" · ", palette.muted).append_text(caveat)
        source = Text.assemble(self.source, " ")
        if frame.report.simulated:
            source = Text.assemble(badge("SIMULATED", palette.warn, palette), " ", source)
        return [left_right(verdict, source, width), self._second_line(frame, width)]

    def _second_line(self, frame: Frame, width: int) -> Text:
        palette = frame.palette
        aside = safe_text(f"/{frame.filter[:20]} " if frame.filter else "", f"bold {palette.warn}")
        tabs = [tab for tab in TABS if tab.title == self.active or tab.has_data(frame.snapshot)]
        line, self._edges = Text(), []
        for tab, title in zip(tabs, _fitted(tabs, self.active, width - aside.cell_len), strict=True):
            if tab.title == self.active:
                line.append(f" {tab.key} {title} ", f"bold underline {palette.text} on {palette.selection}")
            else:
                line.append(f" {tab.key}", palette.primary).append(f" {title} " if title else " ", palette.muted)
            self._edges.append((line.cell_len, tab.title))
        room = width - line.cell_len - 2
        if not aside and room >= _LEAST_SUBJECT:
            aside = safe_text(_subject(frame.report), palette.muted)
            aside.truncate(room, overflow="ellipsis")
            aside.append(" ")
        return Text.assemble(line, " " * (width - line.cell_len - aside.cell_len), aside)

    def on_click(self, event: events.Click) -> None:
        if event.y == 1 and (title := next((title for edge, title in self._edges if event.x < edge), None)):
            self.post_message(self.Picked(title))


@keep_latest
def _subject(report: Report) -> str:
    hardware = phrases.hardware(report) if report.nodes else None
    return " · ".join(filter(None, (report.suite, hardware)))


def _fitted(tabs: Sequence[Tab], active: str, width: int) -> list[str]:
    """Titles are shortened, the longest first, until all fit. If that is not enough, they leave only their keys."""
    titles = {tab: tab.title for tab in tabs}
    others = sorted((tab for tab in tabs if tab.title != active), key=lambda tab: len(tab.short_title) - len(tab.title))
    for tab, shorter in (*((tab, tab.short_title) for tab in others), *((tab, "") for tab in others)):
        if sum(len(title) + 4 if title else 3 for title in titles.values()) <= width:
            break
        titles[tab] = shorter
    return list(titles.values())
