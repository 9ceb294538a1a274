"""One kind of event as a data frame."""

from collections.abc import Sequence

import polars as pl

from workbench.protocol.events import KINDS
from workbench.recording.blocks import Block, in_time_order
from workbench.recording.columns import columns, frame_of
from workbench.recording.rows import reading
from workbench.recording.secrets import KINDS_WITH_SECRETS


def table_of(blocks: Sequence[Block], kind: str) -> pl.DataFrame:
    """A column that the recording's version lacked is null."""
    schema = {name: columns()[name] for name in KINDS[kind].__struct_fields__}
    if (first := blocks[0].rows) and (last := blocks[-1].rows):
        with reading(first.path):
            if first.secrets and kind in KINDS_WITH_SECRETS and (events := first.through(last).events(kind)):
                return frame_of(list(events.values())).select(*schema)
            return first.through(last).scan(kind).select(*schema).collect()
    pieces = ([event for event in events if event.kind == kind] for events in in_time_order(blocks))
    return pl.concat([pl.DataFrame(schema=schema), *(frame_of(piece).select(*schema) for piece in pieces if piece)])
