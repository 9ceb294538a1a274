import io
from operator import attrgetter
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.harness import ROOT
from tests.stories import START, arrivals, folded, sources
from workbench.analysis.report import build_report
from workbench.protocol.errors import InputError
from workbench.protocol.events import Host
from workbench.recording.files import open_recording
from workbench.recording.journal import JournalWriter, journal_path, read_journal
from workbench.recording.recorder import Recorder

KEPT = Path(__file__).with_name("kept")


def record(path, batches):
    recorder = Recorder(path, force=True)
    for batch in batches:
        recorder.add(batch)
        recorder.flush()
    return recorder


def events_of(blocks):
    return [event for block in blocks for event in block.load()]


@settings(max_examples=15)
@given(seed=st.integers(0, 10**6))
def test_finishing_keeps_every_event_exactly_and_merges_by_time(tmp_path, seed):
    batches = list(arrivals(seed, sources(seed)))
    assert record(tmp_path / "[x]*.parquet", batches).finish().warning is None
    arrived = [event for batch in batches for event in batch]
    assert events_of(open_recording(tmp_path / "[x]*.parquet")) == sorted(arrived, key=attrgetter("time"))
    assert [path.name for path in tmp_path.iterdir()] == ["[x]*.parquet"]


def test_a_long_recording_is_read_in_pieces(tmp_path):
    events = [Host(time=round(START + index / 7, 3), node="a", seq=index) for index in range(40_000)]
    record(tmp_path / "x.parquet", [events[start : start + 900] for start in range(0, len(events), 900)]).finish()
    blocks = open_recording(tmp_path / "x.parquet")
    assert len(blocks) > 2
    assert events_of(blocks) == events


def test_plain_polars_reads_typed_columns(tmp_path):
    record(tmp_path / "x.parquet", sources(1)).finish()
    frame = pl.read_parquet(tmp_path / "x.parquet")
    wanted = {"time": pl.Datetime("us", "UTC"), "gpu": pl.Int64, "rate": pl.Float64, "seconds_all": pl.List(pl.Float64)}
    assert {name: frame.schema[name] for name in wanted} == wanted
    assert frame.filter(kind="host")["power_w"].is_null().all()
    assert pl.read_parquet_metadata(tmp_path / "x.parquet")["workbench.format_version"] == "1"


def test_a_journal_cut_at_any_byte_gives_its_whole_prefix(tmp_path):
    batches = list(arrivals(3, sources(3, nodes=1, seconds=2)))
    ends = []
    with (tmp_path / "j").open("w+b") as file:
        writer = JournalWriter(file)
        for batch in batches:
            writer.append(batch)
            writer.sync()
            ends.append(file.seek(0, io.SEEK_END))
        for size in range(ends[-1], -1, -1):
            file.truncate(size)
            with (tmp_path / "j").open("rb") as cut:
                whole = [event for batch, end in zip(batches, ends, strict=True) if end <= size for event in batch]
                assert events_of(read_journal(cut, tmp_path).blocks) == whole


def test_a_journal_in_use_is_read_but_left_alone(tmp_path):
    recorder = record(tmp_path / "x.parquet", sources(1))
    assert len(events_of(open_recording(tmp_path / "x.parquet"))) == sum(map(len, sources(1)))
    assert not (tmp_path / "x.parquet").exists()
    with pytest.raises(InputError, match="another workbench"):
        Recorder(tmp_path / "x.parquet", force=True)
    recorder.finish()


def test_columns_and_kinds_of_a_later_version_are_passed_over(tmp_path):
    record(tmp_path / "x.parquet", sources(1)).finish()
    frame = pl.read_parquet(tmp_path / "x.parquet").with_columns(new=1)
    later = pl.concat([frame, frame.tail(1).with_columns(kind=pl.lit("unheard_of"))])
    later.write_parquet(tmp_path / "y.parquet", metadata={"workbench.format_version": "1"})
    assert events_of(open_recording(tmp_path / "y.parquet")) == events_of(open_recording(tmp_path / "x.parquet"))


def test_the_shipped_recording_opens_whole():
    """This file stands for every recording of format 1. Never replace it: add one for a new format."""
    path = ROOT / "recordings" / "sample-quick-cpu.parquet"
    state = folded(events_of(open_recording(path)))
    report = build_report(state)
    assert state.events == len(pl.read_parquet(path))
    assert report.score.value == pytest.approx(6.4234452043242865, rel=1e-12)
    assert [each.status for each in report.benchmarks.values()] == ["ok"] * 4
    assert (len(report.ticks), len(report.collectives), report.simulated) == (4, 8, False)


def test_a_journal_of_format_1_opens_whole(tmp_path):
    """As above, for what a crash leaves."""
    journal_path(tmp_path / "x.parquet").write_bytes((KEPT / "format-1.journal").read_bytes())
    shipped = open_recording(ROOT / "recordings" / "sample-quick-cpu.parquet")
    assert events_of(open_recording(tmp_path / "x.parquet")) == events_of(shipped)
