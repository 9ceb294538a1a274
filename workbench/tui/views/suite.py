"""The suite's results and the Score."""

from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical

from workbench.analysis.results import FAILURES, BenchmarkResult
from workbench.reports import phrases, report_page, units
from workbench.reports.plots import Plot
from workbench.tui.frame import Frame
from workbench.tui.glyphs import safe_text
from workbench.tui.memo import keep_latest
from workbench.tui.views import plots
from workbench.tui.views.base import View
from workbench.tui.widgets import headline_tiles as figures
from workbench.tui.widgets.benchmarks import Benchmarks
from workbench.tui.widgets.chart import Chart
from workbench.tui.widgets.explanation import Explanation
from workbench.tui.widgets.ranking import Ranked, ranking
from workbench.tui.widgets.scaling import Scaling
from workbench.tui.widgets.text_panel import TextPanel


class SuiteResults(View):
    KEYS: ClassVar[dict[str, str]] = {"↑ ↓": "pick a benchmark", "Enter": "go to the time it started"}
    TERMS = ("Score", "NOT COMPARABLE", "std")

    def compose(self) -> ComposeResult:
        yield Benchmarks()
        with Horizontal():
            with Vertical(id="words"):
                yield TextPanel(_score, id="score")
                yield TextPanel(self._details, id="details", keep_end=True)
            yield Chart(self._rates)
        yield Scaling()
        yield Explanation(_terms)

    def lay_out(self, frame: Frame, width: int, height: int) -> None:
        height -= self.query_one(Explanation).fit(frame, width)
        height -= self.query_one(Scaling).fit(frame, min(height // 5, height - len(frame.report.benchmarks) - 11))
        count = len(frame.report.benchmarks)
        self.query_one(Horizontal).display = count > 0
        self.query_one(Benchmarks).styles.height = max(5, min(count + 3, height - 8)) if count else "1fr"
        score = self.query_one("#score")
        score.display = frame.report.score is not None
        score.styles.height = 9 if height >= 36 and frame.report.status != "running" else 4
        self.query_one(Chart).display = width >= 110 and self._has_chart(frame)

    def _has_chart(self, frame: Frame) -> bool:
        """A finished sweep has none here, and leaves the room to its words."""
        row = self.query_one(Benchmarks).current
        return row is not None and (row[1].status in ("pending", "running") or bool(self._rates(frame).lines))

    def _rates(self, frame: Frame) -> Plot:
        row = self.query_one(Benchmarks).current
        return plots.rates(frame, row[0] if row else None)

    def _details(self, frame: Frame) -> tuple[str, list[Text]]:
        if (row := self.query_one(Benchmarks).current) is None:
            return "", []
        (name, result), palette = row, frame.palette
        reason, *stderr = (result.message or "").split("\n")
        lines = [safe_text(reason, palette.status(result.status))] if reason else []
        lines += [safe_text(f"│ {line}", palette.muted) for line in stderr]
        if result.perf is not None and result.status not in FAILURES:
            count = f", from {units.counted(result.observations, 'observation')}" if result.observations else ""
            lines.append(safe_text(f"{units.number(result.perf)} {result.unit} ± {units.fraction(result.sem)}{count}."))
        lines += [safe_text(note, palette.warn) for note in result.notes if result.status not in FAILURES]
        for metric in (each.summary for each in frame.results.metrics if each.summary.bench == name):
            figure = f"{units.number(metric.median)} {metric.worst.unit or ''}"
            lines.append(safe_text(f"{plots.metric_name(metric.worst)}: {figure}"))
        if len(result.devices) > 1:
            width, height = self.query_one("#details").content_size
            room, ranked = max(1, height - len(lines) - len(result.notes)), _slowest_first(result)
            lines += ranking(ranked[:room], result.devices[0].norm or 0, ranked[-1].value, width, palette)
        if not lines:
            waiting = result.status in ("pending", "running")
            lines = [
                Text("No result yet." if waiting else "It gives no rate. A sweep has a view of its own.", palette.muted)
            ]
        return name, lines


def _score(frame: Frame) -> tuple[str, list[Text]]:
    report, palette, figure = frame.report, frame.palette, figures.score(frame)
    if figure.value is None:
        return figure.title, [Text(figure.detail.capitalize() + ".", palette.muted)]
    flags = [flag for flag in phrases.caveats(report) if flag != "INCOMPLETE"]  # which the detail says
    headline = Text.assemble(
        (figure.value, f"bold {palette.warn}"), f"  {figure.detail}", *((f"  {flag}", palette.warn) for flag in flags)
    )
    running = ["From the rates so far, without what has not started."]
    details = running if report.status == "running" else report_page.score_details(report)
    return figure.title, [headline, *(safe_text(line, palette.muted) for line in details)]


def _terms(frame: Frame) -> list[str]:
    report = frame.report
    scored = report.score is not None and report.score.value_of_measured is not None
    shown = {
        "Score": scored,
        "NOT COMPARABLE": scored and not report.comparable,
        "std": any(result.std is not None for result in report.benchmarks.values()),
    }
    return [term for term, appears in shown.items() if appears]


@keep_latest
def _slowest_first(result: BenchmarkResult) -> list[Ranked]:
    devices = sorted(result.devices, key=lambda device: device.perf)
    return [Ranked(plots.place_name(each.node, each.gpu), each.perf) for each in devices]
