"""What a finished recording holds, from a few of its rows."""

from dataclasses import dataclass
from pathlib import Path

import polars as pl

from workbench.recording.parquet import FORMAT_KEY


@dataclass(frozen=True)
class Contents:
    start: float
    end: float
    suite: str | None  # None for a watch
    finished: bool  # its run was not cut short
    source: str | None
    nodes: int
    gpus: int
    gpu_model: str | None
    simulated: bool


def read_contents(path: Path) -> Contents | None:
    """None if it is not a recording that can be read. Row groups with no run and no inventory are skipped."""
    table = pl.scan_parquet(path.absolute(), glob=False)
    seconds = pl.col("time").dt.epoch("us") / 1e6
    try:
        with path.open("rb") as file:
            metadata = pl.read_parquet_metadata(file)
        if FORMAT_KEY not in metadata:
            return None
        first, last, runs, inventories = pl.collect_all(
            [
                table.head(1).select(seconds),
                table.tail(1).select(seconds),
                table.filter(pl.col("suite").is_not_null()).select("suite", "status", "source"),
                table.filter(pl.col("boot").is_not_null()).select("node", "gpu_count", "gpu_model").unique("node"),
            ]
        )
        suite, status, source = runs.row(-1) if len(runs) else (None, None, None)
        return Contents(
            start=first.item(),
            end=last.item(),
            suite=suite,
            finished=status == "finished",
            source=source,
            nodes=len(inventories),
            gpus=int(inventories["gpu_count"].sum()),
            gpu_model=models[0] if len(models := inventories["gpu_model"].drop_nulls().unique()) == 1 else None,
            simulated=metadata.get("workbench.simulated") == "true",
        )
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError, ValueError):
        return None
