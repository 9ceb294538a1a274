"""A stretch of a finished recording's rows, read as columns or as events."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import polars as pl

from workbench.protocol.errors import InputError
from workbench.protocol.events import KINDS, Event
from workbench.recording.columns import columns
from workbench.recording.decoding import decode
from workbench.recording.secrets import KINDS_WITH_SECRETS, VERSION_WITH_SECRETS, RecordedSecrets

_DECODED_AT_ONCE = 16384


@dataclass(frozen=True)
class Rows:
    path: Path
    table: pl.LazyFrame  # of the whole file, with every column of this version
    start: int
    stop: int
    secrets: RecordedSecrets | None = None
    conditions: tuple[pl.Expr, ...] = ()  # which a row must meet to count

    @classmethod
    def of_file(cls, path: Path) -> "Rows":
        # Made absolute and not globbed, so that a name with brackets or a colon is only a name.
        table = pl.scan_parquet(path.absolute(), glob=False, row_index_name="row")
        present = table.collect_schema()
        lacking = [pl.lit(None, dtype).alias(name) for name, dtype in columns().items() if name not in present]
        return cls(path, table.with_columns(lacking), 0, table.select(pl.len()).collect().item())

    def between(self, start: int, stop: int) -> "Rows":
        return replace(self, start=start, stop=min(stop, self.stop))

    def through(self, last: "Rows") -> "Rows":
        return replace(self, stop=last.stop)

    def within(self, start: float, end: float, nodes: Collection[str] | None = None) -> "Rows":
        """Only those from one time to another. With `nodes`, those of other nodes are left out too."""
        conditions = [pl.col("time").dt.epoch("us").is_between(round(start * 1e6), round(end * 1e6))]
        if nodes is not None:
            conditions.append(pl.col("node").is_null() | pl.col("node").is_in(list(nodes)))
        return replace(self, conditions=tuple(conditions))

    def scan(self, *kinds: str) -> pl.LazyFrame:
        """With `row`, the number of each row in the file."""
        return self._all().filter(pl.col("kind") == kinds[0] if len(kinds) == 1 else pl.col("kind").is_in(kinds))

    def at(self, kind: str, wanted: pl.Series) -> pl.LazyFrame:
        """The rows with these numbers."""
        return self.scan(kind).filter(pl.col("row").is_in(wanted.implode()))

    def load(self) -> list[Event]:
        """Every event. A later version may add kinds without changing the format, and those are left out."""
        with reading(self.path):
            frame = self._all().collect()
            by_row: dict[int, Event] = {}
            for (kind,), rows in frame.partition_by("kind", as_dict=True).items():
                if kind in KINDS:
                    by_row.update(zip(rows["row"], self._decode(kind, rows), strict=True))
        return [by_row[row] for row in sorted(by_row)]

    def events(self, kind: str, wanted: pl.Series | None = None) -> dict[int, Event]:
        """Those of one kind by row, in order. `wanted` chooses rows."""
        if wanted is not None and wanted.is_empty():
            return {}
        rows = self.scan(kind) if wanted is None else self.at(kind, wanted)
        frame = rows.select("row", *KINDS[kind].__struct_fields__).collect()
        pieces = frame.iter_slices(_DECODED_AT_ONCE)
        events = (event for piece in pieces for event in self._decode(kind, piece))
        return dict(zip(frame["row"].to_list(), events, strict=True))

    def with_secrets_masked(self) -> "Rows":
        # Tests for null let polars skip the row groups that have no such event.
        runs = self.table.filter(pl.col("suite").is_not_null()).select("version").collect()
        if VERSION_WITH_SECRETS not in runs["version"]:
            return self
        configs = self.table.filter(pl.col("position").is_not_null()).select("config").collect()
        return replace(self, secrets=RecordedSecrets(configs["config"]))

    def _all(self) -> pl.LazyFrame:
        rows = self.table.slice(self.start, self.stop - self.start)
        return rows.filter(*self.conditions) if self.conditions else rows

    def _decode(self, kind: str, rows: pl.DataFrame) -> list[Event]:
        events = decode(kind, rows)
        return list(map(self.secrets.masked, events)) if self.secrets and kind in KINDS_WITH_SECRETS else events


def seconds(times: pl.Series) -> pl.Series:
    """Unix time. Polars would multiply by the divisor's reciprocal, which is off in the last bit, so numpy divides."""
    return pl.Series(times.name, times.dt.epoch("us").to_numpy() / 1e6)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns whatever a damaged file causes into one error."""
    try:
        yield
    except (
        pl.exceptions.PolarsError,
        pl.exceptions.PanicException,
        OSError,
        msgspec.DecodeError,
        ValueError,
        TypeError,
    ) as error:
        cause = str(error).partition("\n")[0][:120]
        raise InputError(f"{path} is damaged ({cause}): copy it again from where it was recorded.") from None
