import time
from datetime import UTC, datetime

import pytest

from workbench.protocol.errors import InputError
from workbench.protocol.times import clock_time, duration_s, parse_window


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
    [("90s", 90), ("90", 90), ("10m", 600), (" 8H", 28800), ("1h30m", 5400), ("1.5 h", 5400), ("7d", 604800)],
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
            for text in ("", "yesterday", "-5m", "25:00", "2026-13-01", "nan", "1e9", "5ms")
        ),
        ("2027-01-01", None, "later than now"),
        ("10m", "20m", "is not after"),
    ],
)
def test_what_is_refused(since, until, words):
    with pytest.raises(InputError, match=words):
        parse_window(since, until, utc(10, 8))
