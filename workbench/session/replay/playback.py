"""The one time cursor behind a live, paused or replayed view."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass

from workbench.protocol.errors import InputError
from workbench.protocol.times import clock_time, duration_s, local_time, spoken_duration
from workbench.session.replay.timeline import Timeline

SPEEDS = (0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0)
# The newest events are still on their way to the journal, so a cursor this close to now simply follows it.
_CAUGHT_UP_S = 1.0


def parse_moment(text: str, start: float, end: float, *, clock_first: bool = False) -> float:
    """The Unix time that `text` names in a recording from `start` to `end`.

    12:30 and 1:02:30 can be an offset or a time of day. The one that lies within the recording is taken, and if both
    do, `clock_first` decides. T12:30 and an ISO time are always on the clock.
    """
    offset_s = _offset_s(text)
    # 17:52 names a whole minute, in which the recording may have begun.
    slack_s = 60 if text.count(":") == 1 else 1
    on_clock = clock_time(text, after=start - start % slack_s)
    if offset_s is None and on_clock is None:
        raise InputError(
            f"{text[:40]!r} is not a time: write how far in (90, 12:30, 1:02:30), "
            "or a clock time (T17:52, 2026-03-01T17:52)."
        )
    meanings = (None if offset_s is None else start + offset_s, on_clock)
    for moment in reversed(meanings) if clock_first else meanings:
        if moment is not None and start - slack_s < moment <= end:
            return max(start, moment)
    raise InputError(
        f"The recording is only {spoken_duration(end - start)} long, from {local_time(start)} to {local_time(end)}: "
        "give a time within it."
    )


def _offset_s(text: str) -> float | None:
    found = re.fullmatch(r"(?:(?:([0-9]{1,6}):)?([0-9]{1,6}):)?([0-9]{1,9}(?:\.[0-9]*)?)s?", text.strip())
    return int(found[1] or 0) * 3600 + int(found[2] or 0) * 60 + float(found[3]) if found else duration_s(text)


class Playback:
    def __init__(self, timeline: Timeline, *, live: bool, clock: Callable[[], float] = time.time) -> None:
        self.timeline = timeline
        self.live = live
        self.following = live
        self.playing = True
        self.looping = False
        self.speed = 1.0
        self._clock = clock
        self._ticked = clock()
        blocks = timeline.blocks
        self._span = None if live else (min(block.start for block in blocks), max(block.end for block in blocks))
        self.time = self.end if live else self.start

    @property
    def start(self) -> float:
        return self._span[0] if self._span else min(self.timeline.head.start, self._clock())

    @property
    def end(self) -> float:
        return self._span[1] if self._span else max(self.timeline.head.time, self._clock())

    def tick(self) -> None:
        now = self._clock()
        elapsed, self._ticked = max(0.0, now - self._ticked), now
        if self.following:
            self.time = self.end
        elif self.playing:
            if self.time >= self.end and self.looping and not self.live:
                self.go_to(self.start)
            else:
                self.go_to(self.time + elapsed * self.speed)
                self.playing = self.live or self.looping or self.time < self.end

    def go_to(self, moment: float) -> None:
        self.time = min(max(moment, self.start), self.end)
        if self.live and self.playing and self.time > self.end - _CAUGHT_UP_S:
            self.go_to_end()
        else:
            self.following = False

    def go_to_end(self) -> None:
        self.time = self.end
        if self.live:
            self.following, self.playing, self.speed = True, True, 1.0

    def toggle(self) -> None:
        if not self.playing and not self.live and self.time >= self.end:
            self.time = self.start
        self.playing, self.following, self._ticked = not self.playing, False, self._clock()

    def step(self, seconds: float) -> None:
        self.playing = False
        self.go_to(self.time + seconds)

    def change_speed(self, steps: int) -> None:
        ahead = [speed for speed in SPEEDS[::steps] if (speed - self.speed) * steps > 0]
        self.speed = ahead[0] if ahead else self.speed

    @property
    def moment(self) -> "PlaybackPosition":
        return PlaybackPosition(
            self.start, self.time, self.end, self.following, ongoing=self.live or self.time < self.end, live=self.live
        )


@dataclass(frozen=True)
class PlaybackPosition:
    """Where a playback stood. It is not `ongoing` at the end of a recording."""

    start: float
    time: float
    end: float
    following: bool
    ongoing: bool
    live: bool = False
