"""Copies of the state at points along a recording, kept in a file so that memory stays flat."""

import hashlib
import math
import os
import zlib
from collections import defaultdict
from contextlib import suppress
from typing import BinaryIO

import msgspec

from workbench.state.fold import State
from workbench.state.jobs import JobState

_Jobs = dict[str, dict[str, JobState]]
_Piece = tuple[int, int]  # offset and length
# Packing costs in proportion to the fleet, so a large one must bring more events to be worth it.
_BYTES_PER_EVENT = 32


class Checkpoint(msgspec.Struct, frozen=True, array_like=True):
    """The state after the first `blocks` blocks, none of whose events is later than `time`."""

    blocks: int = 0
    time: float = -math.inf
    pieces: tuple[_Piece, ...] = ()  # everything but the jobs, then the jobs of each benchmark


class Checkpoints:
    """One thread adds them, and any may restore one. They are only a cache: losing some costs time, nothing else."""

    def __init__(self, file: BinaryIO | None, known: list[Checkpoint] | None = None, *, spacing: int = 5000) -> None:
        self.file = file
        self.known = known or [Checkpoint()]
        self.size = 0
        self._spacing = spacing
        self._due = spacing
        self._stored: dict[bytes, _Piece] = {}

    def offer(self, state: State, blocks: int, *, always: bool = False) -> None:
        if self.file is None or not (always or state.events >= self._due):
            return
        # A finished benchmark never changes again, so its piece is written once.
        by_bench: dict[str, _Jobs] = defaultdict(dict)
        for job, parts in state.jobs.items():
            by_bench[next(iter(parts.values())).bench][job] = parts
        before, stored = self.size, {}
        with suppress(OSError):
            for part in (msgspec.structs.replace(state, jobs={}), *by_bench.values()):
                data = msgspec.msgpack.encode(part)
                digest = hashlib.sha1(data, usedforsecurity=False).digest()
                stored[digest] = self._stored.get(digest) or self._write(self.file, zlib.compress(data, 1))
            self._stored = stored
            self.known.append(Checkpoint(blocks, state.time, tuple(stored.values())))
        self._due = state.events + max(self._spacing, (self.size - before) // _BYTES_PER_EVENT)

    def before(self, time: float) -> Checkpoint:
        return next(each for each in reversed(self.known) if each.time <= time)

    def restore(self, checkpoint: Checkpoint) -> tuple[State, int]:
        """The state, and how many blocks it holds."""
        if self.file is not None and checkpoint.pieces:
            with suppress(OSError, zlib.error, msgspec.DecodeError):
                rest, *jobs = (zlib.decompress(os.pread(self.file.fileno(), n, at)) for at, n in checkpoint.pieces)
                state = msgspec.msgpack.decode(rest, type=State)
                for piece in jobs:
                    state.jobs |= msgspec.msgpack.decode(piece, type=_Jobs)
                return state, checkpoint.blocks
        return State(), 0

    def _write(self, file: BinaryIO, data: bytes) -> _Piece:
        if os.pwrite(file.fileno(), data, self.size) < len(data):
            raise OSError("the disk is full")
        self.size += len(data)
        return self.size - len(data), len(data)
