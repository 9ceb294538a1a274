"""`BucketLayout.add`, for many samples at once."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from workbench.state.buckets import BucketLayout, Buckets


def percent(used: str, total: str) -> pl.Expr:
    return pl.when(pl.col(total) != 0).then(100.0 * pl.col(used) / pl.col(total))


class Samples:
    """The rows of a frame that has `time`, in Unix seconds, and a column for each field of the layout."""

    def __init__(self, layout: BucketLayout, frame: pl.DataFrame) -> None:
        self._layout = layout
        self._row = np.dtype([(field.name, f"<{field.code}") for field in layout.fields])
        self._times = frame["time"].to_numpy()
        # For each field the steps, and then for each whether it is known.
        self._addends = np.zeros((2 * len(layout.fields), len(frame)), np.uint16)
        for index, field in enumerate(layout.fields):
            values = frame[field.name].cast(pl.Float64).to_numpy()
            is_known = (values >= 0) & (values < field.limit)
            self._addends[index] = np.where(is_known, values / field.step + 0.5, 0)
            self._addends[len(layout.fields) + index] = is_known

    def add(self, buckets: Buckets, start: int, stop: int) -> None:
        """Adds the rows from `start` to `stop`."""
        times = np.maximum.accumulate(np.maximum(self._times[start:stop], buckets.last))
        done = 0
        while done < len(times):
            self._layout.move_to(buckets, float(times[done]))
            end_of_open = (buckets.last // buckets.width_s + 1) * buckets.width_s
            fitting = int(times.searchsorted(max(buckets.full_at, end_of_open)))
            self._add_at_this_width(buckets, times[done:fitting], self._addends[:, start + done : start + fitting])
            done = fitting

    def _add_at_this_width(self, buckets: Buckets, times: np.ndarray, addends: np.ndarray) -> None:
        numbers = np.floor(times / buckets.width_s).astype(np.int64)
        numbers -= numbers[0]
        firsts = np.concatenate(([0], np.flatnonzero(numbers[1:] != numbers[:-1]) + 1))
        totals = np.zeros((len(addends), numbers[-1] + 1), np.int64)
        totals[:, numbers[firsts]] = np.add.reduceat(addends, firsts, axis=1, dtype=np.int64)
        totals[:, 0] += buckets.sums + buckets.counts
        sums, counts = totals[: len(buckets.sums)], totals[len(buckets.sums) :]
        buckets.rows += self._packed((sums + counts // 2) // np.maximum(counts, 1) + (counts > 0))[
            : -self._row.itemsize
        ]
        buckets.sums, buckets.counts = sums[:, -1].tolist(), counts[:, -1].tolist()
        buckets.last, buckets.samples = float(times[-1]), buckets.samples + len(times)

    def _packed(self, by_field: Sequence[np.ndarray]) -> bytes:
        rows = np.empty(len(by_field[0]), self._row)
        for field, values in zip(self._layout.fields, by_field, strict=True):
            rows[field.name] = values
        return rows.tobytes()
