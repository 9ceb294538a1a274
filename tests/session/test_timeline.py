import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.stories import START, arrivals, folded, sources
from workbench.analysis.cache import AnalysisCache
from workbench.analysis.report import build_report
from workbench.protocol.errors import InputError
from workbench.recording.blocks import Block
from workbench.recording.files import open_recording
from workbench.recording.parquet import write_parquet
from workbench.session.replay.checkpoints import Spacing
from workbench.session.replay.playback import Playback, parse_moment
from workbench.session.replay.timeline import Cursor, Timeline


def block(batch, loads=None):
    def load():
        if loads is not None:
            loads.append(len(batch))
        return list(batch)

    return Block(min(event.time for event in batch), max(event.time for event in batch), load)


def timeline_of(batches, loads=None):
    timeline = Timeline([block(batch, loads) for batch in batches], spacing=Spacing(50, 1000))
    timeline.read_all()
    return timeline


@settings(max_examples=30)
@given(st.integers(0, 10**6))
def test_seeking_to_any_time_gives_the_state_that_playing_to_it_gives(seed):
    lists = sources(seed)
    cursor, rng = Cursor(timeline_of(arrivals(seed, lists))), random.Random(seed)
    for moment in (START + rng.uniform(-1, 42) for _ in range(12)):
        assert cursor.seek(moment) == folded(event for source in lists for event in source if event.time <= moment)


@settings(max_examples=10)
@given(st.integers(0, 10**6))
def test_results_that_are_kept_between_seeks_equal_fresh_ones(seed):
    lists = sources(seed, seconds=400)
    cursor, rng, kept = Cursor(timeline_of(arrivals(seed, lists))), random.Random(seed), AnalysisCache()
    for moment in (START + rng.uniform(0, 402) for _ in range(8)):
        state, fresh = cursor.seek(moment), folded(e for source in lists for e in source if e.time <= moment)
        assert state == fresh
        assert build_report(state, live=True, analyses=kept.analyses(state, live=True)) == build_report(
            fresh, live=True
        )


def test_a_paused_view_takes_in_events_that_arrive_late():
    first, *_, late = sources(1)
    blocks = [block(first)]
    cursor = Cursor(Timeline(blocks))
    assert not cursor.seek(START + 10).bench_jobs
    blocks.append(block(late))
    assert cursor.seek(START + 10) == folded(event for event in first + late if event.time <= START + 10)


def test_a_seek_reads_only_from_the_nearest_checkpoint():
    events = sorted((event for source in sources(1, seconds=400) for event in source), key=lambda event: event.time)
    loads = []
    cursor = Cursor(timeline_of([events[start : start + 20] for start in range(0, len(events), 20)], loads))
    loads.clear()
    cursor.seek(START + 390)
    cursor.seek(START + 200)
    assert sum(loads) < len(events) / 3


class Clock:
    now = START + 41

    def __call__(self):
        return self.now


def playing(live):
    clock = Clock()
    playback = Playback(timeline_of(sources(1)), live=live, clock=clock)

    def after(seconds):
        clock.now += seconds
        playback.tick()
        return playback.time - START

    return playback, after


def test_a_replay_plays_at_its_speed_and_stops_or_loops_at_the_end():
    playback, after = playing(live=False)
    assert after(2) == 2
    playback.change_speed(1)
    assert after(2) == 6
    assert after(100) == playback.end - START
    assert not playback.playing
    playback.looping = playback.playing = True
    assert after(1) == 0


def test_speed_stays_within_its_range():
    playback, _ = playing(live=False)
    for step, limit in ((1, 64), (-1, 0.25)):
        for _ in range(12):
            playback.change_speed(step)
        assert playback.speed == limit


def test_a_rewound_live_view_follows_again_when_it_catches_up():
    playback, after = playing(live=True)
    playback.toggle()
    assert after(30) == 41
    playback.toggle()
    playback.speed = 8
    assert after(1) == 49
    assert not playback.following
    assert after(5) == 77
    assert playback.following


@pytest.mark.parametrize(("text", "seconds"), [("90", 90), ("12:30", 750), ("1:02:30.5", 3750.5), (" 7s ", 7)])
def test_times_as_people_write_them(text, seconds):
    assert parse_moment(text, 0, 4000) == seconds


@pytest.mark.parametrize("text", ["", "-3", "nan", "1:2:3:4", "noon"])
def test_what_is_no_time_is_refused(text):
    with pytest.raises(InputError, match="is not a time"):
        parse_moment(text, 0, 4000)


def test_a_long_recording_is_indexed_once_and_a_damaged_index_is_rebuilt(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    path, lists = tmp_path / "x.parquet", sources(1, nodes=8, seconds=1600)
    write_parquet([block(source) for source in lists], path)
    whole = folded(event for source in lists for event in source)
    early = folded(event for source in lists for event in source if event.time <= START + 1500)

    def replay():
        timeline = Timeline.of(path)
        assert timeline.read_all() == whole
        assert Cursor(timeline).seek(START + 1500) == early
        timeline.build_index()
        return timeline

    replay()
    [index] = (tmp_path / "cache" / "workbench" / "indexes").iterdir()
    timeline = Timeline.of(path)
    assert 0 < timeline.checkpoints.before(START + 1500).blocks < timeline.checkpoints.known[-1].blocks
    assert [(b.start, b.end) for b in timeline.blocks] == [(b.start, b.end) for b in open_recording(path)]
    for in_a_checkpoint_then_in_the_table in (40, -20):
        damaged = bytearray(index.read_bytes())
        damaged[in_a_checkpoint_then_in_the_table] ^= 1
        index.write_bytes(damaged)
        replay()
        assert index.read_bytes() != damaged
    made = index.stat().st_ino
    assert not replay().checkpoints.damaged
    assert index.stat().st_ino == made
