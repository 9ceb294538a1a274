"""A sealed segment of an agent's history, split into the samples that stay in columns and the other events."""

import struct
from contextlib import suppress
from typing import NamedTuple

import msgspec

from workbench.protocol import sealed
from workbench.protocol.events import KINDS, Event

_SLOW_SIGNALS = ("diagnostics", "port", "host_part")
SAMPLE_KINDS = ("gpu", "host", *_SLOW_SIGNALS)


class SealedSamples(Event, kw_only=True, frozen=True, gc=True):
    """It stands among a node's events for many samples. Those from `time` to `until` count, once they are shifted."""

    tables: dict[str, list[sealed.Table]]  # by kind
    shift_s: float  # from their own times to our clock
    until: float


class OpenedSegment(NamedTuple):
    """Times are the agent's."""

    tables: dict[str, list[sealed.Table]]
    events: list[Event]  # in order
    host_times: list[float]


def open_segment(data: bytes, since: float) -> OpenedSegment:
    """Slow signals that begin before `since` become events, for a window starts with the last of those before it."""
    opened = OpenedSegment({}, [], [])
    for table in sealed.unseal(data).tables:
        with suppress(msgspec.DecodeError, struct.error, LookupError, TypeError):  # What is lost shows as a gap.
            kind = table.first("kind")
            if kind == "host":
                opened.host_times.extend(map(float, table.values("time")))
            if kind in SAMPLE_KINDS and not (kind in _SLOW_SIGNALS and table.first("time") < since):
                opened.tables.setdefault(kind, []).append(table)
            else:
                opened.events.extend(msgspec.convert(row, KINDS[kind]) for row in table.rows())
    opened.events.sort(key=lambda event: event.seq or 0)
    return opened
