"""Numbered events, kept in bounded memory for readers that fall behind."""

import heapq
import threading
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice
from operator import itemgetter
from typing import NamedTuple

import msgspec

from workbench.protocol.events import Benchmark, Diagnostics, Event, Gpu, Host, HostPart, Log, Port, Run
from workbench.protocol.steady_clock import steady_time

BATCH_BYTES = 256 << 10
_MAX_EVENT_BYTES = 1 << 20
_ENTRY_OVERHEAD_BYTES = 130  # what Python spends on holding one
_DROPPED_FIRST = (Gpu, Host, Diagnostics, Port, HostPart, Log)
_TELEMETRY_SHARE = 0.25  # is kept for them, or else old results would leave a new sample no room at all


class SpoolMark(NamedTuple):
    """A place in the spool: a reader that starts after `seq` sees nothing older than `time`."""

    seq: int
    time: float


class Stamp(msgspec.Struct):
    """The part of an encoded event that places it."""

    seq: int
    time: float


class _Heading(msgspec.Struct):
    kind: str
    time: float
    status: str = "ok"


read_stamp = msgspec.msgpack.Decoder(Stamp).decode
_read_heading = msgspec.msgpack.Decoder(_Heading).decode


def thinned(events: Sequence[msgspec.Raw], spacing_s: float, interval_s: float) -> list[msgspec.Raw]:
    """With one round of samples in each `spacing_s`. Those of a GPU that does not answer all stay."""

    def is_kept(heading: _Heading) -> bool:
        return heading.kind not in ("gpu", "host") or heading.status != "ok" or heading.time % spacing_s < interval_s

    return [event for event in events if is_kept(_read_heading(event))]


class Spool:
    def __init__(self, node: str, *, simulated: bool, limit_bytes: int, last: int = 0) -> None:
        """Numbers go on from `last`."""
        self._node = node
        self._simulated = simulated
        self._limit_bytes = limit_bytes
        self._lock = threading.Lock()
        self._telemetry: deque[tuple[int, bytes]] = deque()  # and logs
        self._results: deque[tuple[int, bytes]] = deque()
        self._telemetry_bytes = self._result_bytes = 0
        self._encode = msgspec.msgpack.Encoder().encode
        self._rounds = deque([SpoolMark(last, steady_time())], maxlen=2)
        self.last = last
        self.complete_after = last  # every event with a higher number is still here

    @property
    def recent(self) -> SpoolMark:
        """Far enough back to hold one whole round of samples."""
        return self._rounds[0]

    def begin_recent(self) -> None:
        """Keeps all events so far out of `recent`."""
        with self._lock:
            self._rounds = deque([SpoolMark(self.last, steady_time())], maxlen=2)

    def append(self, events: Sequence[Event]) -> list[Event]:
        """Returns the events with their numbers and time."""
        stamped = []
        with self._lock:
            now = steady_time()
            before = self.last
            for event in events:
                if isinstance(event, Host):
                    self._rounds.append(SpoolMark(before, now))
                self.last += 1
                node = None if isinstance(event, Run | Benchmark) else self._node
                event = msgspec.structs.replace(event, time=now, node=node, seq=self.last, simulated=self._simulated)
                stamped.append(event)
                data = self._encode(event)
                # One that no message could carry keeps its number, so readers count it as a gap.
                if len(data) > _MAX_EVENT_BYTES:
                    continue
                if isinstance(event, _DROPPED_FIRST):
                    self._telemetry.append((self.last, data))
                    self._telemetry_bytes += len(data) + _ENTRY_OVERHEAD_BYTES
                else:
                    self._results.append((self.last, data))
                    self._result_bytes += len(data) + _ENTRY_OVERHEAD_BYTES
            while self._telemetry_bytes + self._result_bytes > self._limit_bytes:
                self._drop_one()
        return stamped

    def _drop_one(self) -> None:
        if self._telemetry_bytes > _TELEMETRY_SHARE * self._limit_bytes:
            seq, data = self._telemetry.popleft()
            self._telemetry_bytes -= len(data) + _ENTRY_OVERHEAD_BYTES
        else:
            seq, data = self._results.popleft()
            self._result_bytes -= len(data) + _ENTRY_OVERHEAD_BYTES
        self.complete_after = max(self.complete_after, seq)

    def seq_before(self, moment: float) -> int:
        """A reader that starts after this number gets all that is still here from `moment` on."""
        with self._lock:
            firsts = []
            for entries in (self._telemetry, self._results):
                index = bisect_left(entries, moment, key=lambda entry: read_stamp(entry[1]).time)
                firsts.append(entries[index][0] - 1 if index < len(entries) else self.last)
            return min(firsts)

    def read(self, after: int) -> tuple[list[msgspec.Raw], int, bool]:
        """One batch of events, the last number that it accounts for, and whether more are waiting."""
        events: list[msgspec.Raw] = []
        size = 0
        with self._lock:
            for seq, data in heapq.merge(_after(self._telemetry, after), _after(self._results, after)):
                events.append(msgspec.Raw(data))
                size += len(data)
                if size >= BATCH_BYTES:
                    return events, seq, seq < self.last
            return events, self.last, False


def _after(entries: deque[tuple[int, bytes]], seq: int) -> Iterator[tuple[int, bytes]]:
    start = bisect_right(entries, seq, key=itemgetter(0))
    if start > len(entries) // 2:
        return reversed(list(islice(reversed(entries), len(entries) - start)))
    return islice(entries, start, None)
