"""The append-only file of a live run. Cut at any byte, it still gives every whole frame before the cut.

A journal is a header line, then frames: length and CRC-32 of the body, first and last time, and a body of
msgpack events as one zstd frame.
"""

import fcntl
import os
import struct
import zlib
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

import msgspec
import zstandard

from workbench.protocol.errors import InputError
from workbench.protocol.events import AnyEvent, Event
from workbench.recording.blocks import FORMAT_VERSION, Block, span_of

_MAGIC = b"workbench-journal "
_HEADER = _MAGIC + b"%d\n" % FORMAT_VERSION
_FRAME = struct.Struct("<IIdd")
_decoder: msgspec.msgpack.Decoder[list[Event]] = msgspec.msgpack.Decoder(list[AnyEvent])


def journal_path(recording: Path) -> Path:
    return recording.with_name(recording.name + ".journal")


def try_lock(file: BinaryIO) -> bool:
    """The writer holds this lock while it lives, which tells a run in progress from a crashed one."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        pass  # Some cluster file systems have no locks.
    return True


class _Frame:
    """In memory until it has reached the file."""

    def __init__(self, file: BinaryIO, data: bytes) -> None:
        self._file = file
        self._size = len(data) - _FRAME.size
        self.data = data
        self.offset: int | None = None

    def load(self) -> list[Event]:
        if data := self.data:
            return _decode(data[_FRAME.size :])
        return [] if self.offset is None else _load(self._file, self.offset + _FRAME.size, self._size)


class JournalWriter:
    def __init__(self, file: BinaryIO, *, backlog_bytes: int = 64 << 20) -> None:
        self._file = file
        self._size = 0
        self._backlog: deque[_Frame] = deque()
        self._room = backlog_bytes
        self.blocks: list[Block] = []

    def append(self, events: Sequence[Event]) -> bool:
        """Queue a frame. False if too many are already waiting for the disk."""
        body = zstandard.compress(msgspec.msgpack.encode(events), 1)
        start, end = span_of(events)
        frame = _Frame(self._file, _FRAME.pack(len(body), zlib.crc32(body), start, end) + body)
        if len(frame.data) > self._room:
            return False
        self._room -= len(frame.data)
        self._backlog.append(frame)
        self.blocks.append(Block(start, end, frame.load))
        return True

    def sync(self) -> None:
        """Write what is queued. After an OSError the file ends with a whole frame, and a later call tries again."""
        if not self._size:
            self._write(_HEADER)
        while self._backlog:
            frame, offset = self._backlog[0], self._size
            self._write(frame.data)
            self._room += len(frame.data)
            frame.offset, frame.data = offset, b""
            self._backlog.popleft()
        os.fsync(self._file.fileno())

    def _write(self, data: bytes) -> None:
        written = 0
        try:
            while written < len(data):
                written += os.pwrite(self._file.fileno(), data[written:], self._size + written)
        except OSError:
            with suppress(OSError):
                os.ftruncate(self._file.fileno(), self._size)
            raise
        self._size += written


def read_journal(file: BinaryIO, name: Path) -> list[Block]:
    """The blocks read from `file`, which must stay open for them."""
    header = file.readline(64)
    if header != _HEADER and not _HEADER.startswith(header):
        if header.startswith(_MAGIC):
            raise InputError(f"{name} is a journal of a newer format than {FORMAT_VERSION}: upgrade workbench.")
        raise InputError(f"{name} is not a workbench journal: move it away from the recording's name.")
    size = os.fstat(file.fileno()).st_size
    blocks = []
    while len(head := file.read(_FRAME.size)) == _FRAME.size:
        length, checksum, start, end = _FRAME.unpack(head)
        offset = file.tell()
        if not 0 < length <= size - offset or zlib.crc32(file.read(length)) != checksum:
            break
        blocks.append(Block(start, end, partial(_load, file, offset, length)))
    return blocks


def _load(file: BinaryIO, offset: int, size: int) -> list[Event]:
    return _decode(os.pread(file.fileno(), size, offset))


def _decode(body: bytes) -> list[Event]:
    try:
        return _decoder.decode(zstandard.decompress(body))
    except (zstandard.ZstdError, msgspec.DecodeError) as error:
        raise InputError(
            f"The journal holds events that this version cannot read ({error}): upgrade workbench."
        ) from None
