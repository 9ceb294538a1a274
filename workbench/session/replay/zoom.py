"""The stretch of time that the charts show, and one node's readings in it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from workbench.session.replay.playback import PlaybackPosition
from workbench.session.replay.timeline import Timeline
from workbench.state.history import Series

if TYPE_CHECKING:
    from workbench.session.replay.chart_readings import ChartReadings, Extremes

WHOLE = math.inf
# In seconds. None stands for the latest samples, which the state has at hand.
ZOOMS = (60.0, None, 600.0, 3600.0, 3 * 3600.0, 12 * 3600.0, WHOLE)
_STEPS = 100  # a stretch moves by this part of its length at a time, so that most frames redraw no chart


@dataclass(frozen=True, eq=False)
class ZoomedReadings:
    node: str
    start: float
    end: float
    share_read: float
    extremes: "Mapping[int | None, Extremes]"  # by GPU, with None for the host. Empty until all is read

    def series(self, gpu: int | None, field: str) -> Series:
        return self.extremes[gpu].series(field) if gpu in self.extremes else Series()


def next_zoom(zoom_s: float | None, step: int, length_s: float) -> float | None:
    """After the whole comes a minute again. Stretches that are longer than the recording are left out."""
    offered = [each for each in ZOOMS if each in (None, WHOLE, zoom_s) or (each or 0) < length_s]
    return offered[(offered.index(zoom_s) + step) % len(offered)]


class Zoomer:
    """It keeps the readings of the node that was last asked for."""

    def __init__(self) -> None:
        self._readings: ChartReadings | None = None
        self.latest: ZoomedReadings | None = None

    def zoom(self, timeline: Timeline, node: str, moment: PlaybackPosition, zoom_s: float) -> ZoomedReadings:
        """The stretch around the cursor. A long one takes several calls to read."""
        from workbench.session.replay.chart_readings import ChartReadings  # It imports numpy.

        if self._readings is None or self._readings.blocks is not timeline.blocks or self._readings.node != node:
            self._readings, self.latest = ChartReadings(timeline.blocks, node), None
        start, end = _stretch(moment, zoom_s)
        latest = self.latest
        if latest is None or (latest.start, latest.end, latest.share_read) != (start, end, 1):
            share = self._readings.read_some(start, end)
            latest = ZoomedReadings(node, start, end, share, self._readings.extremes(start, end) if share == 1 else {})
        self.latest = latest
        return latest


def _stretch(moment: PlaybackPosition, zoom_s: float) -> tuple[float, float]:
    end = moment.end
    if moment.live:
        end -= end % min(10, 2 ** math.floor(math.log2(max(1.0, min(zoom_s, end - moment.start) / _STEPS))))
    if zoom_s >= end - moment.start:
        return moment.start, max(end, moment.start + 1)
    centre = moment.time - moment.time % (zoom_s / _STEPS)
    start = max(moment.start, min(centre - zoom_s / 2, end - zoom_s))
    return start, start + zoom_s
