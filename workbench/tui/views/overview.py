"""What is running, the headline figures, the nodes that do not pass, and every device."""

from functools import partial
from typing import ClassVar

from textual.app import ComposeResult
from textual.containers import Container, Horizontal

from workbench.analysis.views.snapshot import LISTED_NODES
from workbench.reports.plots import TIMES, Line, Plot, with_outliers_named
from workbench.reports.scales import Axis
from workbench.tui.frame import Frame
from workbench.tui.views import plots
from workbench.tui.views.readings import ZOOM_KEYS, ZoomingView, over_time, points
from workbench.tui.widgets.benchmarks import Benchmarks
from workbench.tui.widgets.chart import Chart
from workbench.tui.widgets.devices import Devices, device_rows
from workbench.tui.widgets.event_log import EventLog
from workbench.tui.widgets.explanation import Explanation
from workbench.tui.widgets.findings import FailingNodes
from workbench.tui.widgets.headline_tiles import Figure, FigureTile, headline_figures
from workbench.tui.widgets.heatmap import HeatMap
from workbench.tui.widgets.progress import ProgressPanel

_CHART_ROWS = 7
_LIST_ROWS = 7
_TILES, _TILES_IN_A_RUN = 4, 3
_OUTLYING_PCT = 15
_OUTLYING_C = 8


class Overview(ZoomingView):
    KEYS: ClassVar[dict[str, str]] = {
        "arrows, Enter": "pick a device, and open it",
        "m  o": "heat map: next metric; worst first or by name",
        **ZOOM_KEYS,
    }
    TERMS = ("Score", "NOT COMPARABLE", "tick", "B")

    def __init__(self) -> None:
        super().__init__()
        self._tiles = [FigureTile() for _ in range(_TILES)]
        self._figures: list[Figure] = []

    def compose(self) -> ComposeResult:
        with Container(id="headline"):
            yield ProgressPanel()
            yield Horizontal(*self._tiles, id="figures")
        yield FailingNodes()
        yield Devices()
        yield HeatMap()
        with Horizontal(id="charts"):
            yield Chart(_utilization, idle_every_s=2)
            yield Chart(_latest_results, idle_every_s=5)
        with Horizontal(id="sweeps"):
            yield Chart(partial(plots.ticks, "Ticks/s", "ticks_per_s"), id="ticks")
            yield Chart(_allreduce, id="allreduce")
        with Horizontal(id="lists"):
            for summary in (Benchmarks(), EventLog()):
                summary.can_focus = False
                yield summary
        yield Explanation(lambda _: [term for figure in self._figures for term in figure.terms])

    def lay_out(self, frame: Frame, width: int, height: int) -> None:
        many = len(frame.snapshot.nodes) > LISTED_NODES
        devices, heat_map = self.query_one(Devices), self.query_one(HeatMap)
        if heat_map.display != many:
            devices.display, heat_map.display = not many, many
            self.call_after_refresh(self.take_focus)
        wanted = heat_map.wanted_height(frame, width - 4) if many else max(1, len(device_rows(frame))) + 3
        failing = self.query_one(FailingNodes)
        count = len(failing.items(frame))
        failing.display = count > 0
        failing.styles.height = rows = min(count + 2, max(4, height // 4)) if count else 0
        spare = height - wanted - rows
        spare -= self._lay_out_headline(frame, width, height, spare)
        spare -= self.query_one(Explanation).fit(frame, width, 2 if spare >= _CHART_ROWS + 2 else 0)
        charts, lists = self.query_one("#charts"), self.query_one("#lists")
        charts.display, lists.display = spare >= _CHART_ROWS, spare >= _CHART_ROWS + _LIST_ROWS + 4
        lists.styles.height = max(_LIST_ROWS, min(spare * 2 // 5, len(frame.report.benchmarks) + 3))
        self.query_one(Benchmarks).display = bool(frame.report.benchmarks)
        ticks = self.query_one("#ticks").display = bool(frame.results.ticks)
        allreduce = self.query_one("#allreduce").display = any(s.op == "all_reduce" for s in frame.results.collectives)
        self.query_one("#sweeps").display = (ticks or allreduce) and spare >= 2 * _CHART_ROWS + _LIST_ROWS + 6
        (heat_map if many else devices).styles.height = wanted if charts.display else "1fr"

    def _lay_out_headline(self, frame: Frame, width: int, height: int, spare: int) -> int:
        """Gives the rows that it takes. On a narrow screen a run's figures go under its progress, if there is room."""
        watching, wide = frame.report.status == "watched", width >= 130
        self._figures = headline_figures(frame)[: _TILES if watching else _TILES_IN_A_RUN]
        has_progress = self.query_one(ProgressPanel).display = not watching or frame.loading is not None
        stacked = not (wide or watching) and spare >= 8 and bool(self._figures)
        if not (wide or watching or stacked):
            del self._figures[1:]
        for index, tile in enumerate(self._tiles):
            tile.display = index < len(self._figures)
            if tile.display:
                tile.figure = self._figures[index]
        tile_width = (width - 28) // _TILES if watching else width * 3 // 16 if wide else 27
        self.query_one("#figures").styles.width = (
            "1fr" if stacked or not has_progress else max(0, tile_width) * len(self._figures)
        )
        headline = self.query_one("#headline")
        headline.set_class(not stacked, "side-by-side")
        rows = 8 if stacked else 6 if wide and height >= 28 else 4
        headline.styles.height = rows = rows if has_progress or self._figures else 0
        return rows


def _utilization(frame: Frame) -> Plot:
    node = frame.snapshot.node(frame.place.node)
    if node is None:
        return Plot("Utilization, %", ())
    cpu = points(frame, node, None, "cpu_pct")
    if not node.gpus:
        return over_time(frame, f"{node.name}, CPU utilization, %", [Line(cpu)], Axis(high=100), node, None)
    named = [(f"GPU {gpu.index}", points(frame, node, gpu, "util_pct")) for gpu in node.gpus]
    lines = (Line(cpu, "CPU", None), *with_outliers_named(named, "GPUs", 0, tolerance=0, least=_OUTLYING_PCT))
    return over_time(frame, f"{node.name}, utilization, %", lines, Axis(high=100), node, None)


def _latest_results(frame: Frame) -> Plot:
    """The last benchmark's rates or metric. Before there is one, the node's heat or memory."""
    results = frame.results
    with_metrics = {each.summary.bench for each in results.metrics if each.series}
    for span in reversed(results.spans):
        if results.rates.get(span.bench) or span.bench in with_metrics:
            return plots.rates(frame, span.bench)
    if (node := frame.snapshot.node(frame.place.node)) is None:
        return plots.rates(frame, None)
    if not node.gpus:
        memory = (Line(points(frame, node, None, "mem_used_bytes", 2**-30), colour=2),)
        total = node.host.mem_total_bytes if node.host else None
        return over_time(frame, f"{node.name}, memory, GiB", memory, Axis(high=total and total / 2**30), node, None)
    named = [(f"GPU {gpu.index}", points(frame, node, gpu, "temp_c")) for gpu in node.gpus]
    lines = with_outliers_named(named, "GPUs", 1, tolerance=0, least=_OUTLYING_C, only_above=True)
    return over_time(frame, f"{node.name}, temperature, °C", lines, Axis(high=100), node, None)


def _allreduce(frame: Frame) -> Plot:
    latest = next((sweep for sweep in reversed(frame.results.collectives) if sweep.op == "all_reduce"), None)
    return plots.collectives("Allreduce time against size", "time_us", TIMES, latest, frame)
