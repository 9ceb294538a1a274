import shutil

import polars as pl
import pytest

from tests.harness import ROOT
from tests.tui.fleets import delivery, watch
from workbench.recording.blocks import blocks_of
from workbench.recording.parquet import write_parquet
from workbench.scheduler.schedule import NodeResources
from workbench.suite.loading import bundled_suites
from workbench.tui.recording_picker import recording_choice
from workbench.tui.suite_choices import timed_suite_choice


@pytest.mark.parametrize(
    ("events", "about"),
    [
        (watch(2, 30), "SIMULATED · watch · 2 nodes · 16 × H100 80GB HBM3"),
        (delivery(), "SIMULATED · accept, interrupted · 8 nodes"),
    ],
)
def test_a_recording_says_what_it_holds(tmp_path, events, about):
    write_parquet(blocks_of(events), tmp_path / "[x].parquet")
    choice = recording_choice(tmp_path / "[x].parquet")
    assert choice.about == about
    assert choice.aside.startswith("Jan 15 03:00 · 29 s · ")


def test_a_file_that_cannot_be_read_is_still_listed(tmp_path):
    shutil.copy(ROOT / "recordings" / "sample-quick-cpu.parquet", tmp_path / "cut.parquet")
    with (tmp_path / "cut.parquet").open("r+b") as file:
        file.truncate(5000)
    pl.DataFrame({"a": [1]}).write_parquet(tmp_path / "other.parquet")
    (tmp_path / "empty.parquet").touch()
    for name in ("cut", "other", "empty"):
        assert recording_choice(tmp_path / f"{name}.parquet").about == "Not a recording that can be read"
    assert recording_choice(tmp_path / "journal-only.parquet").aside == "unfinished"


def test_each_suite_says_what_it_is_for_and_how_long_it_takes():
    node = [NodeResources("a", tuple(range(8)), on_cpu=False)]
    for path in bundled_suites().values():
        choice = timed_suite_choice(path, node)
        assert choice.about[0].isupper()
        assert choice.about in path.read_text().splitlines()[0]
        assert choice.aside.startswith("about ")


def test_a_suite_that_grows_with_the_fleet_is_given_a_least_time():
    nodes = [NodeResources(f"n{number}", (0,), on_cpu=False) for number in range(1024)]
    suites = bundled_suites()
    assert timed_suite_choice(suites["collectives"], nodes).aside.startswith("over ")
    assert timed_suite_choice(suites["quick"], nodes).aside.startswith("about ")
