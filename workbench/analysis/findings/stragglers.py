"""GPUs and nodes that are behind their peers on the same work."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from workbench.analysis.cache import BenchmarkAnalysis
from workbench.analysis.findings.context import FindingContext
from workbench.analysis.findings.throttling import REASONS
from workbench.analysis.jobs import JobResult
from workbench.analysis.outliers import LogRate, PeerComparison, Straggler, find_stragglers
from workbench.analysis.results import FAILURES, Finding
from workbench.state.history import Place
from workbench.state.trimmed_stats import TrimmedStats

_OBSERVATIONS = 3


class _PeerGroup:
    """One benchmark on one model of device."""

    def __init__(self, bench: str, jobs: dict[Place, list[JobResult]], context: FindingContext) -> None:
        self.bench = bench
        self.jobs = jobs
        self._readings = {place: reading for place, own in jobs.items() if (reading := _reading(own))}
        self.nodes = PeerComparison(_by_node(self._readings, context))
        self._devices: tuple[Mapping[str, float], PeerComparison[Place]] | None = None

    def devices(self, excused: Mapping[str, float]) -> PeerComparison[Place]:
        """What a whole node lacks is `excused`, and not blamed on each of its GPUs again."""
        if self._devices is None or self._devices[0] != excused:
            readings = {
                place: LogRate(reading.log_rate + excused.get(place[0], 0), reading.error)
                for place, reading in self._readings.items()
                if place[1] is not None
            }
            self._devices = excused, PeerComparison(readings)
        return self._devices[1]


def slow_parts(context: FindingContext) -> Iterator[Finding]:
    trials = context.from_each(_trials)
    slow_nodes = find_stragglers([trial.nodes for trial in trials])
    for node in slow_nodes:
        jobs = [
            job
            for number in _blamed(node)
            for place, own in trials[number].jobs.items()
            if place[0] == node.subject
            for job in own
        ]
        message = f"{node.subject} ran {_shortfall(node, trials)}."
        remedy = "Look for other work on it, and compare its CPU governor, memory, BIOS and cooling with its peers'."
        yield Finding(
            "slow_node",
            "warning",
            message,
            remedy,
            *context.span(jobs),
            node.subject,
            None,
            trials[node.worst.trial].bench,
        )

    excused: list[dict[str, float]] = [{} for _ in trials]
    for node in slow_nodes:
        for gap in node.gaps:
            excused[gap.trial][node.subject] = gap.size
    for device in find_stragglers(list(map(_PeerGroup.devices, trials, excused))):
        (name, gpu), worst = device.subject, trials[device.worst.trial]
        cause = _cause(worst, device.subject)
        message = (
            f"{name} {'CPU slot' if context.on_cpu(name) else 'GPU'} {gpu} ran {_shortfall(device, trials)}{cause}."
        )
        remedy = (
            "Mend its cooling or power, and run again."
            if cause
            else "Move it to another slot: if the slowness follows it, return it."
        )
        span = context.span(job for gap in _blamed(device) for job in trials[gap].jobs[device.subject])
        yield Finding("slow_gpu", "warning", message, remedy, *span, name, gpu, worst.bench)


def _trials(analysis: BenchmarkAnalysis, context: FindingContext) -> list[_PeerGroup]:
    alike: dict[tuple[object, ...], dict[Place, list[JobResult]]] = defaultdict(dict)
    for job in analysis.jobs:
        if len(job.nodes) == 1 and job.status not in FAILURES and job.leader.rates.count:
            work = job.leader.start.config if job.leader.start else None
            key = work, job.ngpu, job.gpu is None, context.model(job.nodes[0], job.gpu)
            alike[key].setdefault((job.nodes[0], job.gpu), []).append(job)
    return [_PeerGroup(analysis.bench, jobs, context) for jobs in alike.values()]


def _reading(jobs: Sequence[JobResult]) -> LogRate | None:
    rates = TrimmedStats.pooled([job.leader.rates for job in jobs])
    if rates.count < _OBSERVATIONS or (own := rates.summary()) is None or own.mean <= 0:
        return None
    # Trimming and so few values both understate the error.
    return LogRate(math.log(own.mean), own.sem / own.mean * math.sqrt(1 + 6 / (rates.count - 2)))


def _by_node(places: Mapping[Place, LogRate], context: FindingContext) -> dict[str, LogRate]:
    """A node's median device. A node with one GPU is no more than that GPU, and is judged as such."""
    own: dict[str, dict[int | None, LogRate]] = defaultdict(dict)
    for (node, gpu), reading in places.items():
        own[node][gpu] = reading
    return {
        node: LogRate(
            # The upper median, so that one slow GPU of two does not make a slow node.
            statistics.median_high(each.log_rate for each in readings.values()),
            statistics.median(each.error for each in readings.values()) / math.sqrt(len(readings)),
        )
        for node, readings in own.items()
        if len(readings) > 1 or None in readings or context.on_cpu(node)
    }


def _blamed(straggler: Straggler[Any]) -> list[int]:
    """The trials in which it was clearly behind, which say since when."""
    return [gap.trial for gap in straggler.gaps if gap.size >= (straggler.overall or straggler.worst.size) / 2]


def _shortfall(straggler: Straggler[Any], trials: Sequence[_PeerGroup]) -> str:
    text = f"{trials[straggler.worst.trial].bench} {_percent(straggler.worst.size)} below its peers"
    if (
        straggler.overall
        and len(straggler.gaps) > 1
        and (mean := statistics.fmean(gap.size for gap in straggler.gaps)) > 0
    ):
        text += f", and {_percent(mean)} below on average over {len(straggler.gaps)} benchmarks"
    return text


def _percent(gap: float) -> str:
    return f"{1 - math.exp(-gap):.{1 if gap < 0.1 else 0}%}"


def _cause(trial: _PeerGroup, place: Place) -> str:
    usages = {
        at: job.leader.usage[at[1]]
        for at, jobs in trial.jobs.items()
        for job in jobs
        if at[1] in job.leader.usage and at[1] is not None
    }
    own = usages.pop(place, None)
    others = [usage for usage in usages.values() if usage.measured]
    if not own or not own.measured or not others:
        return ""
    for reason, words in REASONS.items():
        share = own.throttled.get(reason, 0) / own.measured
        if share > 0.2 + statistics.median(each.throttled.get(reason, 0) / each.measured for each in others):
            theirs = [each.hottest_c for each in others if each.hottest_c is not None]
            heat = ""
            if "thermal" in reason and theirs and own.hottest_c is not None:
                heat = f", at {own.hottest_c:.0f} °C against their {statistics.median(theirs):.0f} °C"
            return f"; {words} {share:.0%} of that time{heat}"
    return ""
