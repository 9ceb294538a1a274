"""The two forms of a history file.

The open segment is a series of frames, each with its length and checksum, so a crash or damage costs only one. The
first frame is the inventory. A sealed segment holds the same events as compressed JSON columns, one table for each GPU,
port or other kind of event, which takes about a thirtieth of the space.
"""

import re
import struct
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec
import zstandard

from workbench.protocol.events import Gap
from workbench.protocol.frames import FrameFormat

_FRAME_HEADER = struct.Struct("<II")
# A body starts as msgpack starts an array, the map of its first event, and that map's first key.
_BODY_START = re.compile(rb"(?:[\x91-\x9f]|\xdc..|\xdd....)(?:[\x81-\x8f]|\xde..)\xa4kind", re.DOTALL)
_FORMAT = FrameFormat(_FRAME_HEADER.size, _BODY_START)
_LEVEL = 9
# Columns that keep rising are stored as differences. Each is first multiplied by this, to make it whole.
_RISING = {"seq": 1, "time": 1000, "energy_j": 10}
_decode_frame = msgspec.msgpack.Decoder(list[msgspec.Raw]).decode


class Segment(NamedTuple):
    """Each event is encoded alone, as the spool and the link have it."""

    inventory: list[msgspec.Raw]
    events: list[msgspec.Raw]


class _Sealed(msgspec.Struct):
    inventory: list[dict[str, Any]]
    tables: list[dict[str, list[Any]]]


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
    """Times are kept to the millisecond, as in a recording."""
    groups: dict[tuple[object, ...], list[dict[str, Any]]] = defaultdict(list)
    for row in map(msgspec.msgpack.decode, segment.events):
        groups[row["kind"], row.get("gpu"), row.get("port"), row.get("role")].append(row)
    sealed = _Sealed(list(map(msgspec.msgpack.decode, segment.inventory)), list(map(_table, groups.values())))
    return zstandard.ZstdCompressor(_LEVEL, write_checksum=True).compress(msgspec.json.encode(sealed))


def read_sealed(data: bytes) -> Segment:
    """Empty if the file is damaged."""
    try:
        sealed = msgspec.json.decode(zstandard.decompress(data), type=_Sealed)
    except (zstandard.ZstdError, msgspec.DecodeError, MemoryError):
        return Segment([], [])
    rows = sorted((row for table in sealed.tables for row in _rows(table)), key=itemgetter("seq"))
    return Segment(_encoded(sealed.inventory), _encoded(rows))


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


def _table(rows: list[dict[str, Any]]) -> dict[str, list[Any]]:
    table = {}
    for name in dict.fromkeys(name for row in rows for name in row):
        values: list[Any] = [row.get(name) for row in rows]
        if name in _RISING and None not in values:
            whole = [round(value * _RISING[name]) for value in values]
            table[f"+{name}"] = [later - earlier for earlier, later in pairwise([0, *whole])]
        else:
            table[name] = values
    return table


def _rows(table: dict[str, list[Any]]) -> Iterator[dict[str, Any]]:
    columns = {}
    for name, values in table.items():
        if name.startswith("+"):
            name = name.removeprefix("+")
            values = [total if _RISING[name] == 1 else total / _RISING[name] for total in accumulate(values)]
        columns[name] = values
    for row in zip(*columns.values(), strict=True):
        yield {name: value for name, value in zip(columns, row, strict=True) if value is not None}


def _encoded(rows: list[dict[str, Any]]) -> list[msgspec.Raw]:
    return [msgspec.Raw(msgspec.msgpack.encode(row)) for row in rows]
