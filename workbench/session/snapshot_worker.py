"""Snapshots of a timeline, made in a thread of their own so that keys never wait for a seek or a large fleet."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from workbench.analysis.cache import AnalysisCache
from workbench.analysis.compare.baseline import Baseline
from workbench.analysis.outside_jobs.results import JobSeries, OutsideJob
from workbench.analysis.views.snapshot import Results, Snapshot, SnapshotBuilder
from workbench.session.input_priority import INPUT_PRIORITY
from workbench.session.replay.playback import PlaybackPosition
from workbench.session.replay.timeline import Cursor, Timeline
from workbench.session.replay.zoom import ZoomedReadings, Zoomer
from workbench.state.fold import State

_NOTICEABLE_S = 0.25
_READING_SHARE = 0.7  # of a long seek; the rest is analysis


@dataclass(frozen=True)
class SnapshotRequest:
    timeline: Timeline
    moment: PlaybackPosition
    focus: str | None
    zoom_s: float | None = None  # how long a stretch of the focused node's readings to chart
    job: OutsideJob | None = None  # the one to chart
    checks_of: str | None = None  # the node whose check records are in sight


@dataclass(frozen=True)
class SnapshotResult:
    snapshot: Snapshot
    whole: Results  # at the end of the timeline, wherever the cursor is
    settled: bool  # if not, asking again later gives newer results
    loading: float | None = None  # the share that is read, while `snapshot` is still of another time than was asked
    ending: Snapshot | None = None  # at the end of a recording, once it is read, while the cursor is earlier
    share_read: float | None = None  # of a recording, while `whole` is not yet of all of it
    zoomed: ZoomedReadings | None = None
    job_series: tuple[OutsideJob, JobSeries] | None = None


class SnapshotWorker:
    """Only the latest request is served. `deliver` is called from the worker's thread."""

    def __init__(self, baseline: Baseline | None, deliver: Callable[[], object]) -> None:
        of_head = AnalysisCache()
        self._head_builder = SnapshotBuilder(baseline, of_head, INPUT_PRIORITY.yield_to_ui)
        self._seek_builder = SnapshotBuilder(baseline, AnalysisCache(of_head), INPUT_PRIORITY.yield_to_ui)
        self._deliver = deliver
        self._cursor: Cursor | None = None
        self._zoomer = Zoomer()
        self._ending: tuple[State, Snapshot] | None = None
        self._changed = threading.Condition()
        self._request: SnapshotRequest | None = None
        self._closed = False
        self.busy = False
        self.latest: SnapshotResult | None = None
        self.error: Exception | None = None
        threading.Thread(target=self._work, name="snapshots", daemon=True).start()

    def ask(self, request: SnapshotRequest, *, wait_s: float = 0.0) -> None:
        with self._changed:
            self._request, self.busy = request, True
            self._changed.notify_all()
            self._changed.wait_for(lambda: not self.busy, wait_s)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._request or self._closed)
                request, self._request = self._request, None
            if self._closed or request is None:
                return
            try:
                self.latest = self._with_charts(self._build_snapshot(request), request)
                self._finish_zooming(request)
            except Exception as error:
                self.error = error
            with self._changed:
                self.busy = self._request is not None
                self._changed.notify_all()
            self._deliver()

    def _with_charts(self, result: SnapshotResult, request: SnapshotRequest) -> SnapshotResult:
        timeline, node = request.timeline, result.snapshot.node(request.focus)
        zoomed = None
        if request.zoom_s and node:
            zoomed = self._zoomer.zoom(timeline, node.name, request.moment, request.zoom_s)
        return replace(result, zoomed=zoomed, job_series=self._job_series(request))

    def _finish_zooming(self, request: SnapshotRequest) -> None:
        """Shows what there is, and reads on until the charts are whole or something else is asked for."""
        while (result := self.latest) and result.zoomed and result.zoomed.share_read < 1:
            self._deliver()
            if self._request or self._closed:
                return
            INPUT_PRIORITY.yield_to_ui()
            self.latest = self._with_charts(result, request)

    def _job_series(self, request: SnapshotRequest) -> tuple[OutsideJob, JobSeries] | None:
        if request.job is None:
            return None
        if self.latest and self.latest.job_series and self.latest.job_series[0] == request.job:
            return self.latest.job_series
        from workbench.analysis.outside_jobs.summary import job_series  # It imports numpy.

        with request.timeline.lock:
            series = job_series(request.timeline.head, request.job)
        return (request.job, series) if series else None

    def _snapshot_at_end(self, timeline: Timeline, moment: PlaybackPosition) -> Snapshot:
        if self._ending is None or self._ending[0] is not timeline.head:
            taken = self._head_builder.take(
                timeline.head, start=moment.start, now=moment.end, focus=None, ongoing=False
            )
            self._ending = timeline.head, taken
        return self._ending[1]

    def _build_snapshot(self, request: SnapshotRequest) -> SnapshotResult:
        timeline, moment = request.timeline, request.moment
        if request.checks_of:
            self._head_builder.keep_checks_of(request.checks_of)
            self._seek_builder.keep_checks_of(request.checks_of)
        builder = self._head_builder if moment.following else self._seek_builder
        if moment.following:
            self._cursor = None
            with timeline.lock:
                snapshot = builder.take(
                    timeline.head, start=moment.start, now=moment.time, focus=request.focus, ongoing=True
                )
            return SnapshotResult(snapshot, snapshot.results, not builder.behind)
        if self._cursor is None or self._cursor.timeline is not timeline:
            self._cursor = Cursor(timeline)
        if not moment.ongoing and timeline.is_being_read:  # which is the work of a seek to the end
            return self._loading(request, _READING_SHARE * timeline.share_read)
        if not moment.ongoing and timeline.is_read:
            if not timeline.head_analysed.is_set():
                self._show_progress(request, _READING_SHARE)
            state, builder = timeline.head, self._head_builder
        else:
            state = self._seek(self._cursor, request)
        snapshot = builder.take(state, start=moment.start, now=moment.time, focus=request.focus, ongoing=moment.ongoing)
        is_read, ending = timeline.is_read, None
        if not is_read or state is timeline.head:
            whole = snapshot.results
        elif moment.live:
            with timeline.lock:
                whole = self._head_builder.results(timeline.head, ongoing=True)
        else:
            ending = self._snapshot_at_end(timeline, moment)
            whole = ending.results
        if is_read:
            timeline.head_analysed.set()
        is_settled = not (builder.behind or self._head_builder.behind or timeline.is_being_read)
        share_read = None if is_read else timeline.share_read
        return SnapshotResult(snapshot, whole, is_settled and is_read == timeline.is_read, None, ending, share_read)

    def _seek(self, cursor: Cursor, request: SnapshotRequest) -> State:
        begun = time.monotonic()

        def on_progress(share: float) -> None:
            if time.monotonic() - begun > _NOTICEABLE_S:
                self._show_progress(request, _READING_SHARE * share)

        return cursor.seek(request.moment.time, on_progress)

    def _show_progress(self, request: SnapshotRequest, share: float) -> None:
        self.latest = self._loading(request, share)
        self._deliver()

    def _loading(self, request: SnapshotRequest, share: float) -> SnapshotResult:
        if self.latest:
            return replace(self.latest, settled=False, loading=share)
        moment = request.moment
        empty = SnapshotBuilder().take(State(), start=moment.start, now=moment.time, focus=None, ongoing=True)
        return SnapshotResult(empty, empty.results, False, share, share_read=request.timeline.share_read)
