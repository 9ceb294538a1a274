"""One host or GPU in depth."""

from functools import partial
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Grid, Horizontal

from workbench.analysis.snapshot import GpuView, NodeView
from workbench.protocol import readings
from workbench.protocol.readings import Group
from workbench.reports.plots import Line, Plot
from workbench.reports.scales import Axis
from workbench.tui.frame import DeviceId, Frame, SelectDevice
from workbench.tui.glyphs import left_right, safe_text
from workbench.tui.views.base import View
from workbench.tui.widgets.canvas import Canvas
from workbench.tui.widgets.chart import Chart, over_time, time_axis
from workbench.tui.widgets.device_details import DeviceDetails, selected_device

_GIB = 2**30
_MAX_CHARTS = max(sum(bool(group.lines) for group in table) for table in (readings.GPU, readings.HOST))


class Selector(Canvas, can_focus=True):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "device(-1)", show=False),
        Binding("down,j", "device(1)", show=False),
        Binding("pageup", "node(-1)", show=False),
        Binding("pagedown", "node(1)", show=False),
    ]
    _stops: tuple[tuple[int, DeviceId], ...] = ()  # the column where each label ends

    def draw(self, frame: Frame, width: int, height: int) -> list[Text]:
        node, gpu = selected_device(frame)
        if node is None:
            return []
        palette = frame.palette
        line = Text.assemble(" ", safe_text(node.name, "bold"), "  ")
        stops = []
        for each in (None, *node.gpus):
            label = _label(each, in_full=width >= 120 or each is gpu)
            line.append(label, f"bold {palette.background} on {palette.primary}" if each is gpu else palette.muted)
            stops.append((line.cell_len, DeviceId(node.name, each.index if each else None)))
        self._stops = tuple(stops)
        keys = ["↑↓ device"] if node.gpus else []
        if len(frame.snapshot.nodes) > 1:
            keys.append("PgUp PgDn node")
        return [left_right(line, Text("  ".join(keys) + " ", palette.muted), width)]

    def action_device(self, step: int) -> None:
        if self._frame:
            node, gpu = selected_device(self._frame)
            places = [
                DeviceId(n.name, g.index if g else None) for n in self._frame.snapshot.nodes for g in (None, *n.gpus)
            ]
            if node:
                here = places.index(DeviceId(node.name, gpu.index if gpu else None))
                self.post_message(SelectDevice(places[(here + step) % len(places)]))

    def action_node(self, step: int) -> None:
        if self._frame and (node := selected_device(self._frame)[0]):
            names = [each.name for each in self._frame.snapshot.nodes]
            self.post_message(
                SelectDevice(DeviceId(names[(names.index(node.name) + step) % len(names)], self._frame.place.gpu))
            )

    def on_click(self, event: events.Click) -> None:
        if place := next((place for edge, place in self._stops if event.x < edge), None):
            self.post_message(SelectDevice(place))


class NodeDetail(View):
    KEYS: ClassVar[dict[str, str]] = {
        "↑ ↓": "the host and each GPU",
        "PgUp PgDn": "other nodes",
        "Tab": "scroll the details",
    }

    def compose(self) -> ComposeResult:
        yield Selector()
        with Horizontal():
            yield DeviceDetails()
            with Grid():
                for index in range(_MAX_CHARTS):
                    yield Chart(partial(_plot, index))

    def lay_out(self, frame: Frame, width: int, height: int) -> None:
        self.query_one(DeviceDetails).styles.width = 58 if width >= 130 else 44
        node, gpu = selected_device(frame)
        charts = len(_charts(gpu or node)) if node else 0
        across = 2 if width >= 150 and charts > 3 else 1
        down = min(4, max(1, height // 9))
        self.query_one(Grid).styles.grid_size_columns = across
        shown = min(charts, across * down)
        for index, chart in enumerate(self.query(Chart)):
            chart.display = index < shown
            # The first chart takes the whole row where the last row would otherwise be half empty.
            chart.styles.column_span = across if index == 0 and shown % across else 1


def _label(gpu: GpuView | None, *, in_full: bool) -> str:
    if gpu is None:
        return " host "
    return f" GPU {gpu.index} " if in_full else f" {gpu.index} "


def _charts(source: NodeView | GpuView) -> list[Group]:
    """Those with a reading in the recent past. The first stays, so that an empty view still has its axes."""
    history = source.history
    first, *others = (
        group for group in (readings.GPU if isinstance(source, GpuView) else readings.HOST) if group.lines
    )

    def has_data(group: Group) -> bool:
        return any(value is not None for line in group.lines for value in history[line.field].values)

    return [first, *filter(has_data, others)]


def _plot(index: int, frame: Frame) -> Plot:
    node, gpu = selected_device(frame)
    if node is None or index >= len(charts := _charts(gpu or node)):
        return Plot("", ())
    group, history = charts[index], (gpu or node).history
    unit = group.lines[0].unit
    label, scale = ("GiB", 1 / _GIB) if unit == "bytes" else (unit, 1.0)
    lines = tuple(
        Line(over_time(history[line.field], frame.snapshot.start, scale), line.legend, index + number)
        for number, line in enumerate(group.lines)
    )
    latest = gpu.sample if gpu else node.host
    limit = readings.value_of(latest, group.limit) if latest and group.limit else None
    high = 100 if unit == "%" else limit * scale if limit else None
    return Plot(f"{group.title}, {label}", lines, time_axis(lines), Axis(high=high))
