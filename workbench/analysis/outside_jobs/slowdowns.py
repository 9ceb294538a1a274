"""The stretches in which all of a job's GPUs fell together."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from workbench.analysis.outside_jobs.job import Job
from workbench.analysis.outside_jobs.readings import Flags, Values, mean, overall_median, runs
from workbench.analysis.outside_jobs.surroundings import Surroundings, surroundings
from workbench.protocol.throttling import LOADED_PCT
from workbench.state.fold import State

Reading = Literal["util", "power"]
_OF_BEFORE = 0.75  # a fall is to under this share of what the job had held
_FALLEN_GPU, _FALLEN_SHARE = 0.9, 0.75  # so many of its GPUs must each be under that share of their own level
_SMOOTHED_S, _HELD_S = 30.0, 300.0
_PAUSED_PCT = 10
# An evaluation looks like a short slowdown, and a checkpoint like a pause. So the least length depends on the evidence.
SHORTEST_S, _UNDER_STRAIN_S, _ANY_S = 120.0, 180.0, 600.0
_LONGEST_EVALUATION_S = 1200.0
_ALIKE = 1.5  # lengths, or the times between starts, that differ by less than this factor
_ALIKE_PCT = 15


class Slowdown(NamedTuple):
    """The utilization and the power are those of the mean GPU, before and during it."""

    reading: Reading  # the one that shows it
    start: float
    end: float
    is_open: bool  # it lasted until the job, or the recording, ended
    util_pct: tuple[float, float]
    power_w: tuple[float, float]
    around: Surroundings


class _Fall(NamedTuple):
    columns: slice
    length_s: float
    util_pct: float  # of the median GPU
    is_open: bool


def slowdowns(job: Job, state: State) -> Iterator[Slowdown]:
    """GPUs that wait for the network stay busy, so a fall may show only in their power."""
    if job.end - job.start < 1.5 * SHORTEST_S:
        return
    util, power = (np.where(job.waiting, np.nan, mean(each)) for each in (job.util_pct, job.power_w))
    held_util = _held(job, util)
    was_loaded = held_util >= LOADED_PCT
    is_low = was_loaded & (_smoothed(job, util) < _OF_BEFORE * held_util)
    if (is_low := is_low | (was_loaded & (_smoothed(job, power) < _OF_BEFORE * _held(job, power)))).any():
        falls = [_fall(job, run) for run in runs(is_low & ~job.waiting, int(_SMOOTHED_S // job.grid.width_s))]
        judged = (_judged(job, state, fall, falls, is_low) for fall in falls if fall.length_s >= SHORTEST_S)
        yield from filter(None, judged)


def _smoothed(job: Job, values: Values) -> Values:
    reach = int(_SMOOTHED_S / 2 // job.grid.width_s)
    return mean(sliding_window_view(np.pad(values, reach, constant_values=np.nan), 2 * reach + 1), axis=1)


def _held(job: Job, values: Values) -> Values:
    """For each bucket, the highest level that had been held for a while before it."""
    length = max(1, min(int(_HELD_S // job.grid.width_s), len(values) // 4))
    levels = mean(sliding_window_view(np.pad(values, (length, 0), constant_values=0), length), axis=1)
    held: Values = np.fmax.accumulate(levels[:-1])
    return held


def _fall(job: Job, columns: slice) -> _Fall:
    start, end = job.span(columns)
    return _Fall(columns, end - start, overall_median(job.util_pct[:, columns]), job.reaches_end(columns))


def _judged(job: Job, state: State, fall: _Fall, falls: Sequence[_Fall], is_low: Flags) -> Slowdown | None:
    during = fall.columns
    before = np.flatnonzero(~is_low[: during.start] & ~job.waiting[: during.start])
    before = before[mean(job.util_pct[:, before]) >= LOADED_PCT][-max(2, int(2 * _HELD_S // job.grid.width_s)) :]
    levels: dict[Reading, tuple[float, float]] = {}
    shown_by: list[Reading] = []
    readings: dict[Reading, Values] = {"util": job.util_pct, "power": job.power_w}
    for reading, values in readings.items():
        was, now = mean(values[:, before], axis=1), mean(values[:, during], axis=1)
        levels[reading] = overall_median(mean(values[:, before])), overall_median(mean(values[:, during]))
        has_fallen = levels[reading][1] < _OF_BEFORE * levels[reading][0]
        if has_fallen and (now < _FALLEN_GPU * was).sum() >= _FALLEN_SHARE * (~np.isnan(now + was)).sum():
            shown_by.append(reading)
    if not shown_by:
        return None
    start, end = job.span(during)
    around = surroundings(job, state, before, during)
    if not _lasts(job, fall, around.is_strained) or _is_routine(fall, falls, around.is_strained):
        return None
    end = job.end if fall.is_open else end
    return Slowdown(shown_by[0], start, end, fall.is_open, levels["util"], levels["power"], around)


def _lasts(job: Job, fall: _Fall, is_strained: bool) -> bool:
    if fall.length_s >= _ANY_S - job.grid.width_s:
        return True
    is_much_of_the_job = 3 * fall.length_s >= job.end - job.start
    return fall.util_pct >= _PAUSED_PCT and (is_much_of_the_job or (is_strained and fall.length_s >= _UNDER_STRAIN_S))


def _is_routine(fall: _Fall, falls: Sequence[_Fall], is_strained: bool) -> bool:
    """Evaluations come again and again, and each takes as long as the last."""
    alike = [each for each in falls if _are_alike(fall, each)]
    gaps = np.diff([each.columns.start for each in alike])
    is_regular = len(alike) >= 3 and gaps.max() <= _ALIKE * gaps.min()
    return is_regular or (len(alike) >= 2 and fall.length_s <= _LONGEST_EVALUATION_S and not is_strained)


def _are_alike(first: _Fall, second: _Fall) -> bool:
    shorter, longer = sorted((first, second), key=lambda each: each.length_s)
    is_cut_short = shorter is first and first.is_open
    is_as_long = is_cut_short or longer.length_s <= _ALIKE * shorter.length_s + _SMOOTHED_S
    return is_as_long and abs(first.util_pct - second.util_pct) <= _ALIKE_PCT
