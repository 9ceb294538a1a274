"""What is running, the headline figures and every device."""

from functools import partial
from typing import ClassVar

from textual.app import ComposeResult
from textual.containers import Container, Horizontal

from workbench.analysis.snapshot import LISTED_NODES
from workbench.reports.plots import TIMES, Line, Plot
from workbench.reports.scales import Axis
from workbench.tui.frame import Frame
from workbench.tui.views import plots
from workbench.tui.views.base import View
from workbench.tui.widgets import headline_tiles as figures
from workbench.tui.widgets.benchmarks import Benchmarks
from workbench.tui.widgets.chart import Chart, over_time, time_axis
from workbench.tui.widgets.devices import Devices, device_rows
from workbench.tui.widgets.event_log import EventLog
from workbench.tui.widgets.findings import Findings
from workbench.tui.widgets.heatmap import HeatMap
from workbench.tui.widgets.progress import ProgressPanel

_CHART_ROWS = 7
_LIST_ROWS = 7


class Overview(View):
    KEYS: ClassVar[dict[str, str]] = {
        "arrows, Enter": "pick a device, and open it",
        "m  o": "heat map: next metric; worst first or by name",
    }

    def compose(self) -> ComposeResult:
        with Container(id="headline"):
            yield ProgressPanel()
            with Horizontal(id="figures"):
                yield figures.FigureTile(figures.score, 3)
                yield figures.FigureTile(figures.ticks, 1)
                yield figures.FigureTile(figures.allreduce, 2)
        yield Devices()
        yield HeatMap()
        with Horizontal(id="charts"):
            yield Chart(_utilization)
            yield Chart(_latest_rates)
        with Horizontal(id="sweeps"):
            yield Chart(partial(plots.ticks, "Ticks/s", "ticks_per_s"))
            yield Chart(_allreduce)
        with Horizontal(id="lists"):
            for summary in (Benchmarks(), EventLog(), Findings()):
                summary.can_focus = False
                yield summary

    def lay_out(self, frame: Frame, width: int, height: int) -> None:
        many = len(frame.snapshot.nodes) > LISTED_NODES
        # On a small screen a large fleet needs the room of the two lesser figures.
        crowded = len(frame.snapshot.nodes) > 32 and width < 130 and height < 30
        wide = width >= 130 or crowded
        headline = self.query_one("#headline")
        headline.set_class(wide, "wide").set_class(crowded, "crowded")
        headline.styles.height = top = 8 if not wide else 6 if height >= 28 else 4
        for tile in self.query(figures.FigureTile)[1:]:
            tile.display = not crowded
        devices, heat_map = self.query_one(Devices), self.query_one(HeatMap)
        if heat_map.display != many:
            devices.display, heat_map.display = not many, many
            self.call_after_refresh(self.take_focus)
        wanted = heat_map.wanted_height(frame, width - 4) if many else max(1, len(device_rows(frame))) + 3
        spare = height - top - wanted
        charts, lists = self.query_one("#charts"), self.query_one("#lists")
        charts.display, lists.display = spare >= _CHART_ROWS, spare >= _CHART_ROWS + _LIST_ROWS + 4
        lists.styles.height = max(_LIST_ROWS, min(spare * 2 // 5, len(frame.report.benchmarks) + 4))
        troubled = self.query_one(Findings).display = bool(frame.results.marked)
        self.query_one(EventLog).display = not troubled
        swept = frame.results.ticks or frame.results.collectives
        self.query_one("#sweeps").display = bool(swept) and spare >= 2 * _CHART_ROWS + _LIST_ROWS + 6
        (heat_map if many else devices).styles.height = wanted if charts.display else "1fr"


def _utilization(frame: Frame) -> Plot:
    start = frame.snapshot.start
    node = frame.snapshot.node(frame.place.node)
    if node is None:
        return Plot("Utilization, %", ())
    lines = [Line(over_time(node.history["cpu_pct"], start), "CPU" * bool(node.gpus), 2 if node.gpus else 0)]
    lines += [Line(over_time(gpu.history["util_pct"], start), "GPUs") for gpu in node.gpus]
    return Plot(
        f"{node.name}, {'CPU ' * (not node.gpus)}utilization, %", tuple(lines), time_axis(lines), Axis(high=100)
    )


def _latest_rates(frame: Frame) -> Plot:
    return plots.rates(frame, frame.results.latest_rated)


def _allreduce(frame: Frame) -> Plot:
    latest = next((sweep for sweep in reversed(frame.results.collectives) if sweep.op == "all_reduce"), None)
    return plots.collectives("Allreduce time against size", "time_us", TIMES, latest, frame)
