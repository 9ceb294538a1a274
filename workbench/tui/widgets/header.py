"""The top two lines: the verdict, where the events come from, and the views."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from rich.text import Text
from textual import events
from textual.message import Message

from workbench.analysis.results import Report
from workbench.reports import phrases
from workbench.tui.frame import Frame
from workbench.tui.glyphs import badge, left_right, safe_text
from workbench.tui.memo import keep_latest
from workbench.tui.verdict import status, was_worse_earlier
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
        source, is_brief = Text.assemble(self.source, " "), width < 100
        if frame.report.simulated:
            source = Text.assemble(badge("SIMULATED", palette.warn, palette), " ", source)
        if frame.share_read is not None and frame.loading is None:
            reading = badge(f"READING {frame.share_read:.0%}", palette.muted, palette)
            verdict = Text.assemble(reading, (" no verdict on the whole yet", palette.muted))
        elif frame.ending or (frame.is_replay and frame.loading is None and was_worse_earlier(frame.report)):
            whole = replace(frame, snapshot=frame.ending or frame.snapshot, loading=None)
            verdict = _verdict(whole, brief=is_brief, in_all=True)
        else:
            return [left_right(_verdict(frame, brief=is_brief), source, width), self._second_line(frame, width)]
        source = Text.assemble(_at_cursor(frame, brief=is_brief), "  ", source)
        return [left_right(verdict, source, width), self._second_line(frame, width)]

    def _second_line(self, frame: Frame, width: int) -> Text:
        palette = frame.palette
        aside = safe_text(f"/{frame.filter[:20]} " if frame.filter else "", f"bold {palette.warn}")
        tabs = [tab for tab in TABS if tab.title == self.active or tab.has_data(frame.ending or frame.snapshot)]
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


def _verdict(frame: Frame, *, brief: bool, in_all: bool = False) -> Text:
    label, colour, counts, caveat = status(frame, brief=brief, in_all=in_all)
    if brief and in_all and colour != frame.palette.warn:
        caveat = Text()  # The verdict at the cursor needs its room.
    of_what = "in all: " if in_all else ""
    verdict = Text.assemble(badge(label, colour, frame.palette), " ", (of_what, frame.palette.muted), counts)
    return verdict.append(" · ", frame.palette.muted).append_text(caveat) if caveat else verdict


def _at_cursor(frame: Frame, *, brief: bool) -> Text:
    """In a replay the badge is of the whole recording, and this is how the nodes stood at the moment in sight."""
    label, colour, _, _ = status(frame)
    when = "here" if brief else f"at {frame.clock.at(frame.snapshot.time)}"
    return Text.assemble((f"{when}: ", frame.palette.muted), (label, f"bold {colour}"))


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
