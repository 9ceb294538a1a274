"""Journals that are stale, damaged, in use or on a full disk."""

import errno
import fcntl
import os
import shutil
import tempfile
import threading

import pytest

from tests.harness import wait_for
from tests.recording.test_formats import events_of, record
from tests.stories import START
from workbench.protocol.errors import InputError, InputWarning
from workbench.protocol.events import Gap, Host, Log, Rate
from workbench.recording import journal as journals
from workbench.recording import recorder as recorders
from workbench.recording.files import open_recording
from workbench.recording.journal import journal_path, read_journal
from workbench.recording.recorder import Recorder, RecordingLost


def batch(second, node="a"):
    return [Host(time=START + second + index / 4, node=node, seq=second * 4 + index) for index in range(4)]


def seconds(*numbers, node="a"):
    return [event for second in numbers for event in batch(second, node)]


def left_by_a_crash(path, *numbers, node="a"):
    """A journal that nobody holds, last written long ago."""
    recorder = record(path.with_name("scratch.parquet"), [batch(second, node) for second in numbers])
    shutil.copy(journal_path(recorder.path), journal_path(path))
    os.utime(journal_path(path), (0, 0))
    recorder.finish()
    recorder.path.unlink()
    return journal_path(path)


def read(path):
    return events_of(open_recording(path))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "x.parquet"


@pytest.mark.parametrize("copied", [(0,), (0, 1), (0, 1, 2), (-9, -8)], ids=["early", "late", "whole", "another run"])
def test_a_stale_journal_never_replaces_the_finished_recording(path, copied):
    record(path, map(batch, range(3))).finish()
    finished = path.read_bytes()
    left_by_a_crash(path, *copied)
    with pytest.warns(InputWarning, match="older than the finished recording"):
        assert read(path) == seconds(0, 1, 2)
    assert path.read_bytes() == finished


def test_the_journal_of_a_resumed_run_wins(path):
    record(path, map(batch, range(2))).finish()
    journal = left_by_a_crash(path, 0, 1, 2)
    assert read(path) == seconds(0, 1, 2)
    assert not journal.exists()
    assert read(path) == seconds(0, 1, 2)


def test_the_journal_of_a_later_run_is_read_and_both_files_stay(path):
    record(path, map(batch, range(2))).finish()
    finished = path.read_bytes()
    journal = left_by_a_crash(path, 0, 1, 2, node="b")
    with pytest.warns(InputWarning, match="rename"):
        assert read(path) == seconds(0, 1, 2, node="b")
    assert (path.read_bytes(), journal.exists()) == (finished, True)


@pytest.fixture
def no_locks(monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", unsupported)


@pytest.mark.usefixtures("no_locks")
def test_without_locks_a_reader_leaves_the_journal_alone(path):
    recorder = record(path, [batch(0)])
    os.utime(journal_path(path), (0, 0))
    assert read(path) == seconds(0)
    recorder.add(batch(1))
    recorder.flush()
    assert read(path) == seconds(0, 1)
    assert not path.exists()


@pytest.mark.usefixtures("no_locks")
def test_without_locks_a_crashed_run_can_be_resumed(path):
    left_by_a_crash(path, 0, 1)
    recorder = Recorder(path, force=True, earlier=open_recording(path))
    recorder.add(batch(2))
    recorder.finish()
    assert read(path) == seconds(0, 1, 2)


def test_where_locks_do_not_reach_other_hosts_a_growing_journal_is_left_alone(path, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", lambda *_: None)
    recorder, stop = record(path, [batch(0)]), threading.Event()

    def keep_writing():
        while not stop.wait(0.1):
            recorder.add(batch(1))
            recorder.flush()

    writer = threading.Thread(target=keep_writing)
    writer.start()
    try:
        assert read(path)[:4] == seconds(0)
        with pytest.raises(InputError, match="another workbench"):
            Recorder(path, force=True)
    finally:
        stop.set()
        writer.join()
    assert (path.exists(), journal_path(path).exists()) == (False, True)


def test_any_flipped_byte_costs_one_frame_at_most_and_a_loss_is_reported(path):
    journal = left_by_a_crash(path, 0, 1, 2)
    whole = journal.read_bytes()
    for offset in range(len(whole)):
        journal.write_bytes(whole[:offset] + bytes([whole[offset] ^ 0x55]) + whole[offset + 1 :])
        with journal.open("rb") as file:
            blocks = read_journal(file, journal).blocks
            events = events_of(blocks)
        samples = [event for event in events if not isinstance(event, Gap)]
        assert samples in (seconds(0, 1, 2), seconds(0, 1), seconds(0, 2), seconds(1, 2)), offset
        assert (len(samples) < 12) == (len(events) > len(samples)), offset
        assert all(START <= block.start <= block.end < START + 3 for block in blocks), offset


def flip_the_middle(journal):
    with journal.open("r+b") as file:
        middle = file.seek(0, os.SEEK_END) // 2
        os.pwrite(file.fileno(), bytes([os.pread(file.fileno(), 1, middle)[0] ^ 1]), middle)
    os.utime(journal, (0, 0))
    return journal.read_bytes()


@pytest.mark.parametrize("crashed", [True, False])
def test_a_damaged_journal_is_kept_and_the_recording_has_the_gap(path, crashed):
    if crashed:
        damaged = flip_the_middle(left_by_a_crash(path, 0, 1, 2))
        with pytest.warns(InputWarning, match="x.parquet.journal.damaged"):
            open_recording(path)
    else:
        recorder = record(path, map(batch, range(3)))
        damaged = flip_the_middle(journal_path(path))
        assert "x.parquet.journal.damaged" in recorder.finish().warning
    events = read(path)
    assert (events[:4], events[5:]) == (seconds(0), seconds(2))
    assert events[4].code == "damaged"
    assert path.with_name("x.parquet.journal.damaged").read_bytes() == damaged


def fill(disk):
    with pytest.raises(OSError, match="No space"):
        (disk / "ballast").write_bytes(bytes(1 << 20))


def noise(second):
    return [
        Log(time=START + second, node="a", message=os.urandom(8000).hex()),
        Rate(time=START + second, node="a", bench=f"b{second}", rate=1),
    ]


def test_what_a_full_disk_cannot_take_is_saved_in_another_folder(small_disk, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    recorder = record(small_disk / "x.parquet", [batch(0)])
    fill(small_disk)
    recorder.add(later := noise(1))
    finished = recorder.finish()
    assert finished.path == tmp_path / "data" / "workbench" / "recordings" / "x.parquet"
    assert "No space left on device" in finished.warning
    assert read(finished.path) == [*batch(0), *later]
    with pytest.raises(InputError, match="no recording"):
        read(small_disk / "x.parquet")


def test_with_no_room_anywhere_the_loss_is_named(small_disk, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(small_disk))
    monkeypatch.setattr(tempfile, "tempdir", str(small_disk))
    monkeypatch.chdir(small_disk)
    recorder = record(small_disk / "x.parquet", [noise(0)])
    fill(small_disk)
    recorder.add(noise(1))
    with pytest.raises(RecordingLost, match=r"No space left on device.*last 2 events.*results of b1\b"):
        recorder.finish()
    *events, last = read(small_disk / "x.parquet")
    assert [event.bench for event in events if isinstance(event, Rate)] == ["b0"]
    assert last.code == "damaged"


def test_a_whole_journal_with_no_room_for_the_parquet_file_names_the_cause(small_disk):
    recorder = record(small_disk / "x.parquet", [noise(0)])
    fill(small_disk)
    assert "No space left on device" in recorder.finish().warning
    with pytest.raises(InputError, match="No space left on device"):
        Recorder(small_disk / "x.parquet", force=True, earlier=open_recording(small_disk / "x.parquet"))
    assert len(read(small_disk / "x.parquet")) == 2


def test_past_the_backlog_results_are_kept_and_the_rest_is_counted(small_disk, monkeypatch):
    monkeypatch.setattr(journals, "BACKLOG_BYTES", 10_000)
    recorder = record(small_disk / "x.parquet", [batch(0)])
    fill(small_disk)
    for second in (1, 2, 3):
        recorder.add(noise(second))
        recorder.flush()
    (small_disk / "ballast").unlink()
    events = read(recorder.finish().path)
    assert [event.bench for event in events if isinstance(event, Rate)] == ["b1", "b2", "b3"]
    assert [event.count for event in events if isinstance(event, Gap)] == [2]


def test_a_journal_is_marked_as_cut_off_only_while_the_disk_is_full(small_disk):
    recorder = record(small_disk / "x.parquet", [batch(0)])
    fill(small_disk)
    recorder.add(later := noise(1))
    recorder.flush()
    assert read(recorder.path)[-1].code == "damaged"
    (small_disk / "ballast").unlink()
    recorder.flush()
    assert read(recorder.path) == [*batch(0), *later]
    recorder.finish()


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_a_long_watch_is_finished_in_the_background_and_can_be_read_meanwhile(path, monkeypatch):
    monkeypatch.setattr(recorders, "_QUICK_EVENTS", 10)
    finished = record(path, map(batch, range(3))).finish(wait=False)
    assert (finished.path, "background" in finished.warning) == (None, True)
    assert read(path) == seconds(0, 1, 2)
    wait_for(lambda: list(path.parent.iterdir()) == [path], "the Parquet file")
    assert read(path) == seconds(0, 1, 2)
