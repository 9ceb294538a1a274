"""The append-only file of a live run. A cut or a damaged byte costs only the frame that it falls in.

A journal is a header line, then frames: length and CRC-32 of the body, first and last time, and a body of
msgpack events as one zstd frame.
"""

import os
import re
import struct
import zlib
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO

import msgspec
import zstandard

from workbench.protocol.errors import InputError
from workbench.protocol.events import AnyEvent, Event, Gap
from workbench.protocol.frames import FrameFormat
from workbench.recording.blocks import FORMAT_VERSION, Block, blocks_of, span_of

BACKLOG_BYTES = 64 << 20
_HEADER = b"workbench-journal %d\n" % FORMAT_VERSION
# Stands in the header's place while events are waiting for the disk. It is as long, so writing it takes no room.
_CUT_OFF_HEADER = b"workbench-cut-off %d\n" % FORMAT_VERSION
_ANY_HEADER = re.compile(rb"workbench-journal ([0-9]{1,9})\n")
_FRAME = struct.Struct("<IIdd")
_FORMAT = FrameFormat(_FRAME.size, re.compile(re.escape(zstandard.FRAME_HEADER)))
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
        self._is_cut_off = False
        self._frames: list[_Frame] = []
        self._backlog: deque[_Frame] = deque()
        self._backlog_bytes = 0
        self.blocks: list[Block] = []

    @property
    def damaged(self) -> bool:
        """Whether a frame was read back from the disk with other bytes than were written."""
        return any(frame.damaged for frame in self._frames)

    @property
    def hides_a_loss(self) -> bool:
        """Whether events are missing from the file, and it could not be marked: some file systems never overwrite."""
        return bool(self._backlog) and not self._is_cut_off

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
        if self._is_cut_off:
            os.pwrite(self._file.fileno(), _HEADER, 0)
            self._is_cut_off = False
        os.fsync(self._file.fileno())

    def _write(self, data: bytes) -> None:
        written = 0
        try:
            while written < len(data):
                written += os.pwrite(self._file.fileno(), data[written:], self.size + written)
        except OSError:
            with suppress(OSError):
                os.ftruncate(self._file.fileno(), self.size)
                if self.size and not self._is_cut_off:
                    os.pwrite(self._file.fileno(), _CUT_OFF_HEADER, 0)
                    self._is_cut_off = True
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
    read = partial(os.pread, file.fileno())
    blocks: list[Block] = []
    lost_bytes, damaged = 0, False
    for frame in _FORMAT.frames(read, len(_HEADER), os.fstat(file.fileno()).st_size):
        if frame.body is None:
            lost_bytes, damaged = frame.size, True
            continue
        # The checksum does not cover the frame's own copy of these times.
        start, end = span_of(_decode(frame.body))
        if lost_bytes:
            blocks += blocks_of([_gap(blocks[-1].end if blocks else start, lost_bytes)])
        blocks.append(Block(start, end, partial(_load, file, frame.offset, frame.size)))
        lost_bytes = 0
    if not blocks and header not in (_HEADER, _CUT_OFF_HEADER):
        raise InputError(f"{name} is not a workbench journal: move it away from the recording's name.")
    if blocks and lost_bytes:
        blocks += blocks_of([_gap(blocks[-1].end, lost_bytes)])
    if blocks and header == _CUT_OFF_HEADER:
        message = "The journal could not be written from here on, so this file has only the start of the recording."
        blocks += blocks_of([Gap(time=max(block.end for block in blocks), message=message, code="damaged")])
    return Journal(blocks, damaged)


def _gap(time: float, size: int) -> Gap:
    message = f"The journal was damaged, and the events in {size:,} of its bytes are lost."
    return Gap(time=time, message=message, code="damaged")


def _load(file: BinaryIO, offset: int, size: int) -> list[Event]:
    return _decode(os.pread(file.fileno(), size, offset))


def _decode(body: bytes) -> list[Event]:
    try:
        return _decoder.decode(zstandard.decompress(body))
    except (zstandard.ZstdError, msgspec.DecodeError) as error:
        raise InputError(
            f"The journal holds events that this version cannot read ({error}): upgrade workbench."
        ) from None
