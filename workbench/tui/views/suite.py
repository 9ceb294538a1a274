"""The suite's results and the Score."""

from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical

from workbench.analysis.results import FAILURES, BenchmarkResult
from workbench.protocol.text import one_line
from workbench.reports import phrases, summary, units
from workbench.reports.plots import Plot
from workbench.tui.frame import Frame
from workbench.tui.glyphs import meter, safe_text
from workbench.tui.palette import Palette
from workbench.tui.views import plots
from workbench.tui.views.base import View
from workbench.tui.widgets import headline_tiles as figures
from workbench.tui.widgets.benchmarks import Benchmarks
from workbench.tui.widgets.chart import Chart
from workbench.tui.widgets.text_panel import TextPanel


class SuiteResults(View):
    KEYS: ClassVar[dict[str, str]] = {"↑ ↓": "pick a benchmark", "Enter": "go to the time it started"}

    def compose(self) -> ComposeResult:
        yield Benchmarks()
        with Horizontal():
            with Vertical(id="words"):
                yield TextPanel(_score, id="score")
                yield TextPanel(self._details, id="details")
            yield Chart(self._rates)

    def lay_out(self, frame: Frame, width: int, height: int) -> None:
        self.query_one(Benchmarks).styles.height = max(5, min(len(frame.report.benchmarks) + 3, height - 8))
        self.query_one("#score").styles.height = 9 if height >= 36 and frame.report.status != "running" else 4
        self.query_one(Chart).display = width >= 110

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
            count = units.counted(result.observations, "observation")
            lines.append(
                safe_text(f"{units.number(result.perf)} {result.unit} ± {units.fraction(result.sem)}, from {count}.")
            )
        lines += [safe_text(note, palette.warn) for note in result.notes if result.status not in FAILURES]
        if len(result.devices) > 1:
            width, height = self.query_one("#details").content_size
            lines += _slowest(result, width, height - len(lines) - len(result.notes), palette)
        if not lines:
            waiting = result.status in ("pending", "running")
            lines = [Text("No result yet." if waiting else "It gives a sweep, not a rate: see 4 and 5.", palette.muted)]
        return name, lines


def _score(frame: Frame) -> tuple[str, list[Text]]:
    report, palette, figure = frame.report, frame.palette, figures.score(frame)
    if figure.value is None:
        return figure.title, [Text(figure.detail.capitalize() + ".", palette.muted)]
    flags = [flag for flag in phrases.caveats(report) if flag != "INCOMPLETE" or report.status != "running"]
    headline = Text.assemble(
        (figure.value, f"bold {palette.warn}"), f"  {figure.detail}", *((f"  {flag}", palette.warn) for flag in flags)
    )
    running = ["From the rates so far, without what has not started."]
    details = running if report.status == "running" else summary.score_details(report)
    return figure.title, [headline, *(safe_text(line, palette.muted) for line in details)]


def _slowest(result: BenchmarkResult, width: int, room: int, palette: Palette) -> list[Text]:
    """A bar a device, the slowest first."""
    ranked = sorted(result.devices, key=lambda device: device.perf)
    labels = [
        one_line(each.node + ("" if each.gpu is None else f":{each.gpu}"))[-20:] for each in ranked[: max(1, room)]
    ]
    widest, fastest = max(map(len, labels)), ranked[-1].perf or 1
    return [
        Text.assemble(
            (f"{label:<{widest}} ", palette.muted),
            meter(device.perf / fastest, max(0, width - widest - 19), palette.accent, palette),
            f"{units.number(device.perf):>10}",
            (f"{device.perf / (result.perf or 1) - 1:>+8.1%}", palette.muted),
        )
        for label, device in zip(labels, ranked, strict=False)
    ]
