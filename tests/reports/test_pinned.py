"""`report --json` of the sample recordings. Fields may be added; those in the pinned files must stay as they are."""

import json
from pathlib import Path

import pytest

from tests.harness import ROOT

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


@pytest.mark.parametrize("name", ["sample-quick-cpu", "sample-mimic-links"])
def test_the_report_of_a_sample_keeps_its_fields(bench, name):
    report = bench.run("report", ROOT / "recordings" / f"{name}.parquet", "--json").report
    assert list(differences(json.loads((PINNED / f"{name}.json").read_text()), report)) == []
