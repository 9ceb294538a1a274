"""Other people's jobs, the most wasteful first, and one of them over time."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Grid

from workbench.analysis.outside_jobs.results import JobSeries, OutsideJob
from workbench.analysis.results import Finding, Report
from workbench.reports import outside_jobs
from workbench.reports.phrases import SEVERITY_MARKS
from workbench.reports.plots import Plot
from workbench.tui.frame import DeviceId, Frame, Seek, SelectDevice
from workbench.tui.glyphs import safe_text
from workbench.tui.memo import keep_latest
from workbench.tui.views.base import View
from workbench.tui.widgets.chart import Chart
from workbench.tui.widgets.report_table import ReportRows, Shape
from workbench.tui.widgets.text_panel import TextPanel

_MAX_CHARTS = 6
_CHART_ROWS = 7


class JobTable(ReportRows[OutsideJob]):
    SHAPE = Shape(
        outside_jobs.HEADINGS,
        outside_jobs.LABELS,
        {"time": 1, "user": 1, "GPUs": 2, "nodes": 3, "start": 4, "power": 5, "memory": 6, "GPU-hours": 7},
        "wasted",
        ("job", "findings"),
    )
    followed: OutsideJob | None = None  # the cursor stays on it as the order changes

    def items(self, frame: Frame) -> Sequence[OutsideJob]:
        self.title("Jobs, by GPU-hours wasted")
        jobs = frame.whole.report.outside_jobs if frame.share_read is None else ()
        if frame.filter:
            jobs = tuple(job for job in jobs if frame.matches(job.job, job.user, job.process, *job.nodes, *job.codes))
        if self.followed:
            self.cursor = next((index for index, job in enumerate(jobs) if job.is_same(self.followed)), self.cursor)
        return jobs

    def empty(self, frame: Frame) -> str:
        if frame.share_read is not None:
            return f"Reading, {frame.share_read:.0%}"
        return frame.hint("jobs") if frame.filter else "No GPU has run a job that workbench did not start."

    def row(self, item: OutsideJob) -> Sequence[str]:
        return outside_jobs.job_cells(item)

    def cells(self, frame: Frame, item: OutsideJob, widths: dict[str, int]) -> dict[str, Text | str]:
        cells = super().cells(frame, item, widths)
        if item.codes:
            cells["findings"] = Text(", ".join(item.codes), f"bold {frame.palette.warn}")
        return cells

    def moved(self, item: OutsideJob) -> None:
        self.followed = item

    def chosen(self, item: OutsideJob) -> None:
        """Goes to its first finding, or else to its start."""
        findings = _findings(self._frame.whole.report, item) if self._frame else []
        slowest = item.slowest
        self.post_message(Seek(max(item.start, findings[0].start) if findings else item.start))
        place = DeviceId(slowest.node, slowest.gpu) if slowest else DeviceId(item.nodes[0])
        self.post_message(SelectDevice(place, enter=True))


class Jobs(View):
    KEYS: ClassVar[dict[str, str]] = {
        "↑ ↓": "pick a job",
        "Enter": "open its slowest GPU, at its first finding",
        "c": "the next charts, where not all fit",
    }
    TERMS = ("wasted",)
    BINDINGS: ClassVar[list[BindingType]] = [Binding("c", "next_charts", "Charts")]
    _plots: Sequence[Plot] = ()  # those in sight
    _skipped = 0

    def __init__(self) -> None:
        super().__init__()
        self._table = JobTable()

    @property
    def job(self) -> OutsideJob | None:
        return self._table.current

    def pick(self, job: OutsideJob) -> None:
        self._table.followed = job

    def compose(self) -> ComposeResult:
        yield self._table
        yield TextPanel(self._in_words)
        with Grid():
            for index in range(_MAX_CHARTS):
                yield Chart(partial(self._plot, index))

    def lay_out(self, frame: Frame, width: int, height: int) -> None:
        job, grid = self.job, self.query_one(Grid)
        grid.display = job is not None
        rows = min(self._table.count + 3, max(6, height // 4))
        self._table.styles.height = rows if job else "1fr"
        height -= rows + self.query_one(TextPanel).fit(frame, width, max(3, min(14, height - rows - _CHART_ROWS)))
        plots: list[Plot] = []
        if job and frame.job_series and frame.job_series[0].is_same(job):
            plots = _job_plots(frame.job_series[1], frame.job_series[0], tuple(_findings(frame.whole.report, job)))
        across = 3 if width >= 150 and len(plots) > 4 else 2 if width >= 80 and len(plots) > 1 else 1
        shown = min(len(plots), across * max(1, height // 10))
        first = self._skipped % len(plots) if shown < len(plots) else 0
        self._plots = (plots[first:] + plots[:first])[:shown]
        grid.styles.grid_size_columns = across
        for index, chart in enumerate(grid.children):
            chart.display = index < shown
            chart.styles.column_span = 1 + (-shown % across if index == 0 else 0)

    def action_next_charts(self) -> None:
        self._skipped += len(self._plots)

    def _plot(self, index: int, frame: Frame) -> Plot:
        if index >= len(self._plots):
            return Plot("", ())
        plot, now = self._plots[index], frame.snapshot.time
        start, end = plot.x.low or 0, plot.x.high or 0
        return replace(plot, cursor=now - now % ((end - start) / 200)) if start < now < end - 1 else plot

    def _in_words(self, frame: Frame) -> tuple[str, list[Text]]:
        if (job := self.job) is None:
            return "", []
        palette, findings = frame.palette, _findings(frame.whole.report, job)
        lines = [
            Text.assemble(
                (
                    f"{SEVERITY_MARKS[each.severity]} {frame.clock.at(each.start)} ",
                    f"bold {palette.status(each.severity)}",
                ),
                safe_text(each.message),
            )
            for each in findings
        ]
        lines += [safe_text(f"Try: {each.remedy}", palette.accent) for each in findings[:1]]
        lines += map(safe_text, outside_jobs.all_clear(job))
        return outside_jobs.title(job), [
            *lines,
            *(safe_text(each, palette.muted) for each in outside_jobs.description(job)),
        ]


@keep_latest
def _findings(report: Report, job: OutsideJob) -> list[Finding]:
    return outside_jobs.findings_of(job, report)


@keep_latest
def _job_plots(series: JobSeries, job: OutsideJob, findings: Sequence[Finding]) -> list[Plot]:
    return outside_jobs.job_plots(job, series, findings)
