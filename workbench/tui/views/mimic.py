"""The mimic experiment: what the network must cost, and what the framework adds."""

from collections.abc import Sequence
from functools import partial
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal

from workbench.analysis.sweeps import MimicPoint, MimicSweep
from workbench.reports import plots, tables
from workbench.tui.frame import Frame
from workbench.tui.views.base import View
from workbench.tui.widgets.chart import Chart
from workbench.tui.widgets.explanation import Explanation
from workbench.tui.widgets.mimic_step import StepTimeline
from workbench.tui.widgets.report_table import ReportRows, Shape

_STEP_ROWS = 6
Setup = tuple[MimicSweep, MimicPoint]


class Setups(ReportRows[Setup]):
    SHAPE = Shape(
        tables.MIMIC_HEADINGS,
        2,
        {"dataset": 1, "scaling": 2, "size": 3, "reduced": 4, "missed": 4, "scaled": 5, "runs": 5},
    )

    def items(self, frame: Frame) -> Sequence[Setup]:
        self.title("Setups")
        return [(sweep, point) for sweep in frame.results.mimic if frame.matches(sweep.name) for point in sweep.points]

    def empty(self, frame: Frame) -> str:
        return frame.hint("mimic results")

    def row(self, item: Setup) -> Sequence[str]:
        return tables.mimic_cells(*item)


class MimicResults(View):
    KEYS: ClassVar[dict[str, str]] = {"↑ ↓": "pick a setup", "c": "one step or the charts, where both do not fit"}
    BINDINGS: ClassVar[list[BindingType]] = [Binding("c", "other_chart", "Charts")]
    _step_first = False
    TERMS = ("mimic", "overhead")

    def compose(self) -> ComposeResult:
        setups = Setups()
        yield setups
        with Horizontal():
            yield Chart(partial(self._plot, 0))
            yield Chart(partial(self._plot, 1))
        yield StepTimeline(lambda: setups.current[1].example if setups.current else None)
        yield Explanation(lambda _: self.TERMS)

    def lay_out(self, frame: Frame, width: int, height: int) -> None:
        points = [point for sweep in frame.results.mimic for point in sweep.points]
        height -= self.query_one(Explanation).fit(frame, width, 2 if height >= 30 else 1)
        charts, step = self.query_one(Horizontal), self.query_one(StepTimeline)
        has_charts = any(point.link_gbit for point in points)
        has_step = any(point.example.gradient_ready_us for point in points)
        takes_turns = has_charts and has_step and height < 24
        charts.display = has_charts and not (takes_turns and self._step_first)
        step.display = has_step and (self._step_first or not takes_turns)
        step.styles.height = _STEP_ROWS
        left = height - _STEP_ROWS if step.display else height
        rows = min(len(points) + 3, max(6, left * 2 // 5))
        self.query_one(Setups).styles.height = rows if charts.display else "1fr"

    def action_other_chart(self) -> None:
        self._step_first = not self._step_first

    def _plot(self, index: int, frame: Frame) -> plots.Plot:
        setup = self.query_one(Setups).current
        return plots.mimic(setup[0])[index] if setup else plots.Plot("", ())
