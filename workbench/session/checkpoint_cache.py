"""A long recording's checkpoints, kept in the user's cache so that it opens and seeks quickly.

They stay out of the recording, which is kept forever, while they are only good for the code that made them.
"""

import hashlib
import inspect
import os
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

import msgspec
import platformdirs

from workbench.protocol.events import Event
from workbench.recording import parquet
from workbench.recording.blocks import Span, span_of
from workbench.recording.journal import journal_path
from workbench.session.checkpoints import CLOSE, Checkpoint, Checkpoints, Spacing
from workbench.state.fold import State

_LEAST_EVENTS = 50_000  # a shorter recording is read whole in a second
_CACHE_BYTES = 2 << 30
_TAIL_BYTES = 1 << 20


class Index(NamedTuple):
    checkpoints: Checkpoints
    spans: list[Span]


class Indexer:
    """Folds a recording's blocks in order, and leaves checkpoints."""

    def __init__(self, *, spacing: Spacing = CLOSE) -> None:
        self.state = State()
        self.spans: list[Span] = []
        self.checkpoints = Checkpoints(_scratch_file(), spacing=spacing)

    def add(self, events: Sequence[Event]) -> None:
        self.state.apply(events)
        self.spans.append(span_of(events))
        self.checkpoints.offer(self.state, len(self.spans))

    def save(self, recording: Path) -> None:
        file, checkpoints = self.checkpoints.file, self.checkpoints
        if file is None or self.state.events < _LEAST_EVENTS:
            return
        checkpoints.offer(self.state, len(self.spans), always=True)
        table = msgspec.msgpack.encode((checkpoints.known, self.spans))
        with suppress(OSError):
            os.pwrite(file.fileno(), table + len(table).to_bytes(8), checkpoints.size)
            folder = os.open(_folder(), os.O_RDONLY)
            try:
                # Given a folder's descriptor, Python calls linkat, which can name a file that has no name.
                os.link(f"/proc/self/fd/{file.fileno()}", _path(recording).name, dst_dir_fd=folder)
            finally:
                os.close(folder)
            _prune()


def load_index(recording: Path) -> Index | None:
    """None too while a journal outranks the file."""
    with suppress(OSError, ValueError, msgspec.DecodeError, MemoryError):
        if journal_path(recording).exists() or not recording.is_file():
            return None
        path = _path(recording)
        file = path.open("rb")
        file.seek(-8, os.SEEK_END)
        length = int.from_bytes(file.read(8)) % (1 << 32)
        file.seek(-8 - length, os.SEEK_END)
        known, spans = msgspec.msgpack.decode(file.read(length), type=tuple[list[Checkpoint], list[Span]])
        os.utime(path)
        return Index(Checkpoints(file, known), spans)
    return None


def _folder() -> Path:
    return platformdirs.user_cache_path("workbench") / "indexes"


def _scratch_file() -> BinaryIO | None:
    """It has no name until it is whole, so a crash leaves nothing behind."""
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
    """The source of all that shapes an index. It is found through imports, so moving a file cannot leave it out."""
    state_files = sorted(Path(inspect.getfile(State)).parent.rglob("*.py"))
    others = [Path(inspect.getfile(each)) for each in (Event, parquet, Checkpoints)]
    return b"".join(path.read_bytes() for path in (*state_files, *others))


def _prune() -> None:
    total = 0
    for path in sorted(_folder().iterdir(), key=lambda each: each.stat().st_mtime, reverse=True):
        if total > _CACHE_BYTES:
            path.unlink()
        else:
            total += path.stat().st_size
