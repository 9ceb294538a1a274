"""The append-only file of a live run. A cut or a damaged byte costs only the frame that it falls in.

A journal is a header line, then frames: length and CRC-32 of the body, first and last time, and a body of
msgpack events as one zstd frame.
"""

import os
import re
import struct
import zlib
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO

import msgspec
import zstandard

from workbench.protocol.errors import InputError
from workbench.protocol.events import AnyEvent, Event, Gap
from workbench.recording.blocks import FORMAT_VERSION, Block, blocks_of, span_of

BACKLOG_BYTES = 64 << 20
_HEADER = b"workbench-journal %d\n" % FORMAT_VERSION
_ANY_HEADER = re.compile(rb"workbench-journal ([0-9]{1,9})\n")
_FRAME = struct.Struct("<IIdd")
_SEARCH_BYTES = 1 << 16
_decoder: msgspec.msgpack.Decoder[list[Event]] = msgspec.msgpack.Decoder(list[AnyEvent])


def journal_path(recording: Path) -> Path:
    return recording.with_name(recording.name + ".journal")


class _Frame:
    """A frame of the journal that is being written. It stays in memory until it has reached the file."""

    def __init__(self, file: BinaryIO, events: Sequence[Event]) -> None:
        body = zstandard.compress(msgspec.msgpack.encode(events), 1)
        self._file = file
        self._length, self._checksum = len(body), zlib.crc32(body)
        self.span = span_of(events)
        self.data = _FRAME.pack(self._length, self._checksum, *self.span) + body
        self.offset = 0
        self.damaged = False

    def load(self) -> list[Event]:
        if data := self.data:
            return _decode(data[_FRAME.size :])
        body = os.pread(self._file.fileno(), self._length, self.offset + _FRAME.size)
        if zlib.crc32(body) != self._checksum:
            self.damaged = True
            return [_gap(self.span[0], self._length)]
        return _decode(body)


class JournalWriter:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.size = 0
        self._frames: list[_Frame] = []
        self._backlog: deque[_Frame] = deque()
        self._backlog_bytes = 0
        self.blocks: list[Block] = []

    @property
    def damaged(self) -> bool:
        """Whether a frame was read back from the disk with other bytes than were written."""
        return any(frame.damaged for frame in self._frames)

    @property
    def unwritten(self) -> Sequence[Block]:
        return self.blocks[len(self.blocks) - len(self._backlog) :]

    def append(self, events: Sequence[Event], *, even_if_full: bool = False) -> bool:
        """Queue a frame. False if too many are already waiting for the disk."""
        frame = _Frame(self._file, events)
        if self._backlog_bytes + len(frame.data) > BACKLOG_BYTES and not even_if_full:
            return False
        self._backlog_bytes += len(frame.data)
        self._backlog.append(frame)
        self._frames.append(frame)
        self.blocks.append(Block(*frame.span, frame.load))
        return True

    def sync(self) -> None:
        """Write what is queued. After an OSError the file ends with a whole frame, and a later call tries again."""
        if not self.size:
            self._write(_HEADER)
        while self._backlog:
            frame, offset = self._backlog[0], self.size
            self._write(frame.data)
            self._backlog_bytes -= len(frame.data)
            frame.offset, frame.data = offset, b""
            self._backlog.popleft()
        os.fsync(self._file.fileno())

    def _write(self, data: bytes) -> None:
        written = 0
        try:
            while written < len(data):
                written += os.pwrite(self._file.fileno(), data[written:], self.size + written)
        except OSError:
            with suppress(OSError):
                os.ftruncate(self._file.fileno(), self.size)
            raise
        self.size += written


@dataclass(frozen=True)
class Journal:
    """Where it is `damaged`, a `gap` event stands for each stretch that could not be read."""

    blocks: list[Block]
    damaged: bool = False


def read_journal(file: BinaryIO, name: Path) -> Journal:
    """`file` must stay open for as long as the blocks are used."""
    header = file.readline(64)
    if (version := _ANY_HEADER.fullmatch(header)) and int(version[1]) > FORMAT_VERSION:
        raise InputError(f"{name} is a journal of a newer format than {FORMAT_VERSION}: upgrade workbench.")
    if header != _HEADER and _HEADER.startswith(header):
        return Journal([])
    size = os.fstat(file.fileno()).st_size
    blocks: list[Block] = []
    damaged = False
    position = len(_HEADER)
    for offset, body in _intact_frames(file, size):
        # The checksum does not cover the frame's own copy of these times.
        start, end = span_of(_decode(body))
        if offset > position:
            damaged = True
            blocks += blocks_of([_gap(blocks[-1].end if blocks else start, offset - position)])
        blocks.append(Block(start, end, partial(_load, file, offset + _FRAME.size, len(body))))
        position = offset + _FRAME.size + len(body)
    if header != _HEADER and not blocks:
        raise InputError(f"{name} is not a workbench journal: move it away from the recording's name.")
    if blocks and not _is_unfinished_write(os.pread(file.fileno(), size - position, position)):
        damaged = True
        blocks += blocks_of([_gap(blocks[-1].end, size - position)])
    return Journal(blocks, damaged)


def frames_between(file: BinaryIO, start: int, end: int) -> Iterator[Block]:
    """The frames between two lengths of a growing journal. Damage raises ValueError, now or on loading."""
    offset = max(start, len(_HEADER))
    while offset < end:
        length, _, first, last = _FRAME.unpack(os.pread(file.fileno(), _FRAME.size, offset))
        yield Block(first, last, partial(_load_checked, file, offset, end, (first, last)))
        offset += _FRAME.size + length
    if offset != end:
        raise ValueError("a frame's length is damaged")


def _load_checked(file: BinaryIO, offset: int, end: int, span: tuple[float, float]) -> list[Event]:
    body = _body_at(file, offset, end)
    if body is None or span_of(events := _decode(body)) != span:
        raise ValueError("a frame is damaged")
    return events


def _intact_frames(file: BinaryIO, size: int) -> Iterator[tuple[int, bytes]]:
    """Each frame's offset and body. After damage, the next frame is found by zstd's magic number."""
    offset = len(_HEADER)
    while offset + _FRAME.size < size:
        body = _body_at(file, offset, size)
        if body is None:
            offset = _find_magic(file, offset + _FRAME.size + 1, size) - _FRAME.size
        else:
            yield offset, body
            offset += _FRAME.size + len(body)


def _body_at(file: BinaryIO, offset: int, size: int) -> bytes | None:
    head = os.pread(file.fileno(), _FRAME.size, offset)
    if len(head) < _FRAME.size:  # On a full disk, the writer takes back half a frame.
        return None
    length, checksum, _, _ = _FRAME.unpack(head)
    if not 0 < length <= size - offset - _FRAME.size:
        return None
    body = os.pread(file.fileno(), length, offset + _FRAME.size)
    return body if zlib.crc32(body) == checksum else None


def _find_magic(file: BinaryIO, start: int, size: int) -> int:
    """The offset of the next zstd frame, or `size`."""
    magic: bytes = zstandard.FRAME_HEADER
    for offset in range(start, size, _SEARCH_BYTES):
        found = os.pread(file.fileno(), _SEARCH_BYTES + len(magic), offset).find(magic)
        if found >= 0:
            return offset + found
    return size


def _is_unfinished_write(tail: bytes) -> bool:
    """A crash leaves the start of a frame, and a power cut may leave zeros."""
    if len(tail) <= _FRAME.size or not any(tail):
        return True
    length, checksum, _, _ = _FRAME.unpack_from(tail)
    body = tail[_FRAME.size :]
    only_its_length_is_wrong = zlib.crc32(body) == checksum
    return length > len(body) and not only_its_length_is_wrong


def _gap(time: float, size: int) -> Gap:
    return Gap(time=time, message=f"The journal was damaged, and the events in {size:,} of its bytes are lost.")


def _load(file: BinaryIO, offset: int, size: int) -> list[Event]:
    return _decode(os.pread(file.fileno(), size, offset))


def _decode(body: bytes) -> list[Event]:
    try:
        return _decoder.decode(zstandard.decompress(body))
    except (zstandard.ZstdError, msgspec.DecodeError) as error:
        raise InputError(
            f"The journal holds events that this version cannot read ({error}): upgrade workbench."
        ) from None
