"""A snapshot holds a sample of every GPU, so a view that is out of sight must keep none."""

import asyncio
import gc

from tests.tui.fleets import fleet
from tests.tui.screens import pressed, replay_of, started
from workbench.analysis.views.snapshot import Snapshot
from workbench.recording.blocks import blocks_of


def test_visiting_every_view_leaves_no_old_snapshot():
    def alive():
        gc.collect()
        return [each for each in gc.get_objects() if type(each) is Snapshot and len(each.nodes) == 37]

    async def visit():
        async with replay_of(blocks_of(fleet(37))).run_test(size=(160, 50)) as pilot:
            await started(pilot)
            for key in "1234567p2":
                await pressed(pilot, key)
            return len(alive())

    assert asyncio.run(visit()) <= 2  # the one on the screen, and the recording's end
