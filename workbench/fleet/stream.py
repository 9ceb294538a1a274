"""Turns one node's batches into events: each once, in order, on our clock, with every loss counted."""

import logging
import math
from dataclasses import dataclass

import msgspec
from msgspec.structs import force_setattr, replace

from workbench.fleet.clock import MonotonicTimestamps, Offset
from workbench.fleet.recall import Coverage, Window
from workbench.fleet.run_filter import RunFilter
from workbench.fleet.sealed_samples import SealedSamples, open_segment
from workbench.protocol.events import Alert, AnyEvent, Device, Event, Gap, Host, Node, SlowSignal, signal_source
from workbench.protocol.messages import Batch, Welcome
from workbench.protocol.steady_clock import steady_time
from workbench.protocol.times import local_time

_decoder: msgspec.msgpack.Decoder[Event] = msgspec.msgpack.Decoder(AnyEvent)
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Position:
    """The last event read from one start of an agent."""

    boot: str
    seq: int
    time: float = 0.0


class Stream:
    """With `backlog`, a run in progress is read from its start. With a `window`, so is the agent's past."""

    def __init__(
        self, node: str, *, backlog: bool, position: Position | None = None, window: Window | None = None
    ) -> None:
        self.node = node
        self.boot = position.boot if position else None
        self.after = position.seq if position else 0
        self.runs = RunFilter()
        self.finished = False  # all of a window with an end has been read
        self._backlog = backlog
        self._until = window.until if window else None
        self._coverage = Coverage(window.since) if window else None  # until the present is reached
        self._floor = -math.inf  # earlier events were not asked for
        self._held: list[Event] = []  # an inventory that waits for the window's first event
        self._signals: dict[tuple[object, ...], Event] = {}  # those that held when the window began
        self._address = ""
        self._address_given = False
        self._simulated = False
        self._offset = Offset()
        self._stamps = MonotonicTimestamps()
        self._stamps.last = position.time if position else 0.0

    @property
    def recall_from(self) -> float | None:
        """Where the past is to be read from, should the agent restart."""
        return self._coverage.reached if self._coverage else None

    def welcome(self, welcome: Welcome, address: str, *, given: bool = False) -> list[Event]:
        """Returns the inventory and the recent faults, stamped just before the first event to come."""
        is_new = welcome.boot != self.boot
        if is_new:
            self._offset = Offset()
        self._offset.measure(welcome, steady_time())
        self._address, self._address_given, self._simulated = address, given, welcome.simulated
        opening: list[Event] = [replace(welcome.node, boot=welcome.boot), *welcome.details]
        if not is_new:
            return self._stamped(opening, self._stamps.last)
        self.boot = welcome.boot
        self.runs.connect(welcome, join_run=self._backlog)
        if self._backlog or self._coverage:
            self.after, start = welcome.since, welcome.since_time
        else:
            self.after, start = welcome.recent, welcome.recent_time
        start += self._offset.seconds
        if self._coverage is None:
            missed = [fault for fault in welcome.faults if (fault.seq or 0) <= self.after]
            return self._stamped([*opening, *self._on_our_clock(missed)], start)
        self._coverage.interval_s = welcome.node.interval_s or 1.0
        self._floor = self._coverage.reached
        missed = []
        if self._until is None:
            self._floor = min(self._floor, start)  # a run in progress may have begun earlier
            missed = [fault for fault in self._on_our_clock(list(welcome.faults)) if fault.time < self._floor]
        self._held = [*(welcome.earlier_inventory or opening), *missed]
        return []

    def batch(self, batch: Batch) -> list[Event] | None:
        """None for the answer to an earlier request, which is dropped and requested again."""
        if batch.boot != self.boot or batch.after != self.after or batch.upto < self.after or self.finished:
            return None
        self._offset.measure(batch, steady_time())
        received = self._decoded(batch)
        self.after = batch.upto
        if self._coverage and self._until is not None and batch.sealed is not None:
            return self._recalled_sealed(batch.sealed, batch.sealed_shift_s, self._coverage, self._until)
        if self._coverage:
            events, is_past_end = self._recalled(received, self._coverage)
            if is_past_end or not batch.more:
                end = batch.agent_time + self._offset.seconds if self._until is None else self._until
                events += self._end_recall(self._coverage, end)
            return events
        events = [event for each in received if (event := self._passed(each, keep_bench=False))]
        if lost := batch.upto - batch.after - len(received) - batch.skipped:
            _log.warning("%s: %d events were lost after number %d", self.node, lost, batch.after)
            message = f"{lost} events were lost: the agent's spool no longer held them, or they could not be read."
            events.append(Gap(time=self._stamps.last, node=self.node, seq=batch.upto, count=lost, message=message))
        return events

    def give_up(self) -> list[Event]:
        """Ends a window whose agent has stopped answering."""
        self.finished = True
        if self._coverage is None:
            return []
        reached = self._coverage.reached
        message = f"Its agent stopped answering, so nothing after {local_time(reached)} was read: try again."
        return self._after_inventory(Gap(message=message), reached)

    def _decoded(self, batch: Batch) -> list[Event]:
        events, last = [], batch.after
        for raw in batch.events:
            try:
                event = _decoder.decode(raw)
            except (msgspec.DecodeError, UnicodeError):
                continue
            if event.seq is not None and last < event.seq <= batch.upto and abs(event.time) < 1e11:
                last = event.seq
                events.append(event)
        return events

    def _passed(self, event: Event, *, keep_bench: bool) -> Event | None:
        kept = self.runs.apply(event, keep_bench=keep_bench)
        if kept is None:
            return None
        if type(kept) is Node:
            kept = self._located(kept)
        # It was just decoded, so nobody else has it, and it is stamped in place to save a copy of every event.
        force_setattr(kept, "time", self._stamps.next(kept.time + self._offset.seconds))
        force_setattr(kept, "node", kept.node and self.node)
        return kept

    def _recalled(self, received: list[Event], coverage: Coverage) -> tuple[list[Event], bool]:
        """The events in the window, and whether one was past its end. What is missing is told by its times."""
        events: list[Event] = []
        for event in received:
            moment = event.time + self._offset.seconds
            if self._until is not None and moment > self._until:
                return events, True
            if moment < self._floor:
                if isinstance(event, Node | Device):  # the agent restarted just before the window
                    self._held.append(event)
                elif isinstance(event, SlowSignal):
                    self._signals[signal_source(event)] = event
                continue
            if self._held or self._signals:
                events += self._after_inventory(None, moment)
            if isinstance(event, Host) and (gap := coverage.sample_at(moment)):
                events += self._stamped([gap], self._stamps.last)
            if passed := self._passed(event, keep_bench=True):
                events.append(passed)
        return events, False

    def _recalled_sealed(self, data: bytes, shift_s: float, coverage: Coverage, until: float) -> list[Event]:
        """Its samples stay in columns, and only their times are looked at here."""
        offset_s = self._offset.seconds + shift_s
        segment = open_segment(data, self._floor - offset_s)
        sampled = [moment for time in segment.host_times if self._floor <= (moment := time + offset_s) <= until]
        others = [replace(event, time=event.time + shift_s) for event in segment.events]
        # The inventory must be stamped before the first sample, and after what lies before the window was seen.
        early = sum(event.time + self._offset.seconds < (sampled[0] if sampled else self._floor) for event in others)
        events, _ = self._recalled(others[:early], coverage)
        events += self._after_inventory(None, sampled[0]) if sampled else []
        later, is_past_end = self._recalled(others[early:], coverage)
        for moment in sampled:
            reached = max(coverage.reached, sampled[0])
            if gap := coverage.sample_at(moment):
                events.append(replace(gap, time=round(reached, 3), node=self.node, simulated=self._simulated))
        events += later
        if sampled:
            first = sampled[0] if segment.host_times[0] + offset_s < self._floor else self._floor
            samples = SealedSamples(time=first, tables=segment.tables, shift_s=offset_s, until=until)
            events.append(replace(samples, node=self.node, simulated=self._simulated))
            self._stamps.next(sampled[-1])
        if is_past_end or (segment.host_times and segment.host_times[-1] + offset_s > until):
            events += self._end_recall(coverage, until)
        return events

    def _end_recall(self, coverage: Coverage, end: float) -> list[Event]:
        reached = coverage.reached
        self._coverage, self.finished = None, self._until is not None
        return self._after_inventory(coverage.end_at(end), reached)

    def _after_inventory(self, gap: Gap | None, moment: float) -> list[Event]:
        """The inventory and the slow signals if they are still held, and then the gap."""
        events = [*self._held, *self._signals.values(), *filter(None, [gap])]
        self._held, self._signals = [], {}
        return self._stamped(events, moment)

    def _on_our_clock(self, faults: list[Alert]) -> list[Alert]:
        return [replace(fault, time=fault.time + self._offset.seconds, age_s=fault.age_s or 0.0) for fault in faults]

    def _stamped(self, events: list[Event], moment: float) -> list[Event]:
        """A fault from the past gets its age in place of its time, so that a recording starts when it was asked to."""
        moment = self._stamps.next(moment)
        stamped = []
        for event in events:
            if isinstance(event, Node):
                event = self._located(event)
            elif isinstance(event, Alert) and event.age_s is not None:
                event = replace(event, age_s=round(event.age_s + max(0.0, moment - event.time), 1))
            stamped.append(replace(event, time=moment, node=self.node, seq=None, simulated=self._simulated))
        return stamped

    def _located(self, node: Node) -> Node:
        offset_s = -round(self._offset.seconds * 1000) / 1000
        return replace(node, address=self._address, address_given=self._address_given, clock_offset_s=offset_s)
