"""Applies whole blocks of a recording to a state, in the quickest way that they allow."""

import math
from collections.abc import Sequence

from workbench.recording.blocks import Block
from workbench.recording.progress import Progress, no_progress
from workbench.state.fold import State

_LEAST_FOR_COLUMNS = 3  # blocks; fewer are quicker event by event
_BLOCKS_AT_ONCE = 512  # which bounds the memory


def apply_blocks(
    state: State, blocks: Sequence[Block], on_progress: Progress = no_progress, *, charts: bool = True
) -> None:
    """The blocks must follow one another. Without `charts`, the state may lack what only screens show."""
    if len(blocks) < _LEAST_FOR_COLUMNS or blocks[0].rows is None:
        for done, block in enumerate(blocks):
            on_progress(done / len(blocks))
            state.apply(block.load())
        return
    from workbench.session.columnar.fold import apply_rows

    steps = math.ceil(len(blocks) / _BLOCKS_AT_ONCE)
    for step in range(steps):
        first, last = blocks[len(blocks) * step // steps].rows, blocks[len(blocks) * (step + 1) // steps - 1].rows
        assert first
        assert last
        for share in apply_rows(state, first.through(last), charts=charts):
            on_progress((step + share) / steps)
