"""A long recording's index: its checkpoints, kept in the user's cache so that a replay seeks quickly.

They stay out of the recording, which is kept forever, while they are only good for the code that made them.
"""

import hashlib
import os
import struct
import tempfile
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

import msgspec
import platformdirs

import workbench
from workbench.recording.blocks import Span
from workbench.recording.journal import journal_path
from workbench.session.replay.checkpoints import Checkpoint, Checkpoints

_TRAILER = struct.Struct("<II")  # the length and CRC-32 of the table of contents before it
_CACHE_BYTES = 2 << 30
_TAIL_BYTES = 1 << 20


class Index(NamedTuple):
    checkpoints: Checkpoints
    spans: list[Span]


def save_index(recording: Path, index: Index) -> None:
    """Its checkpoints' file, from `scratch_file`, gets a table of contents and a name."""
    checkpoints = index.checkpoints
    if checkpoints.file is None:
        return
    descriptor = checkpoints.file.fileno()
    table = msgspec.msgpack.encode((checkpoints.known, index.spans))
    with suppress(OSError):
        os.pwrite(descriptor, table + _TRAILER.pack(len(table), zlib.crc32(table)), checkpoints.size)
        remove_index(recording)
        folder = os.open(_folder(), os.O_RDONLY)
        try:
            # Given a folder's descriptor, Python calls linkat, which can name a file that has no name.
            os.link(f"/proc/self/fd/{descriptor}", _path(recording).name, dst_dir_fd=folder)
        finally:
            os.close(folder)
        _prune()


def load_index(recording: Path) -> Index | None:
    """None if there is no usable index, or if the recording still has a journal."""
    with suppress(OSError, struct.error):
        if journal_path(recording).exists() or not recording.is_file():
            return None
        path = _path(recording)
        file = path.open("rb")
        file.seek(-_TRAILER.size, os.SEEK_END)
        length, checksum = _TRAILER.unpack(file.read(_TRAILER.size))
        file.seek(-_TRAILER.size - length, os.SEEK_END)
        if (table := file.read(length)) and zlib.crc32(table) == checksum:
            known, spans = msgspec.msgpack.decode(table, type=tuple[list[Checkpoint], list[Span]])
            os.utime(path)
            return Index(Checkpoints(file, known), spans)
    return None


def remove_index(recording: Path) -> None:
    with suppress(OSError):
        _path(recording).unlink()


def _folder() -> Path:
    return platformdirs.user_cache_path("workbench") / "indexes"


def scratch_file() -> BinaryIO | None:
    """An unnamed file for checkpoints, so that a crash leaves nothing behind."""
    with suppress(OSError):
        _folder().mkdir(parents=True, exist_ok=True)
        return os.fdopen(os.open(_folder(), os.O_TMPFILE | os.O_RDWR, 0o600), "r+b")
    with suppress(OSError):
        return cast(BinaryIO, tempfile.TemporaryFile())
    return None


def _path(recording: Path) -> Path:
    """A Parquet file's end describes all its row groups, and so stands for its content."""
    with recording.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - _TAIL_BYTES))
        return _folder() / hashlib.sha256(_code() + b"%d" % size + file.read()).hexdigest()[:32]


@cache
def _code() -> bytes:
    """The whole package's source, since a change almost anywhere in it can change a checkpoint."""
    package = Path(workbench.__file__).parent
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(package.rglob("*.py")))).digest()


def _prune() -> None:
    total = 0
    for path in sorted(_folder().iterdir(), key=lambda each: each.stat().st_mtime, reverse=True):
        if total > _CACHE_BYTES:
            path.unlink()
        else:
            total += path.stat().st_size
