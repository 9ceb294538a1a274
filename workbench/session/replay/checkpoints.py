"""Copies of the state at points along a recording, kept in a file so that memory stays flat.

Most of a state is the same as at the checkpoint before, so it is stored in pieces that checkpoints share. A benchmark's
jobs are written again only if they have changed, and of the charts' histories only what is new.
"""

import math
import os
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice, repeat, zip_longest
from operator import attrgetter
from typing import BinaryIO, NamedTuple, TypeAlias

import msgspec
import zstandard

from workbench.state.fold import State
from workbench.state.history import History, layout_of
from workbench.state.jobs import BenchmarkJobs
from workbench.state.nodes import NodeState

_Piece = tuple[int, int]  # offset and length
_ITEMS_AT_ONCE = 64
_decode_state = msgspec.msgpack.Decoder(State).decode
_decode_jobs = msgspec.msgpack.Decoder(BenchmarkJobs).decode
_decode_nodes = msgspec.msgpack.Decoder(list[tuple[str, NodeState]]).decode
_decode_rows = msgspec.msgpack.Decoder(list[bytes]).decode


class Spacing(NamedTuple):
    """How many events lie between checkpoints. A large fleet's are costlier, and so further apart."""

    least_events: int
    bytes_per_event: int


REPLAY_SPACING = Spacing(4000, 64)  # after each block, up to about a hundred nodes
LIVE_SPACING = Spacing(4000, 6)  # for a live view, which is seldom rewound and must stay light


class Checkpoint(msgspec.Struct, frozen=True, array_like=True):
    """The state after the first `blocks` blocks, none of whose events is later than `time`."""

    blocks: int = 0
    time: float = -math.inf
    core: _Piece | None = None
    histories: tuple[tuple[_Piece, ...], ...] = ()  # all of them whole, then what each later checkpoint added
    bench_jobs: dict[str, _Piece] = {}
    nodes: tuple[_Piece, ...] = ()


# Each benchmark's jobs by the piece that they were read from, with their event count then. Unchanged ones are reused.
DecodedJobs: TypeAlias = dict[_Piece, tuple[BenchmarkJobs, int]]


class Checkpoints:
    """One thread adds them, and any may restore one. They are only a cache: losing some costs time, nothing else."""

    def __init__(
        self, file: BinaryIO | None, known: list[Checkpoint] | None = None, *, spacing: Spacing = REPLAY_SPACING
    ) -> None:
        self.file = file
        self.known = known or [Checkpoint()]
        self.size = 0
        self.damaged = False  # one could not be restored
        self._spacing = spacing
        self._due = spacing.least_events
        # What the last checkpoint held.
        self._bench_events: dict[str, int] = {}
        self._written: list[int] = []
        self._added_bytes = 0

    def offer(self, state: State, blocks: int, *, always: bool = False) -> None:
        """Saves a checkpoint if one is due. Each call must pass the same state object, with more events applied."""
        if self.file is None or not (always or state.events >= self._due):
            return
        before, last = self.size, self.known[-1]
        cost = 0
        with suppress(OSError):
            bare = {place: History(history.written) for place, history in state.histories.items()}
            core = self._write(msgspec.structs.replace(state, bench_jobs={}, nodes={}, histories=bare))
            nodes = self._write_in_pieces(iter(state.nodes.items()))
            pieces = {
                bench: last.bench_jobs[bench]
                if bench_jobs.events == self._bench_events.get(bench)
                else self._write(bench_jobs)
                for bench, bench_jobs in state.bench_jobs.items()
            }
            cost = self.size - before
            self.known.append(Checkpoint(blocks, state.time, core, self._write_histories(state, last), pieces, nodes))
            self._bench_events = {bench: bench_jobs.events for bench, bench_jobs in state.bench_jobs.items()}
        self._due = state.events + max(self._spacing.least_events, cost // self._spacing.bytes_per_event)

    def before(self, time: float) -> Checkpoint:
        return self.known[bisect_right(self.known, time, key=attrgetter("time")) - 1]

    def restore(self, checkpoint: Checkpoint, kept: DecodedJobs | None = None) -> tuple[State, int]:
        """The state, and how many blocks it holds. Jobs in `kept` are used again, and new ones are put there."""
        kept = {} if kept is None else kept
        if checkpoint.core:
            with suppress(OSError, zstandard.ZstdError, msgspec.DecodeError):
                state = _decode_state(self._read(checkpoint.core))
                state.nodes = dict(chain(*map(_decode_nodes, map(self._read, checkpoint.nodes))))
                stretches = zip_longest(*map(self._read_rows, checkpoint.histories), fillvalue=b"")
                for (place, history), rows in zip(state.histories.items(), stretches, strict=True):
                    layout_of(place).extend(history, b"".join(rows), 0)
                for bench, piece in checkpoint.bench_jobs.items():
                    bench_jobs, events = kept.get(piece, (None, 0))
                    if bench_jobs is None or bench_jobs.events != events:
                        bench_jobs = _decode_jobs(self._read(piece))
                    state.bench_jobs[bench], kept[piece] = bench_jobs, (bench_jobs, bench_jobs.events)
                for piece in kept.keys() - {*checkpoint.bench_jobs.values(), *self.known[-1].bench_jobs.values()}:
                    del kept[piece]
                return state, checkpoint.blocks
            self.damaged = True
        return State(), 0

    def _write_histories(self, state: State, last: Checkpoint) -> tuple[tuple[_Piece, ...], ...]:
        """They are written whole again once the additions outweigh them, so a restore reads at most twice as much."""
        histories = state.histories.values()
        written = list(islice(chain(self._written, repeat(0)), len(histories)))
        added_bytes = self._added_bytes + sum(history.written for history in histories) - sum(written)
        if added_bytes < sum(min(history.written, len(history.ring)) for history in histories):
            pieces = (*last.histories, self._write_in_pieces(map(History.since, histories, written)))
        else:
            pieces, added_bytes = (self._write_in_pieces(map(History.since, histories)),), 0
        self._written, self._added_bytes = [history.written for history in histories], added_bytes
        return pieces

    def _write_in_pieces(self, items: Iterator[object]) -> tuple[_Piece, ...]:
        """Encoding a large fleet in one piece would take as much memory again, and hold up the screen meanwhile."""
        return tuple(map(self._write, iter(lambda: list(islice(items, _ITEMS_AT_ONCE)), [])))

    def _write(self, part: object) -> _Piece:
        assert self.file
        data = zstandard.ZstdCompressor(1, write_checksum=True).compress(msgspec.msgpack.encode(part))
        if os.pwrite(self.file.fileno(), data, self.size) < len(data):
            raise OSError("the disk is full")
        self.size += len(data)
        return self.size - len(data), len(data)

    def _read_rows(self, pieces: tuple[_Piece, ...]) -> Iterator[bytes]:
        return (rows for piece in pieces for rows in _decode_rows(self._read(piece)))

    def _read(self, piece: _Piece) -> bytes:
        assert self.file
        return zstandard.decompress(os.pread(self.file.fileno(), piece[1], piece[0]))
