"""One host or GPU in depth."""

from collections.abc import Sequence
from functools import partial
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Grid, Horizontal

from workbench.analysis.results import CauseCode
from workbench.analysis.views.snapshot import GpuView, NodeView
from workbench.protocol import readings
from workbench.protocol.readings import Group
from workbench.reports.phrases import SEVERITY_MARKS
from workbench.reports.plots import Line, Plot
from workbench.reports.scales import Axis
from workbench.tui.frame import DeviceId, Frame, SelectDevice
from workbench.tui.glyphs import left_right, safe_text
from workbench.tui.views.readings import ZOOM_KEYS, ZoomingView, over_time, points, siblings
from workbench.tui.widgets.canvas import Canvas
from workbench.tui.widgets.chart import Chart
from workbench.tui.widgets.checks import Checks
from workbench.tui.widgets.device_details import DeviceDetails, details_width, selected_device
from workbench.tui.widgets.text_panel import TextPanel

_GIB = 2**30
_RDMA = next(group for group in readings.HOST if group.label == "RDMA")
_MAX_CHARTS = max(sum(bool(group.lines) for group in table) for table in (readings.GPU, readings.HOST)) + 1
# The charts that show each finding best, by their group's label.
_EVIDENCE: dict[CauseCode, tuple[str, ...]] = {
    "thermal_throttle": ("temp", "clock"),
    "power_throttle": ("power", "clock"),
    "pcie_degraded": ("PCIe",),
    "nvlink": ("NVLink",),
    "rdma_port": ("RDMA",),
    "slow_link": ("RDMA", "NVLink"),
    "socket_fallback": ("network", "RDMA"),
    "slow_gpu": ("clock", "power"),
    "slow_node": ("clock", "power"),
    "below_reference": ("clock", "power"),
    "straggler": ("clock", "util"),
    "gpu_busy": ("memory",),
    "memory_bound": ("memory",),
}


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
            style = f"bold {palette.background} on {palette.primary}" if each is gpu else palette.muted
            if finding := frame.results.marked.get((node.name, each.index if each else None)):
                label = f"{label.rstrip()}{SEVERITY_MARKS[finding.severity]}"
                style = style if each is gpu else f"bold {palette.status(finding.severity)}"
            line.append(label, style)
            stops.append((line.cell_len, DeviceId(node.name, each.index if each else None)))
        self._stops = tuple(stops)
        keys = ["↑↓ device"] if node.gpus else []
        if len(frame.snapshot.nodes) > 1:
            keys.append("PgUp PgDn node")
        return [left_right(line, Text("  ".join(keys) + " ", palette.muted), width)]

    def action_device(self, step: int) -> None:
        """Past a node's last GPU comes the next node's host."""
        node, gpu = selected_device(self._frame) if self._frame else (None, None)
        if node is None:
            return
        devices = [None, *(each.index for each in node.gpus)]
        position = devices.index(gpu.index if gpu else None) + step
        if not 0 <= position < len(devices):
            node = self._neighbour(node, step)
            devices, position = [None, *(each.index for each in node.gpus)], min(step, 0)
        self.post_message(SelectDevice(DeviceId(node.name, devices[position])))

    def action_node(self, step: int) -> None:
        node, gpu = selected_device(self._frame) if self._frame else (None, None)
        if node:
            self.post_message(SelectDevice(DeviceId(self._neighbour(node, step).name, gpu.index if gpu else None)))

    def _neighbour(self, node: NodeView, step: int) -> NodeView:
        assert self._frame
        snapshot = self._frame.snapshot
        return snapshot.nodes[(snapshot.positions[node.name] + step) % len(snapshot.nodes)]

    def on_click(self, event: events.Click) -> None:
        if place := next((place for edge, place in self._stops if event.x < edge), None):
            self.post_message(SelectDevice(place))


class NodeDetail(ZoomingView):
    KEYS: ClassVar[dict[str, str]] = {
        "↑ ↓": "the host and each GPU",
        "PgUp PgDn": "other nodes",
        **ZOOM_KEYS,
        "b": "the node's other GPUs, drawn behind this one",
        "c": "the next charts, where not all fit",
        "x": "its checks, or its charts again",
        "Tab": "scroll the details; from the checks, back to the devices",
    }
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("c", "next_charts", "Charts"),
        Binding("b", "toggle_siblings", "Siblings"),
        Binding("x", "toggle_checks", "Checks"),
    ]
    _groups: Sequence[Group] = ()  # of the charts in sight
    _skipped = 0
    _shows_siblings = False
    _opened_on: object = None

    def compose(self) -> ComposeResult:
        yield Selector()
        yield (checks := Checks())
        yield TextPanel(checks.in_words)
        with Horizontal():
            yield DeviceDetails()
            with Grid():
                for index in range(_MAX_CHARTS):
                    yield Chart(partial(self._plot, index))

    def lay_out(self, frame: Frame, width: int, height: int) -> None:
        self.query_one(Checks).display = self.shows_checks
        self.query_one(TextPanel).fit(frame, width, height // 3 if self.shows_checks else 0)
        self.query_one(Horizontal).display = not self.shows_checks
        self.query_one(DeviceDetails).styles.width = details_width(width)
        if (frame.place, frame.cause) != self._opened_on and _cause(frame):
            self._skipped = 0
        self._opened_on = frame.place, frame.cause
        groups = _charted(frame)
        across = 2 if width >= 150 and len(groups) > 3 else 1
        shown = min(len(groups), across * min(5, max(1, (height - 1) // 9)))
        first = self._skipped % len(groups) if shown < len(groups) else 0
        self._groups = (groups[first:] + groups[:first])[:shown]
        self.query_one(Grid).styles.grid_size_columns = across
        for index, chart in enumerate(self.query_one(Grid).children):
            chart.display = index < shown
            # The first chart takes the whole row where the last row would otherwise be half empty.
            chart.styles.column_span = across if index == 0 and shown % across else 1

    def action_toggle_checks(self) -> None:
        self.shows_checks = self.query_one(Checks).display = not self.shows_checks
        self.query_one(Checks if self.shows_checks else Selector).focus()

    def action_toggle_siblings(self) -> None:
        self._shows_siblings = not self._shows_siblings

    def action_next_charts(self) -> None:
        self._skipped += len(self._groups)

    def _plot(self, index: int, frame: Frame) -> Plot:
        node, gpu = selected_device(frame)
        if node is None or index >= len(self._groups):
            return Plot("", ())
        group = self._groups[index]
        return _plot(frame, group, node, None if group is _RDMA else gpu, with_siblings=self._shows_siblings)


def _label(gpu: GpuView | None, *, in_full: bool) -> str:
    if gpu is None:
        return " host "
    return f" GPU {gpu.index} " if in_full else f" {gpu.index} "


def _cause(frame: Frame) -> CauseCode | None:
    """The finding that the user came from, or else the device's own."""
    node, gpu = selected_device(frame)
    finding = frame.results.marked.get((node.name, gpu.index if gpu else None)) if node else None
    return frame.cause or (finding.code if finding else None)


def _charted(frame: Frame) -> list[Group]:
    """Those with a reading, a finding's first. Utilization stays, so that an empty view has a chart."""
    node, gpu = selected_device(frame)
    if node is None:
        return []
    utilization, *others = (group for group in ((*readings.GPU, _RDMA) if gpu else readings.HOST) if group.lines)

    def has_data(group: Group) -> bool:
        source = None if group is _RDMA else gpu
        recent = (value for line in group.lines for value in (source or node).history[line.field].values)
        return any(value is not None for value in recent) or bool(points(frame, node, source, group.lines[0].field))

    cause = _cause(frame)
    first = _EVIDENCE.get(cause, ()) if cause else ()
    groups = [utilization, *filter(has_data, others)]
    return sorted(groups, key=lambda group: first.index(group.label) if group.label in first else len(first))


def _plot(frame: Frame, group: Group, node: NodeView, gpu: GpuView | None, *, with_siblings: bool) -> Plot:
    unit = group.lines[0].unit
    label, scale = {"bytes": ("GiB", 1 / _GIB), "bytes/s": ("B/s", 1.0)}.get(unit, (unit, 1.0))
    colour = (readings.GPU if group in readings.GPU else readings.HOST).index(group) % 3
    lines = tuple(
        Line(points(frame, node, gpu, line.field, scale), line.legend, (colour + number) % 3)
        for number, line in enumerate(group.lines)
    )
    if gpu and with_siblings:
        lines = (*siblings(frame, node, gpu, group.lines[0].field, scale), *lines)
    latest = gpu.sample if gpu else node.host
    limit = readings.value_of(latest, group.limit) if latest and group.limit else None
    high = 100 if unit in ("%", "°C") else limit * scale if limit else None
    title = f"{group.title}, all ports" if group is _RDMA else group.title
    return over_time(frame, f"{title}, {label}", lines, Axis(high=high), node, gpu)
