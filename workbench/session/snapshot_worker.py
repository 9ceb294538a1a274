"""Snapshots of a timeline, made in a thread of their own so that keys never wait for a seek or a large fleet."""

import threading
from collections.abc import Callable
from dataclasses import dataclass

from workbench.analysis.cache import Books
from workbench.analysis.compare.baseline import Baseline
from workbench.analysis.snapshot import Photographer, Results, Snapshot
from workbench.session.playback import Moment
from workbench.session.timeline import Cursor, Timeline


@dataclass(frozen=True)
class Request:
    timeline: Timeline
    moment: Moment
    focus: str | None


@dataclass(frozen=True)
class Print:
    snapshot: Snapshot
    whole: Results  # at the end of the timeline, wherever the cursor is
    settled: bool  # if not, asking again later gives newer results


class Darkroom:
    """Only the latest request is served. `deliver` is called from the darkroom's thread."""

    def __init__(self, baseline: Baseline | None, deliver: Callable[[], object]) -> None:
        of_head = Books()
        self._follower, self._surveyor = Photographer(baseline, of_head), Photographer(books=of_head)
        self._seeker = Photographer(baseline, Books(of_head))
        self._deliver = deliver
        self._cursor: Cursor | None = None
        self._changed = threading.Condition()
        self._request: Request | None = None
        self._closed = False
        self.busy = False
        self.latest: Print | None = None
        self.error: Exception | None = None
        threading.Thread(target=self._work, name="darkroom", daemon=True).start()

    def ask(self, request: Request, *, wait_s: float = 0.0) -> None:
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
                self.latest = self._develop(request)
            except Exception as error:
                self.error = error
            with self._changed:
                self.busy = self._request is not None
                self._changed.notify_all()
            self._deliver()

    def _develop(self, request: Request) -> Print:
        timeline, moment = request.timeline, request.moment
        photographer = self._follower if moment.following else self._seeker
        if moment.following:
            self._cursor = None
            with timeline.lock:
                snapshot = photographer.take(
                    timeline.head, start=moment.start, now=moment.time, focus=request.focus, ongoing=True
                )
            return Print(snapshot, snapshot.results, not photographer.behind)
        if self._cursor is None or self._cursor.timeline is not timeline:
            self._cursor = Cursor(timeline)
        with timeline.lock:
            whole = self._surveyor.results(timeline.head, ongoing=True)
        state = self._cursor.seek(moment.time)
        snapshot = photographer.take(
            state, start=moment.start, now=moment.time, focus=request.focus, ongoing=moment.ongoing
        )
        return Print(snapshot, whole, not (photographer.behind or self._surveyor.behind))
