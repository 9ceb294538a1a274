"""A picture of every view. After a change that is meant, run `pytest tests/tui --snapshot-update` and look at them."""

from functools import cache

import pytest
from pytest_textual_snapshot import SVGImageExtension

from tests.harness import ROOT
from tests.job_stories import bad_night
from tests.tui.fleets import delivery, fleet, watch
from tests.tui.screens import pressed, replay_of, started
from workbench.recording.blocks import blocks_of
from workbench.recording.files import open_recording

SVGImageExtension.file_extension = "svg"  # The plugin sets it under a name that syrupy no longer reads.
QUICK_VIEWS = ("overview", "node", "suite", "ticks", "collectives", "events", "findings")


def sample(name):
    return open_recording(ROOT / "recordings" / f"sample-{name}.parquet")


# For each recording: how to open it, and the keys that lead to each picture.
SCENES = {
    "quick": (lambda: sample("quick-cpu"), {view: str(key) for key, view in enumerate(QUICK_VIEWS, 1)}),
    "mimic": (lambda: sample("mimic-links"), {"mimic": "8"}),
    "watch": (
        lambda: blocks_of(watch(hot_from=30)),
        {"overview": "1", "node": "7 enter end", "processes": "p o", "overview-light": "1 t"},
    ),
    "night": (lambda: blocks_of(bad_night(every=30, gpus=4)), {"jobs": "J", "node-light": "2 b t"}),
    "fleet": (lambda: blocks_of(fleet(64, temp_c=91.0)), {"heat-map": "m m"}),
    "accept": (
        lambda: blocks_of(delivery()),
        {"hardware": "g 2 8 enter", "metrics": "g 2 8 enter 0 down", "findings": "g 2 8 enter 7", "checks": "2 x"},
    ),
}


@cache
def blocks(scene):
    return SCENES[scene][0]()


@pytest.mark.parametrize("size", [(80, 24), (160, 50)], ids=["80x24", "160x50"])
@pytest.mark.parametrize(("scene", "view"), [(scene, view) for scene in SCENES for view in SCENES[scene][1]])
def test_view(snap_compare, scene, view, size):
    async def drive(pilot):
        await started(pilot)
        await pressed(pilot, SCENES[scene][1][view])

    assert snap_compare(replay_of(blocks(scene)), terminal_size=size, run_before=drive)
