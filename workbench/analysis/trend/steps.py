"""Where series step from one level to another. Values are logarithms, so a difference is a fraction.

Each series is split greedily into more levels than it can have. The weakest step is then taken out, again and again,
until all that remain pass a t test against the scatter about the levels.
"""

import math
import statistics
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from workbench.analysis.stats.student_t import t_quantile

LEAST_NOISE = 0.003
_LEAST_STEP = 0.02  # twice this for a step that only the last value shows
_FALSE_ALARMS = 0.02  # of steady trends, over all their series, before `_LEAST_STEP` removes some
_CHANCE_DEVIATIONS = 10  # a step this many times a series' noise does not arise in it by chance
_MOST_STEPS = 12
_ONE_OFF_DEVIATIONS = 5
_LEAST_ONE_OFF = 0.06


class Fit(NamedTuple):
    """Positions count the values as they were given."""

    steps: tuple[int, ...]  # the first position of each level but the first
    levels: tuple[float, ...]
    one_offs: tuple[int, ...]
    noise: float | None  # the standard deviation about the levels
    freedom: int


def fit_steps(every: Sequence[Sequence[float]], *, peers: Sequence[bool]) -> list[Fit]:
    """`peers` marks the series that are measured on their own, and not worked out from the others."""
    all_series = [_Series(values) for values in every]
    independent = [series for series, is_peer in zip(all_series, peers, strict=True) if is_peer]
    noises = [series.noise(series.split(1)) for series in independent]
    deviations = [math.sqrt(each.variance) for each in noises]
    prior = _noise_prior(noises)
    return [series.fit(prior, deviations) for series in all_series]


class _Noise(NamedTuple):
    variance: float
    freedom: int


def _noise_prior(noises: Sequence[_Noise]) -> _Noise:
    """Ten runs say little of one figure's noise, but figures whose noise is alike can share what they know.

    As in Smyth's moderated t test (2004), the prior has more degrees of freedom the closer the variances are.
    """
    known = [each for each in noises if each.freedom >= 3]
    if len(known) < 2:
        return _Noise(0.0, 0)
    # Choosing the best split takes about two more degrees of freedom, and a mean of logarithms is low by 1 / freedom.
    logs = [
        math.log(max(variance * freedom / (freedom - 2), LEAST_NOISE**2)) + 1 / freedom for variance, freedom in known
    ]
    by_chance = statistics.fmean(2 / (each.freedom - 1) for each in known)
    excess = statistics.variance(logs) - by_chance
    most = (len(known) - 1) * statistics.fmean(each.freedom for each in known) / 2
    return _Noise(math.exp(statistics.fmean(logs)), int(min(most, 2 / excess) if excess > 0 else most))


def _one_offs(values: Sequence[float]) -> list[int]:
    """Values far from both neighbours, on the same side. Left in, one would pass for noise and hide a step."""
    if len(values) < 5:
        return []
    # From the steps between neighbours, so that a change of level does not count as noise.
    noise = 1.05 * statistics.median(abs(second - first) for first, second in pairwise(values))
    least = max(_LEAST_ONE_OFF, _ONE_OFF_DEVIATIONS * noise)
    found: list[int] = []
    for index, value in enumerate(values[:-1]):
        neighbours = (values[index - 1], values[index + 1]) if index else values[1:3]
        if index - 1 not in found and (value < min(neighbours) - least or value > max(neighbours) + least):
            found.append(index)
    return found


class _Series:
    def __init__(self, values: Sequence[float]) -> None:
        self._one_offs = _one_offs(values)
        self._positions = [index for index in range(len(values)) if index not in self._one_offs]
        self._values = [values[index] for index in self._positions]
        self._sums = [0.0, *accumulate(self._values)]
        self._count = len(self._values)

    def fit(self, prior: _Noise, deviations: Sequence[float]) -> Fit:
        steps = self.split(min(_MOST_STEPS, self._count // 4))
        while steps:
            steps = self._refined(steps)
            strengths = self._strengths(steps, prior, deviations)
            if min(strengths) >= 1:
                break
            del steps[strengths.index(min(strengths))]
        noise = self.noise(steps)
        return Fit(
            steps=tuple(self._positions[step] for step in steps),
            levels=tuple(self._mean(*span) for span in self._spans(steps)) if self._count else (),
            one_offs=tuple(self._one_offs),
            noise=math.sqrt(noise.variance) if noise.freedom > 0 else None,
            freedom=noise.freedom,
        )

    def split(self, count: int) -> list[int]:
        steps: list[int] = []
        for _ in range(count):
            if not (splits := [found for span in self._spans(steps) if (found := self._best_split(*span))]):
                break
            steps = sorted([*steps, max(splits)[1]])
        return steps

    def noise(self, steps: Sequence[int]) -> _Noise:
        freedom = self._count - len(steps) - 1
        if freedom < 1:
            return _Noise(0.0, 0)
        spans = ((self._values[start:end], self._mean(start, end)) for start, end in self._spans(steps))
        return _Noise(math.fsum((value - mean) ** 2 for values, mean in spans for value in values) / freedom, freedom)

    def _spans(self, steps: Sequence[int]) -> list[tuple[int, int]]:
        return list(pairwise([0, *steps, self._count]))

    def _mean(self, start: int, end: int) -> float:
        return (self._sums[end] - self._sums[start]) / (end - start)

    def _contrast(self, start: int, step: int, end: int) -> float:
        """The step's size over its standard error, were the noise 1."""
        return abs(self._mean(step, end) - self._mean(start, step)) / math.sqrt(1 / (step - start) + 1 / (end - step))

    def _best_split(self, start: int, end: int) -> tuple[float, int] | None:
        """A level has two values at least, except that the last may have only begun."""
        last = end - 1 if end == self._count else end - 2
        return max(((self._contrast(start, step, end), step) for step in range(start + 2, last + 1)), default=None)

    def _refined(self, steps: Sequence[int]) -> list[int]:
        edges = [0, *steps, self._count]
        for index in range(1, len(edges) - 1):
            if best := self._best_split(edges[index - 1], edges[index + 1]):
                edges[index] = best[1]
        return edges[1:-1]

    def _strengths(self, steps: Sequence[int], prior: _Noise, deviations: Sequence[float]) -> list[float]:
        """For each step, how many times over it passes."""
        own = self.noise(steps)
        freedom = own.freedom + prior.freedom
        shared = (own.variance * own.freedom + prior.variance * prior.freedom) / freedom
        # The others' noise may raise a series' own, but never lower it.
        deviation = math.sqrt(max(own.variance, shared, LEAST_NOISE**2))
        strengths = []
        for (start, step), (_, end) in pairwise(self._spans(steps)):
            size = abs(self._mean(step, end) - self._mean(start, step))
            # A step is more likely to be chance, the more series are noisy enough to show one of its size.
            rivals = max(1, sum(each > size / _CHANCE_DEVIATIONS for each in deviations))
            tries = rivals * (self._count - 2) ** min(2, len(steps))
            least_t = t_quantile(1 - _FALSE_ALARMS / 2 / tries, freedom)
            least_size = _LEAST_STEP if end - step > 1 else 2 * _LEAST_STEP
            strengths.append(min(self._contrast(start, step, end) / deviation / least_t, size / least_size))
        return strengths
