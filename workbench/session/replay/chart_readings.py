"""Every charted reading of one node, read back from the recording, for charts of any stretch of time.

The state keeps only the latest samples, so that a large fleet stays cheap to watch.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from workbench.protocol.events import Gpu, Host
from workbench.recording.blocks import Block
from workbench.state.history import GPU_HISTORY, HOST_HISTORY, Series, layout_of

_CELLS = 240  # about as many as a wide chart has dots across
_ROW_BLOCKS_AT_ONCE, _EVENT_BLOCKS_AT_ONCE = 256, 16

# Of a GPU, or with None of the host. The first row has the times, and each further one a field of its layout.
_Piece = tuple[int | None, np.ndarray]


@dataclass(frozen=True, eq=False)
class Extremes:
    """The lowest and the highest of each field in each cell of time, so that no spike is averaged away."""

    names: Sequence[str]
    times: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray

    def series(self, field: str) -> Series:
        """Each cell gives its lowest and then its highest."""
        row = self.names.index(field)
        values = np.stack([self.lowest[row], self.highest[row]], axis=1).ravel()
        is_kept = np.isfinite(values)
        is_kept[1::2] &= self.highest[row] != self.lowest[row]
        return Series(tuple(self.times.repeat(2)[is_kept].tolist()), tuple(values[is_kept].tolist()))


class ChartReadings:
    """`blocks` may grow. Only those that a chart has asked for are read."""

    def __init__(self, blocks: Sequence[Block], node: str) -> None:
        self.blocks = blocks
        self.node = node
        self._read: set[int] = set()
        self._tables: dict[int | None, np.ndarray] = {}
        self._pieces: list[_Piece] = []  # not yet in the tables

    def read_some(self, start: float, end: float) -> float:
        """Reads for a moment, and returns the share of this stretch that has been read."""
        wanted = [index for index, block in enumerate(self.blocks) if block.end >= start and block.start <= end]
        missing = [index for index in wanted if index not in self._read]
        if not missing:
            return 1.0
        has_rows = self.blocks[0].rows is not None
        taken = missing[: _ROW_BLOCKS_AT_ONCE if has_rows else _EVENT_BLOCKS_AT_ONCE]
        taken = [index for offset, index in enumerate(taken) if index == taken[0] + offset]
        blocks = [self.blocks[index] for index in taken]
        self._pieces += (_from_rows if has_rows else _from_events)(blocks, self.node)
        self._read.update(taken)
        return 1 - (len(missing) - len(taken)) / len(wanted)

    def extremes(self, start: float, end: float) -> dict[int | None, Extremes]:
        self._merge_pieces()
        found, cell_s = {}, max(end - start, 1.0) / _CELLS
        for gpu, table in self._tables.items():
            shown = table[:, table[0].searchsorted(start) : table[0].searchsorted(end, side="right")]
            if shown.shape[1]:
                firsts = np.flatnonzero(np.diff(np.floor(shown[0] / cell_s), prepend=-math.inf))
                lowest, highest = (each.reduceat(shown[1:], firsts, axis=1) for each in (np.fmin, np.fmax))
                found[gpu] = Extremes(layout_of((self.node, gpu)).names, shown[0, firsts], lowest, highest)
        return found

    def _merge_pieces(self) -> None:
        by_gpu = defaultdict(list)
        while self._pieces:
            gpu, piece = self._pieces.pop(0)
            by_gpu[gpu].append(piece)
        for gpu, pieces in by_gpu.items():
            table = np.concatenate([self._tables[gpu], *pieces] if gpu in self._tables else pieces, axis=1)
            is_sorted = (np.diff(table[0]) >= 0).all()
            self._tables[gpu] = np.ascontiguousarray(table if is_sorted else table[:, table[0].argsort(kind="stable")])


def _from_events(blocks: Sequence[Block], node: str) -> Iterator[_Piece]:
    of_gpu, of_host = (attrgetter("time", *layout.names) for layout in (GPU_HISTORY, HOST_HISTORY))
    rows: dict[int | None, list[tuple[float | None, ...]]] = defaultdict(list)
    for event in (event for block in blocks for event in block.load() if event.node == node):
        if type(event) is Gpu:
            rows[event.gpu].append(of_gpu(event))
        elif type(event) is Host:
            rows[None].append(of_host(event))
    return ((gpu, np.array(own, np.float64).T) for gpu, own in rows.items())


def _from_rows(blocks: Sequence[Block], node: str) -> Iterator[_Piece]:
    import polars as pl  # A live view, which has no rows, does without it.

    from workbench.recording.rows import reading, seconds

    first, last = blocks[0].rows, blocks[-1].rows
    assert first
    assert last
    names = dict.fromkeys(("time", *GPU_HISTORY.names, *HOST_HISTORY.names))
    with reading(first.path):
        frame = first.through(last).scan("gpu", "host").filter(pl.col("node") == node).select("gpu", *names).collect()
    for (gpu,), own in frame.with_columns(seconds(frame["time"])).partition_by("gpu", as_dict=True).items():
        yield gpu, own.select(pl.col("time", *layout_of((node, gpu)).names).cast(pl.Float64)).to_numpy().T
