"""A node's readings as lines, over the stretch of time that the zoom has chosen."""

from collections import defaultdict
from collections.abc import Sequence
from typing import ClassVar

from textual.binding import Binding, BindingType

from workbench.analysis.views.snapshot import GpuView, NodeView
from workbench.reports.plots import Line, Plot, Points, finding_marks
from workbench.reports.scales import Axis
from workbench.tui.frame import Frame
from workbench.tui.views.base import View

ZOOM_KEYS = {"z  Z": "zoom the charts in and out: a minute to the whole"}


class ZoomingView(View):
    """One whose charts follow the zoom."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("z", "app.zoom(-1)", "Zoom", key_display="zZ"),
        Binding("Z", "app.zoom(1)", show=False),
    ]
    ZOOMS = True


def points(frame: Frame, node: NodeView, gpu: GpuView | None, field: str, scale: float = 1.0) -> Points:
    zoomed = frame.zoomed
    if zoomed is None:
        return frame.clock.points((gpu or node).history[field], scale)
    return (
        frame.clock.points(zoomed.series(gpu.index if gpu else None, field), scale) if zoomed.node == node.name else ()
    )


def siblings(frame: Frame, node: NodeView, gpu: GpuView, field: str, scale: float) -> tuple[Line, ...]:
    """The lowest and the highest of the node's other GPUs."""
    by_second: dict[float, list[float]] = defaultdict(list)
    for other in node.gpus:
        for moment, value in points(frame, node, other, field, scale) if other is not gpu else ():
            by_second[moment // 1].append(value)
    ordered = sorted(by_second.items())
    return tuple(
        Line(tuple((moment, pick(values)) for moment, values in ordered), "other GPUs", None) for pick in (min, max)
    )


def over_time(frame: Frame, title: str, lines: Sequence[Line], y: Axis, node: NodeView, gpu: GpuView | None) -> Plot:
    """With the findings of that GPU, or with no `gpu` those of the whole node, and with the cursor."""
    zoomed, clock = frame.zoomed, frame.clock
    own = [
        each
        for each in frame.whole.report.findings
        if node.name in (each.node, *each.others) and (gpu is None or each.gpu in (None, gpu.index))
    ]
    marks = finding_marks(own, clock.origin)
    if zoomed is None:
        return Plot(title, tuple(lines), clock.axis(lines), y, marks=marks)
    length_s, now = zoomed.end - zoomed.start, frame.snapshot.time
    cursor = None if frame.following or now >= zoomed.end else now - now % (length_s / 200) - clock.origin
    return Plot(
        f"{title}, {clock.length(length_s)}",
        tuple(lines),
        clock.axis_between(zoomed.start, zoomed.end),
        y,
        empty="No readings." if zoomed.share_read == 1 else f"Reading, {zoomed.share_read:.0%}",
        marks=marks,
        cursor=cursor,
    )
