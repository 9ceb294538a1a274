"""Which of many peers is behind the others by more than noise explains.

Rates are compared as logarithms. In each trial (one benchmark on one model of device) a subject's gap is its distance
from its peers' median. The noise is the larger of how much the peers scatter and how unsure its own mean is. Gaps are
then averaged over trials, each weighted by its precision. What every device keeps from trial to trial does not average
away, so the scatter of those averages counts as noise too. The threshold grows with the number of comparisons.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

Subject = TypeVar("Subject", bound=Hashable)

LEAST_GAP = -math.log(1 - 0.02)
_FALSE_ALARMS = 0.005  # for a whole fleet, in each of the two tests
# Healthy GPUs differ by about this much, even where a few peers happen to agree more closely.
_LEAST_TRIAL_NOISE = 0.008
_LEAST_LASTING_NOISE = 0.004
_MANY = 32


class LogRate(NamedTuple):
    log_rate: float
    error: float  # the standard error, as a fraction


class Slowdown(NamedTuple):
    trial: int
    size: float  # positive is behind
    noise: float


@dataclass(frozen=True)
class Straggler(Generic[Subject]):
    subject: Subject
    overall: float | None  # its average gap, if that is what marks it
    worst: Slowdown
    gaps: Sequence[Slowdown]


class PeerComparison(Generic[Subject]):
    """How far each subject is behind its peers in one trial, and the noise in that. A lone subject has no standing."""

    def __init__(self, readings: Mapping[Subject, LogRate]) -> None:
        self.gaps: dict[Subject, tuple[float, float]] = {}
        if len(readings) > 1:
            usual_error = statistics.median(each.error for each in readings.values()) / math.sqrt(len(readings) - 1)
            against = _against_peers([each.log_rate for each in readings.values()])
            for (subject, reading), (middle, scatter) in zip(readings.items(), against, strict=True):
                noise = max(scatter, math.hypot(reading.error, usual_error), _LEAST_TRIAL_NOISE)
                self.gaps[subject] = middle - reading.log_rate, noise
        self.behind = {subject for subject, (size, _) in self.gaps.items() if size >= LEAST_GAP}


def find_stragglers(trials: Sequence[PeerComparison[Subject]]) -> list[Straggler[Subject]]:
    averages = _averages(trials)
    if not averages:
        return []
    overall_z, single_z = _threshold(len(averages)), _threshold(sum(len(trial.gaps) for trial in trials))
    sizes = [size for size, _ in averages.values()]
    lasting = _against_peers(sizes) if len(sizes) > 2 else [(0.0, 0.0)] * len(sizes)
    suspects, found = set[Subject]().union(*(trial.behind for trial in trials)), []
    for (subject, (size, error)), (_, scatter) in zip(averages.items(), lasting, strict=True):
        if subject not in suspects:
            continue
        own = [Slowdown(number, *trial.gaps[subject]) for number, trial in enumerate(trials) if subject in trial.gaps]
        overall = size >= LEAST_GAP and size > overall_z * max(scatter, math.hypot(error, _LEAST_LASTING_NOISE))
        marked = [gap for gap in own if gap.size >= LEAST_GAP and gap.size > single_z * gap.noise]
        if overall or marked:
            worst = max(marked, key=lambda gap: gap.size) if marked else max(own, key=lambda gap: gap.size / gap.noise)
            found.append(Straggler(subject, size if overall else None, worst, own))
    return found


def _against_peers(values: Sequence[float]) -> list[tuple[float, float]]:
    """For each value, the median and the scatter of the others. Few peers understate scatter, so it is widened."""
    if len(values) > _MANY:
        return [_centre(values)] * len(values)
    widening = math.sqrt(1 + 4 / (len(values) - 1))
    centres = (_centre([*values[:index], *values[index + 1 :]]) for index in range(len(values)))
    return [(middle, scatter * widening) for middle, scatter in centres]


def _centre(values: Sequence[float]) -> tuple[float, float]:
    middle = statistics.median(values)
    return middle, 1.4826 * statistics.median([abs(value - middle) for value in values])


def _averages(trials: Sequence[PeerComparison[Subject]]) -> dict[Subject, tuple[float, float]]:
    """Each subject's mean gap, weighted by precision, and the error of that mean."""
    sums: dict[Subject, list[float]] = defaultdict(lambda: [0.0, 0.0])
    for trial in trials:
        for subject, (size, noise) in trial.gaps.items():
            own, precision = sums[subject], 1 / (noise * noise)
            own[0] += size * precision
            own[1] += precision
    return {subject: (weighted / precision, precision**-0.5) for subject, (weighted, precision) in sums.items()}


def _threshold(comparisons: int) -> float:
    return statistics.NormalDist().inv_cdf(1 - _FALSE_ALARMS / comparisons)
