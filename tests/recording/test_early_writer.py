"""A long live recording's Parquet file, written by a child process while the journal grows."""

import sys

import polars as pl
import psutil
import pytest

from tests.harness import alive, wait_for
from tests.stories import START
from workbench.protocol.events import Alert, Host
from workbench.recording import early_writer, parquet, recorder
from workbench.recording.files import open_recording
from workbench.recording.recorder import Recorder


class Watch:
    """Two nodes that each give a sample a second."""

    def __init__(self, folder):
        self.folder, self.path, self.events = folder, folder / "x.parquet", []
        self.recorder = Recorder(self.path)
        self.go_on(range(100))
        [self.child] = [each for each in psutil.Process().children() if str(self.path) in each.cmdline()]
        wait_for(lambda: list(folder.glob(".*.draft")), "the draft")

    def add(self, *events):
        self.events += events
        self.recorder.add(events)
        self.recorder.flush(when_due=True)

    def go_on(self, seconds, nodes="ab"):
        for second in seconds:
            self.add(*(Host(time=START + second, node=node, cpu_pct=float(second)) for node in nodes))

    def assert_finishes_whole(self):
        self.recorder.finish()
        read = [event for block in open_recording(self.path) for event in block.load()]
        assert read == sorted(self.events, key=lambda event: event.time)
        assert pl.read_parquet_metadata(self.path)["workbench.format_version"] == "1"
        assert list(self.folder.iterdir()) == [self.path]
        assert not alive(self.child.pid)


@pytest.fixture
def watch(tmp_path, monkeypatch):
    monkeypatch.setattr(early_writer, "_LEAST_EVENTS", 50)
    monkeypatch.setattr(recorder, "_SYNC_EVERY_S", 0)
    return Watch(tmp_path)


def test_the_child_writes_the_file_even_after_a_cut_link_and_an_event_from_long_ago(watch, monkeypatch):
    monkeypatch.delattr(parquet, "write_parquet")
    watch.go_on(range(100, 200), "a")
    watch.go_on(range(100, 200), "b")
    watch.add(Alert(time=START + 3.5, message="late"))
    watch.go_on(range(200, 230))
    watch.assert_finishes_whole()


def test_nothing_is_lost_with_the_child(watch):
    watch.child.kill()
    watch.go_on(range(100, 120))
    watch.assert_finishes_whole()


def test_a_damaged_journal_is_still_reported(watch):
    watch.child.suspend()
    watch.go_on([100])
    with (watch.folder / "x.parquet.journal").open("r+b") as journal:
        journal.seek(-3, 2)
        journal.write(b"bad")
    watch.child.resume()
    assert "was damaged" in watch.recorder.finish().warning


def test_after_a_crash_the_child_leaves_only_the_journal(bench):
    script = "import workbench.recording.early_writer as w, workbench.cli.main as m; w._LEAST_EVENTS = 1; m.main()"
    watching = bench.spawn(sys.executable, "-c", script, "--nodes", bench.agent("a").address, "--record", "x")
    wait_for(lambda: list(bench.folder.glob(".x.*.draft")), "the draft")
    [child] = psutil.Process(watching.popen.pid).children()
    watching.popen.kill()
    wait_for(lambda: not alive(child.pid), "the child's end")
    assert not list(bench.folder.glob(".x.*.draft"))
    assert bench.run("report", "x", "--json").report["status"] == "watched"
