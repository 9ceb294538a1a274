"""Finds the intact frames of an append-only file, so that a cut or a damaged byte costs only the frame it falls in.

A frame is a header, which starts with the length and the CRC-32 of the body, and then the body.
"""

import re
import struct
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

ReadAt: TypeAlias = Callable[[int, int], bytes]  # given a count of bytes and an offset, as os.pread is

_LENGTH_AND_CHECKSUM = struct.Struct("<II")
_SEARCH_BYTES = 1 << 16
_OVERLAP_BYTES = 32  # more than any `body_start` matches


@dataclass(frozen=True)
class Frame:
    offset: int  # of its body
    body: bytes | None  # None for a stretch that was damaged
    size: int


@dataclass(frozen=True)
class FrameFormat:
    header_bytes: int
    body_start: re.Pattern[bytes]  # by which the next frame is found after damage

    def frames(self, read: ReadAt, start: int, end: int) -> Iterator[Frame]:
        """The intact frames and the damaged stretches. A last frame that a crash left unfinished is neither."""
        position = offset = start
        while offset + self.header_bytes < end:
            body = self._body_at(read, offset, end)
            if body is None:
                offset = self._next_body(read, offset + self.header_bytes + 1, end) - self.header_bytes
                continue
            if offset > position:
                yield Frame(position, None, offset - position)
            yield Frame(offset + self.header_bytes, body, len(body))
            position = offset = offset + self.header_bytes + len(body)
        if position < end and not self._is_unfinished_write(read(end - position, position)):
            yield Frame(position, None, end - position)

    def _body_at(self, read: ReadAt, offset: int, end: int) -> bytes | None:
        header = read(self.header_bytes, offset)
        if len(header) < self.header_bytes:  # On a full disk, the writer takes back half a frame.
            return None
        length, checksum = _LENGTH_AND_CHECKSUM.unpack_from(header)
        if not 0 < length <= end - offset - self.header_bytes:
            return None
        body = read(length, offset + self.header_bytes)
        return body if zlib.crc32(body) == checksum else None

    def _next_body(self, read: ReadAt, start: int, end: int) -> int:
        for offset in range(start, end, _SEARCH_BYTES):
            if found := self.body_start.search(read(_SEARCH_BYTES + _OVERLAP_BYTES, offset)):
                return offset + found.start()
        return end

    def _is_unfinished_write(self, tail: bytes) -> bool:
        """A crash leaves the start of a frame, and a power cut may leave zeros."""
        if len(tail) <= self.header_bytes or not any(tail):
            return True
        length, checksum = _LENGTH_AND_CHECKSUM.unpack_from(tail)
        body = tail[self.header_bytes :]
        only_its_length_is_wrong = zlib.crc32(body) == checksum
        return length > len(body) and not only_its_length_is_wrong
