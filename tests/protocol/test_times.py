import time
from datetime import UTC, datetime

import pytest

from workbench.protocol.errors import InputError
from workbench.protocol.times import clock_time, duration_s, parse_window
from workbench.session.replay.playback import parse_moment


@pytest.fixture(autouse=True)
def _berlin():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


def utc(day, hour, minute=0):
    return datetime(2026, 3, day, hour, minute, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90s", 90),
        ("90", 90),
        ("500ms", 0.5),
        (".5s", 0.5),
        ("10m", 600),
        (" 8H", 28800),
        ("1h30m", 5400),
        ("1.5 h", 5400),
        ("7d", 604800),
    ],
)
def test_durations(text, seconds):
    assert duration_s(text) == seconds


def test_a_night_is_the_last_one_and_may_be_short_of_an_hour():
    assert parse_window("22:00", "06:00", utc(10, 8)) == (utc(9, 21), utc(10, 5))
    assert parse_window("22:00", "06:00", utc(29, 8)) == (utc(28, 21), utc(29, 4))
    assert parse_window("22:00", "06:00", utc(10, 2)) == (utc(9, 21), utc(10, 2))
    assert parse_window("8h", "30m", utc(10, 8)) == (utc(10, 0), utc(10, 7, 30))
    assert parse_window("9:00", None, utc(10, 8)) == (utc(10, 8), None)


def test_iso_times_are_local_unless_they_name_a_zone():
    assert clock_time("2026-03-09T22:00") == clock_time("2026-03-09 21:00z") == utc(9, 21)
    assert clock_time("2026-03-09T23:00:00+02:00") == utc(9, 21)
    assert clock_time("17:52:50", after=utc(9, 16)) == utc(9, 16, 52) + 50


@pytest.mark.parametrize(
    ("since", "until", "words"),
    [
        *(
            (text, None, "is not a time")
            for text in ("", "yesterday", "-5m", "25:00", "2026-13-01", "nan", "1e9", "5us")
        ),
        ("2027-01-01", None, "later than now"),
        ("10m", "20m", "is not after"),
    ],
)
def test_what_is_refused(since, until, words):
    with pytest.raises(InputError, match=words):
        parse_window(since, until, utc(10, 8))


@pytest.mark.parametrize(
    ("text", "clock_first", "moment"),
    [
        ("3:15", False, utc(9, 21) + 20 + 195),
        ("1h30m", True, utc(9, 22, 30) + 20),
        ("3:15", True, utc(10, 2, 15)),
        ("T3:15", False, utc(10, 2, 15)),
        ("03:15:00", False, utc(10, 0, 15) + 20),
        ("23:52:50", False, utc(9, 22, 52) + 50),
        ("12:30", True, utc(9, 21) + 20 + 750),
        ("T22:00", False, utc(9, 21) + 20),
        ("2026-03-10T01:00", False, utc(10, 0)),
    ],
)
def test_a_time_in_a_recording_is_an_offset_or_on_the_clock(text, clock_first, moment):
    assert parse_moment(text, utc(9, 21) + 20, utc(10, 5), clock_first=clock_first) == moment


@pytest.mark.parametrize("text", ["17:52:50", "T12:30", "99999", "2026-03-08T23:00"])
def test_a_time_outside_the_recording_is_refused_with_its_span(text):
    with pytest.raises(InputError, match="from 2026-03-09 22:00:00 to 2026-03-10 06:00:00"):
        parse_moment(text, utc(9, 21), utc(10, 5))


def test_the_repeated_hour_of_daylight_saving_has_two_of_each_time():
    first, second = (datetime(2026, 10, 25, hour, 15, tzinfo=UTC).timestamp() for hour in (0, 1))
    assert parse_window("02:15", None, second + 600) == (second, None)
    assert parse_window("02:15", None, second - 600) == (first, None)
    assert parse_window("02:45", "02:15", second + 600) == (first + 1800, second)
    assert clock_time("2026-10-25T02:15+01:00") == second
    with pytest.raises(InputError, match=r"02:15:00\+02:00 or 2026-10-25T02:15:00\+01:00"):
        clock_time("2026-10-25T02:15")
