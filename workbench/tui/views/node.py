"""One host or GPU in depth."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Grid, Horizontal

from workbench.analysis.snapshot import GpuView, NodeView
from workbench.reports.plots import Line, Plot
from workbench.reports.scales import Axis
from workbench.tui.frame import DeviceId, Frame, SelectDevice
from workbench.tui.glyphs import left_right, safe_text
from workbench.tui.views.base import View
from workbench.tui.widgets.canvas import Canvas
from workbench.tui.widgets.chart import Chart, over_time, time_axis
from workbench.tui.widgets.device_details import DeviceDetails, selected_device


@dataclass(frozen=True)
class _Reading:
    title: str
    fields: tuple[str, ...]
    scale: float = 1.0
    limit: str | None = None  # the sample's field that is the top of the scale


_GPU = (
    _Reading("Utilization, %", ("util_pct",)),
    _Reading("Power, W", ("power_w",), limit="power_limit_w"),
    _Reading("Memory, GiB", ("mem_used_bytes",), 2**-30, "mem_total_bytes"),
    _Reading("Temperature, °C", ("temp_c",)),
    _Reading("SM clock, MHz", ("sm_clock_mhz",)),
)
_HOST = (
    _Reading("CPU utilization, %", ("cpu_pct",)),
    _Reading("Memory, GiB", ("mem_used_bytes",), 2**-30, "mem_total_bytes"),
    _Reading("Network, bytes/s", ("net_rx_bytes_s", "net_tx_bytes_s")),
)
_LEGEND = {"net_rx_bytes_s": "in", "net_tx_bytes_s": "out"}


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
            label = " host " if each is None else f" {'GPU ' * (width >= 120 or each is gpu)}{each.index} "
            line.append(label, f"bold {palette.background} on {palette.primary}" if each is gpu else palette.muted)
            stops.append((line.cell_len, DeviceId(node.name, each.index if each else None)))
        self._stops = tuple(stops)
        keys = ["↑↓ device"] * bool(node.gpus) + ["PgUp PgDn node"] * (len(frame.snapshot.nodes) > 1)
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
        "Tab": "scroll the facts",
    }

    def compose(self) -> ComposeResult:
        yield Selector()
        with Horizontal():
            yield DeviceDetails()
            with Grid():
                for index in range(len(_GPU)):
                    yield Chart(partial(_plot, index))

    def lay_out(self, frame: Frame, width: int, height: int) -> None:
        self.query_one(DeviceDetails).styles.width = 58 if width >= 130 else 44
        readings = len(_GPU if selected_device(frame)[1] else _HOST)
        across = 2 if width >= 150 and readings > 3 else 1
        down = min(3, max(1, height // 9))
        self.query_one(Grid).styles.grid_size_columns = across
        for index, chart in enumerate(self.query(Chart)):
            chart.display = index < min(readings, across * down - (across - 1))
            chart.styles.column_span = across if index == 0 else 1


def _plot(index: int, frame: Frame) -> Plot:
    node, gpu = selected_device(frame)
    source: NodeView | GpuView | None = gpu or node
    readings = _GPU if gpu else _HOST
    if node is None or source is None or index >= len(readings):
        return Plot("", ())
    reading = readings[index]
    lines = tuple(
        Line(over_time(source.history[field], frame.snapshot.start, reading.scale), _LEGEND.get(field, ""), index + n)
        for n, field in enumerate(reading.fields)
    )
    limit = getattr(gpu.sample if gpu else node.host, reading.limit or "", None)
    high = 100 if reading.title.endswith("%") else limit * reading.scale if limit else None
    return Plot(reading.title, lines, time_axis(lines), Axis(high=high))
