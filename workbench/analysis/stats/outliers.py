"""Which of many peers is behind the others by more than noise explains.

Values are compared as logarithms, with higher better. A subject is tested in each trial (one measurement on one model
of device), and on its average over all trials. It is named if its gap is too large for a healthy fleet's scatter, or,
by Student's t, for the scatter that its own peers show. Both thresholds grow with the number of comparisons.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import msgspec

from workbench.analysis.stats.norm import GROUP_WIDTH, fastest_group
from workbench.analysis.stats.student_t import t_quantile

Subject = TypeVar("Subject", bound=Hashable)

LEAST_GAP = -math.log(1 - 0.02)
HEALTHY_SCATTER = 0.015  # between healthy GPUs of one model
_FALSE_ALARMS = 0.005  # for a whole fleet, in each of the tests
# Healthy GPUs differ by at least this much, even where a few peers happen to agree more closely.
_LEAST_TRIAL_SCATTER = 0.008
_LEAST_LASTING_SCATTER = 0.004


class LogValue(msgspec.Struct, frozen=True, gc=False):
    log: float
    error: float  # the standard error, as a fraction


class Slowdown(NamedTuple):
    trial: int
    size: float  # positive is behind


@dataclass(frozen=True)
class Straggler(Generic[Subject]):
    subject: Subject
    overall: float | None  # its average gap, if that is what marks it
    worst: Slowdown
    gaps: Sequence[Slowdown]


class PeerComparison(Generic[Subject]):
    """How far each subject is behind its peers. `least_scatter` is for work that varies more than a GPU's does."""

    def __init__(
        self,
        values: Mapping[Subject, LogValue],
        least_scatter: float = _LEAST_TRIAL_SCATTER,
        width: float = GROUP_WIDTH,
    ) -> None:
        self.values = values if len(values) > 1 else {}
        self.least_scatter = least_scatter
        self.norm = self.scatter = self.usual_error = self._limit = self._sum = self._squares = 0.0
        self._count = 0
        if not self.values:
            return
        self.usual_error = statistics.median([each.error for each in values.values()])
        healthy = max(HEALTHY_SCATTER, least_scatter, self.usual_error)
        group = fastest_group([each.log for each in values.values()], max(width, 5 * healthy))
        self.norm = statistics.median_high(group)
        self.scatter = 1.4826 * statistics.median([abs(value - self.norm) for value in group])
        # The peers that a subject is held against are those that are not clearly out themselves.
        self._limit = max(3 * healthy, 4 * self.scatter)
        core = [offset for each in values.values() if abs(offset := each.log - self.norm) <= self._limit]
        self._count, self._sum, self._squares = len(core), math.fsum(core), math.fsum(each * each for each in core)

    def gap(self, subject: Subject) -> float:
        return self._against_peers(subject)[0]

    def behind(self, false_alarms: float) -> list[Subject]:
        """`false_alarms` is the chance of naming any one healthy subject."""
        normal_z, named = statistics.NormalDist().inv_cdf(1 - false_alarms), []
        for subject, value in self.values.items():
            if self.norm - value.log < LEAST_GAP / 2:
                continue
            gap, peers, scatter = self._against_peers(subject)
            scatter = max(scatter, self.least_scatter, self.usual_error)
            noise = math.sqrt(max(scatter, value.error) ** 2 + scatter**2 / peers)
            bar = normal_z * max(noise, HEALTHY_SCATTER * math.sqrt(1 + 1 / peers))
            if peers > 1:
                bar = min(bar, t_quantile(1 - false_alarms, peers - 1) * noise)
            if gap > max(LEAST_GAP, bar):
                named.append(subject)
        return named

    def _against_peers(self, subject: Subject) -> tuple[float, int, float]:
        """The gap to the peers' mean, their number and their standard deviation."""
        offset = self.values[subject].log - self.norm
        count, total, squares = self._count, self._sum, self._squares
        if abs(offset) <= self._limit:
            count, total, squares = count - 1, total - offset, squares - offset * offset
        if not count:
            return -offset, 1, 0.0
        variance = (squares - total * total / count) / (count - 1) if count > 1 else 0.0
        return total / count - offset, count, math.sqrt(max(0.0, variance))


def find_stragglers(trials: Sequence[PeerComparison[Subject]]) -> list[Straggler[Subject]]:
    comparisons = sum(len(trial.values) for trial in trials)
    if not comparisons:
        return []
    marked: dict[Subject, list[int]] = defaultdict(list)
    for number, trial in enumerate(trials):
        for subject in trial.behind(_FALSE_ALARMS / comparisons):
            marked[subject].append(number)
    averaged = PeerComparison(_averages(trials), _LEAST_LASTING_SCATTER)
    lasting = dict.fromkeys(averaged.behind(_FALSE_ALARMS / len(averaged.values)))
    found = []
    for subject in {**marked, **lasting}:
        gaps = [Slowdown(number, trial.gap(subject)) for number, trial in enumerate(trials) if subject in trial.values]
        if subject in marked:
            worst = max((gap for gap in gaps if gap.trial in marked[subject]), key=lambda gap: gap.size)
        else:
            worst = max(gaps, key=lambda gap: gap.size / _noise(trials[gap.trial], subject))
        found.append(Straggler(subject, averaged.gap(subject) if subject in lasting else None, worst, gaps))
    return found


def _noise(trial: PeerComparison[Subject], subject: Subject) -> float:
    return max(trial.scatter, trial.least_scatter, trial.usual_error, trial.values[subject].error)


def _averages(trials: Sequence[PeerComparison[Subject]]) -> dict[Subject, LogValue]:
    """Each subject's mean distance from the norm, weighted by precision, and the error of that mean."""
    sums: dict[Subject, list[float]] = defaultdict(lambda: [0.0, 0.0])
    for trial in trials:
        shared_noise = max(trial.scatter, trial.least_scatter, trial.usual_error)
        for subject, value in trial.values.items():
            own, precision = sums[subject], max(shared_noise, value.error) ** -2
            own[0] += (value.log - trial.norm) * precision
            own[1] += precision
    return {subject: LogValue(total / precision, precision**-0.5) for subject, (total, precision) in sums.items()}
