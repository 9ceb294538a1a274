"""A picture of every view. After a change that is meant, run `pytest tests/tui --snapshot-update` and look at them."""

from pathlib import Path

import pytest

from tests.harness import ROOT
from tests.tui.fleets import delivery, fleet, watch
from tests.tui.screens import as_svg, screens
from workbench.recording.blocks import blocks_of
from workbench.recording.files import open_recording

SNAPSHOTS = Path(__file__).with_name("snapshots")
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
    "fleet": (lambda: blocks_of(fleet(64, temp_c=91.0)), {"heat-map": "m m"}),
    "accept": (lambda: blocks_of(delivery()), {"hardware": "g 2 8 enter", "metrics": "0 down", "findings": "7"}),
}


@pytest.mark.parametrize("size", [(80, 24), (160, 50)], ids=["80x24", "160x50"])
@pytest.mark.parametrize("scene", SCENES)
def test_each_view_looks_as_it_did(scene, size, request, tmp_path):
    load, steps = SCENES[scene]
    changed = []
    for view, svg in zip(steps, screens(load(), *steps.values(), size=size, capture=as_svg), strict=True):
        kept = SNAPSHOTS / f"{scene}-{view}-{size[0]}x{size[1]}.svg"
        if request.config.getoption("--snapshot-update"):
            kept.write_text(svg)
        elif kept.read_text() != svg:
            (tmp_path / kept.name).write_text(svg)
            changed.append(kept.name)
    assert not changed, f"the new pictures are in {tmp_path}"
