"""`report --json` of the sample recordings. Fields may be added; those in the pinned files must stay as they are."""

import json
from pathlib import Path

import pytest

from tests.harness import ROOT
from workbench.analysis.rows import CollectiveRow, Inventory, MimicRow, TicksRow
from workbench.protocol.events import Collective, Mimic, Node, Ticks

PINNED = Path(__file__).with_name("pinned")


def differences(pinned, found, path="report"):
    if isinstance(pinned, dict) and isinstance(found, dict):
        for key, value in pinned.items():
            yield from differences(value, found.get(key, "<missing>"), f"{path}.{key}")
    elif isinstance(pinned, list) and isinstance(found, list) and len(pinned) == len(found):
        for index, (value, other) in enumerate(zip(pinned, found, strict=True)):
            yield from differences(value, other, f"{path}[{index}]")
    elif found != (pytest.approx(pinned, rel=1e-9) if isinstance(pinned, float) else pinned):
        yield f"{path}: {pinned!r} became {found!r}"


@pytest.mark.parametrize("pinned", sorted(PINNED.glob("*.json")), ids=lambda path: path.stem)
def test_the_report_of_a_sample_keeps_its_fields(bench, pinned):
    folder = ROOT / "recordings" if pinned.name.startswith("sample") else PINNED
    report = bench.run("report", folder / f"{pinned.stem}.parquet", "--json").report
    assert list(differences(json.loads(pinned.read_text()), report)) == []


@pytest.mark.parametrize(
    ("event", "row", "left_out"),
    [
        (Node, Inventory, {"node", "status", "message", "boot"}),
        (Ticks, TicksRow, set()),
        (Collective, CollectiveRow, {"gpu"}),
        (Mimic, MimicRow, {"gpu"}),
    ],
)
def test_a_row_of_the_report_has_every_field_of_its_event(event, row, left_out):
    bookkeeping = {"time", "seq", "simulated", "job", "progress"}
    assert set(row.__struct_fields__) == set(event.__struct_fields__) - bookkeeping - left_out
