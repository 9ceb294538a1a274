"""One node's history: a folder of segments, within a limit on its size. The oldest go first."""

import errno
import fcntl
import os
import re
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import msgspec

from workbench.protocol.errors import InputError
from workbench.protocol.events import Alert, Device, Event, Node
from workbench.protocol.steady_clock import wall_clock_correction_s
from workbench_agent.history import segments
from workbench_agent.history.corrections import SLACK_S, ClockCorrections
from workbench_agent.history.segments import Segment
from workbench_agent.spool import BATCH_BYTES, read_stamp

_SEGMENT_BYTES = 2 << 20  # before sealing: about five minutes of eight GPUs
_BLOCK_BYTES = 4096
_OPEN, _DRAFT, _CORRECTIONS = "open.frames", "sealed.draft", "clock.json"
_SEALED = re.compile(r"([0-9]{1,18})-([0-9]{1,18})-([0-9]{1,18})\.(?:json|msgpack)\.zst")  # formats 1 and 2
_decode_inventory: msgspec.msgpack.Decoder[Node | Device | Alert] = msgspec.msgpack.Decoder(Node | Device | Alert)


class _File(NamedTuple):
    """A segment. A sealed one's name holds the numbers of its first and last events, and the last one's time."""

    first: int
    last: int
    last_time: float
    size: int
    path: Path


class SealedFile(NamedTuple):
    data: bytes
    last: int  # the number of its last event
    shift_s: float  # to be added to its times


class HistoryStore:
    """One thread appends, and another may read: it sees `_files` whole, since that is replaced and never changed."""

    def __init__(self, root: Path, node: str, limit_bytes: int) -> None:
        self.folder = root / quote(node, safe="").replace(".", "%2E")
        self._limit_bytes = limit_bytes
        self.segment_bytes = min(_SEGMENT_BYTES, limit_bytes // 4)
        self._files: tuple[_File, ...] = ()
        self._open: _File | None = None
        self._is_ours = False  # whether this start of the agent began the open segment
        self._lock_fd: int | None = None
        try:
            self._load()
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):  # `append` reports those, and tries again
                raise InputError(
                    f"Cannot keep history in {self.folder} ({error.strerror}): give --history a folder to write in."
                ) from None
        self.last = self._files[-1].last if self._files else 0
        self._first_own_seq = self.last + 1
        self._corrections = ClockCorrections(self.folder / _CORRECTIONS, self.last)

    def append(self, events: Sequence[msgspec.Raw], inventory: Sequence[Event]) -> None:
        """On an OSError nothing was added, and the same events can be offered again."""
        if self._lock_fd is None or (self._open and not self._open.path.exists()) or not self.folder.exists():
            self.close()  # someone has cleared the folder, or there was no room to make it
            self._files, self._open = tuple(file for file in self._files if file.path.exists()), None
            self._take_folder()
        self._corrections.note(self._first_own_seq, wall_clock_correction_s())
        data = segments.frame(events)
        if self._open and (not self._is_ours or self._open.size + len(data) > self.segment_bytes):
            self._seal(self._open)
        path, first, last = self.folder / _OPEN, read_stamp(events[0]), read_stamp(events[-1])
        before = self._open or _File(first.seq, first.seq, first.time, 0, path)
        if before.size == 0:
            data = segments.frame(inventory) + data
        self._make_room(len(data))
        with path.open("ab") as file:
            file.truncate(before.size)  # a failed write may have left part of a frame
            file.write(data)
        self._open, self._is_ours = _File(before.first, last.seq, last.time, before.size + len(data), path), True
        self._files = (*(each for each in self._files if each is not before), self._open)
        self.last = last.seq

    def close(self) -> None:
        """Lets another agent have the folder."""
        if self._lock_fd is not None:
            os.close(self._lock_fd)
            self._lock_fd = None

    def seq_before(self, moment: float) -> int | None:
        """The number before the first segment that reaches `moment`."""
        return next((file.first - 1 for file in self._files if file.last_time + self._shift_s(file) >= moment), None)

    def holds(self, seq: int) -> bool:
        return (file := self._holding(seq)) is not None and file.first <= seq

    def inventory_at(self, seq: int) -> tuple[Node | Device | Alert, ...]:
        file = self._holding(seq)
        return tuple(map(_decode_inventory.decode, _read(file).inventory)) if file else ()

    def read(self, after: int) -> tuple[list[msgspec.Raw], int]:
        """One batch, and the last number that it accounts for."""
        if (file := self._holding(after + 1)) is None:
            return [], self.last
        events = _read(file).events
        if file not in self._files and self._holding(after + 1):  # it was sealed or grew meanwhile
            return self.read(after)
        batch, size = [], 0
        for event in events[bisect_right(events, after, key=lambda each: read_stamp(each).seq) :]:
            batch.append(event)
            size += len(event)
            if size >= BATCH_BYTES:
                break
        if shift_s := self._shift_s(file):
            batch = [segments.shifted(event, shift_s) for event in batch]
        return batch, read_stamp(batch[-1]).seq if batch else file.last

    def read_sealed(self, after: int, *, has_earlier: bool) -> SealedFile | None:
        """The sealed segment that comes next, if one does. With `has_earlier`, the spool has what lies before it."""
        file = self._holding(after + 1)
        if file is None or file.path.name == _OPEN or file.first <= after or (has_earlier and file.first > after + 1):
            return None
        try:
            return SealedFile(file.path.read_bytes(), file.last, self._shift_s(file))
        except OSError:
            return None

    def _shift_s(self, file: _File) -> float:
        """What puts the times of an earlier start on the clock of this one."""
        if file.first >= self._first_own_seq:
            return 0.0
        seconds = self._corrections.at(file.first) - wall_clock_correction_s()
        return seconds if abs(seconds) > SLACK_S else 0.0

    def _holding(self, seq: int) -> _File | None:
        files = self._files
        index = bisect_right(files, seq - 1, key=lambda file: file.last)
        return files[index] if index < len(files) else None

    def _take_folder(self) -> None:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._lock_fd = os.open(self.folder, os.O_RDONLY)
        try:
            fcntl.flock(self._lock_fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.close()
            raise InputError(f"Another agent keeps its history in {self.folder}: give it another --node.") from None
        except OSError:
            pass  # this file system has no locks

    def _load(self) -> None:
        self._take_folder()
        if not os.access(self.folder, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        (self.folder / _DRAFT).unlink(missing_ok=True)
        files = [
            _File(int(found[1]), int(found[2]), int(found[3]), path.stat().st_size, path)
            for path in self.folder.iterdir()
            if (found := _SEALED.fullmatch(path.name))
        ]
        files.sort()
        path = self.folder / _OPEN
        events = segments.read_open(path.read_bytes()).events if path.exists() else []
        # After a crash between sealing a segment and deleting it, both forms exist.
        if events and (not files or read_stamp(events[0]).seq > files[-1].last):
            first, last = read_stamp(events[0]), read_stamp(events[-1])
            self._open = _File(first.seq, last.seq, last.time, path.stat().st_size, path)
            files.append(self._open)
        self._files = tuple(files)
        self._make_room(0)

    def _seal(self, file: _File) -> None:
        data = segments.seal(segments.read_open(file.path.read_bytes()))
        self._make_room(len(data))
        last_time = int(file.last_time) + 1
        draft, path = self.folder / _DRAFT, self.folder / f"{file.first:012}-{file.last:012}-{last_time}.msgpack.zst"
        try:
            with draft.open("wb") as output:
                output.write(data)
                output.flush()
                os.fsync(output.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        self._files, self._open = (*self._files[:-1], _File(file.first, file.last, last_time, len(data), path)), None
        file.path.unlink()

    def _make_room(self, needed_bytes: int) -> None:
        used = sum(_on_disk(file.size) for file in self._files)
        while self._files and self._files[0] is not self._open and used + _on_disk(needed_bytes) > self._limit_bytes:
            oldest, self._files = self._files[0], self._files[1:]
            oldest.path.unlink(missing_ok=True)
            used -= _on_disk(oldest.size)


def _on_disk(size: int) -> int:
    return size + -size % _BLOCK_BYTES


@lru_cache(maxsize=2)
def _read(file: _File) -> Segment:
    with suppress(OSError):
        data = file.path.read_bytes()
        return segments.read_open(data) if file.path.name == _OPEN else segments.read_sealed(data)
    return Segment([], [])
