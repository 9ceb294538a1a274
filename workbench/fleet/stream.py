"""Turns one node's batches into events: each once, in order, on our clock, with every loss counted."""

import logging
import time
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from workbench.fleet.clock import MonotonicTimestamps, Offset
from workbench.protocol.events import AnyEvent, Event, Gap
from workbench.protocol.messages import Batch, Welcome

_decoder: msgspec.msgpack.Decoder[Event] = msgspec.msgpack.Decoder(AnyEvent)
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Position:
    """The last event read from one start of an agent."""

    boot: str
    seq: int
    time: float = 0.0


class Stream:
    def __init__(self, node: str, *, backlog: bool, position: Position | None = None) -> None:
        self.node = node
        self._backlog = backlog
        self._offset = Offset()
        self._stamps = MonotonicTimestamps()
        self._stamps.last = position.time if position else 0.0
        self.boot = position.boot if position else None
        self.after = position.seq if position else 0

    def welcome(self, welcome: Welcome, address: str) -> list[Event]:
        """Returns the inventory, stamped just before the first event to come."""
        if welcome.boot != self.boot:
            self._offset = Offset()
        self._offset.measure(welcome, time.time())
        start = self._stamps.last
        if welcome.boot != self.boot:
            self.boot = welcome.boot
            self.after, start = (
                (welcome.since, welcome.since_time) if self._backlog else (welcome.recent, welcome.recent_time)
            )
            start += self._offset.seconds
        node = replace(
            welcome.node, boot=welcome.boot, address=address, clock_offset_s=-round(self._offset.seconds * 1000) / 1000
        )
        moment = self._stamps.next(start)
        return [
            replace(event, time=moment, node=self.node, simulated=welcome.simulated)
            for event in (node, *welcome.details)
        ]

    def batch(self, batch: Batch) -> list[Event] | None:
        """None for the answer to an earlier request, which is dropped and requested again."""
        if batch.boot != self.boot or batch.after != self.after or batch.upto < self.after:
            return None
        self._offset.measure(batch, time.time())
        events: list[Event] = []
        last = self.after
        for raw in batch.events:
            try:
                event = _decoder.decode(raw)
            except (msgspec.DecodeError, UnicodeError):
                continue
            if event.seq is not None and last < event.seq <= batch.upto and abs(event.time) < 1e11:
                last = event.seq
                moment = self._stamps.next(event.time + self._offset.seconds)
                events.append(replace(event, time=moment, node=event.node and self.node))
        if lost := batch.upto - self.after - len(events):
            _log.warning("%s: %d events were lost after number %d", self.node, lost, self.after)
            message = f"{lost} events were lost: the agent's spool no longer held them, or they could not be read."
            events.append(Gap(time=self._stamps.last, node=self.node, seq=batch.upto, count=lost, message=message))
        self.after = batch.upto
        return events
