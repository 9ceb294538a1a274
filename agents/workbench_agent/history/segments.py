"""The two forms of a history file.

The open segment is a series of frames, each with its length and checksum, so a crash or damage costs only one. The
first frame is the inventory. A sealed segment holds the same events as columns, in about a thirtieth of the space.
"""

import re
import struct
import zlib
from collections.abc import Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec

from workbench.protocol import sealed
from workbench.protocol.events import Gap
from workbench.protocol.frames import FrameFormat

_FRAME_HEADER = struct.Struct("<II")
# A body starts as msgpack starts an array, the map of its first event, and that map's first key.
_BODY_START = re.compile(rb"(?:[\x91-\x9f]|\xdc..|\xdd....)(?:[\x81-\x8f]|\xde..)\xa4kind", re.DOTALL)
_FORMAT = FrameFormat(_FRAME_HEADER.size, _BODY_START)
_decode_frame = msgspec.msgpack.Decoder(list[msgspec.Raw]).decode


class Segment(NamedTuple):
    """Each event is encoded alone, as the spool and the link have it."""

    inventory: list[msgspec.Raw]
    events: list[msgspec.Raw]


def frame(events: Sequence[object]) -> bytes:
    data = msgspec.msgpack.encode(events)
    return _FRAME_HEADER.pack(len(data), zlib.crc32(data)) + data


def read_open(data: bytes) -> Segment:
    """A `gap` event stands for each frame that is damaged."""
    segment, is_lost = Segment([], []), False
    for found in _FORMAT.frames(lambda count, offset: data[offset : offset + count], 0, len(data)):
        if found.body is None:
            is_lost = found.offset > 0  # The first frame holds no events.
        elif found.offset == _FRAME_HEADER.size:
            segment.inventory.extend(_decode_frame(found.body))
        else:
            events = _decode_frame(found.body)
            if is_lost:
                segment.events.append(_gap_beside(events[0], -1))
            segment.events.extend(events)
            is_lost = False
    if is_lost and segment.events:
        segment.events.append(_gap_beside(segment.events[-1], 1))
    return segment


def shifted(event: msgspec.Raw, seconds: float) -> msgspec.Raw:
    row = msgspec.msgpack.decode(event)
    return msgspec.Raw(msgspec.msgpack.encode(row | {"time": row["time"] + seconds}))


def seal(segment: Segment) -> bytes:
    return sealed.seal(
        list(map(msgspec.msgpack.decode, segment.inventory)), map(msgspec.msgpack.decode, segment.events)
    )


def read_sealed(data: bytes) -> Segment:
    """Empty if the file is damaged."""
    found = sealed.unseal(data)
    rows = sorted((row for table in found.tables for row in table.rows()), key=itemgetter("seq"))
    return Segment(_encoded(found.inventory), _encoded(rows))


def _gap_beside(neighbour: msgspec.Raw, step: int) -> msgspec.Raw:
    """It takes the number of the lost event next to `neighbour`."""
    row = msgspec.msgpack.decode(neighbour)
    gap = Gap(
        time=row["time"],
        node=row.get("node"),
        seq=row["seq"] + step,
        simulated=row.get("simulated", False),
        code="damaged",
        message="Its agent's history was damaged, and the events of about a second are lost.",
    )
    return msgspec.Raw(msgspec.msgpack.encode(gap))


def _encoded(rows: list[dict[str, Any]]) -> list[msgspec.Raw]:
    return [msgspec.Raw(msgspec.msgpack.encode(row)) for row in rows]
