"""One kind of event as a data frame."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from workbench.protocol.events import KINDS
from workbench.recording.blocks import Block, in_time_order
from workbench.recording.journal import journal_path
from workbench.recording.parquet import columns, frame_of


def table_of(path: Path, blocks: Sequence[Block], kind: str) -> pl.DataFrame:
    """A column that the recording's version lacked is null."""
    schema = {name: columns()[name] for name in KINDS[kind].__struct_fields__}
    if path.suffix == ".parquet" and path.is_file() and not journal_path(path).exists():
        rows = pl.scan_parquet(path.absolute(), glob=False).filter(pl.col("kind") == kind)
        present = rows.collect_schema()
        return rows.select(
            pl.col(name) if name in present else pl.lit(None, dtype).alias(name) for name, dtype in schema.items()
        ).collect()
    pieces = ([event for event in events if event.kind == kind] for events in in_time_order(blocks))
    return pl.concat([pl.DataFrame(schema=schema), *(frame_of(piece).select(*schema) for piece in pieces if piece)])
