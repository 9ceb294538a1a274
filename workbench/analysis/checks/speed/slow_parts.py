"""GPUs and nodes that are behind their peers on the same work, or behind what they reached earlier in it."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from workbench.analysis.cache import BenchmarkAnalysis
from workbench.analysis.checks.context import FindingContext
from workbench.analysis.measurements import Measurement, measurements_of
from workbench.analysis.results import Action, Code, Finding, Severity
from workbench.analysis.stats.drops import Drop, drop_in
from workbench.analysis.stats.outliers import LogValue, PeerComparison, Straggler, find_stragglers
from workbench.catalog import options_of
from workbench.catalog.base import Component
from workbench.protocol.throttling import REASONS
from workbench.state.history import Place

ERROR_SHARE = 0.1  # this far behind is an error
_LEAST_OBSERVATIONS = 3
_LOG_OF_ZERO = -50.0
# How much healthy parts differ, where that is more than in a GPU's own computing.
_SHARED_CPU_SCATTER = 0.1
_HOST_BOUND_SCATTER = 0.02
_LEAST_SCATTER = 0.008
REMEDIES: dict[Component, tuple[Action, str]] = {
    "compute": ("replace", "Move it to another slot: if the slowness follows it, return it."),
    "memory": ("replace", "Check its memory clock and temperature; if both are normal, return it."),
    "pcie": ("fix", "Check its PCIe link, riser and NUMA node: nvidia-smi -q, and nvidia-smi topo -m."),
    "nvlink": ("fix", "Check its links to the other GPUs: nvidia-smi nvlink -s, and nvidia-smi topo -m."),
    "network": ("fix", "Check the network adapter nearest to it, with its cable and switch port: ibstat, ethtool."),
}
_NODE_REMEDY = "Look for other work on it, and compare its CPU governor, memory, BIOS and cooling with its peers'."


class _Trial:
    """One measurement on one model of device."""

    def __init__(
        self, measurements: Mapping[Place, Measurement], context: FindingContext, definition: str | None
    ) -> None:
        self.measurements = measurements
        self.example = example = next(iter(measurements.values()))
        self.on_shared_cpu = definition is not None and context.on_cpu(example.node)
        declared = options_of(definition)
        self.host_bound = declared is not None and declared.host_bound
        if self.on_shared_cpu:
            scatter = _SHARED_CPU_SCATTER
        elif self.host_bound or example.kind == "ticks" or example.component not in ("compute", "memory"):
            scatter = _HOST_BOUND_SCATTER
        else:
            scatter = _LEAST_SCATTER
        values = {place: value for place, each in measurements.items() if (value := _log_value(each))}
        self.devices = PeerComparison({place: each for place, each in values.items() if place[1] is not None}, scatter)
        self.nodes = PeerComparison(_by_node(values, context), scatter)
        self.drops = self._drops()

    def _drops(self) -> dict[Place, Drop]:
        drops = {place: drop for place, each in self.measurements.items() if (drop := drop_in(each))}
        if not drops or self.on_shared_cpu:
            return {}
        if self.example.steady or len(self.measurements) == 1:
            return drops
        # What nearly all do at once is the workload's nature, and so is a dip within what the others' values span.
        others = [each.std or 0.0 for place, each in self.measurements.items() if place not in drops]
        if len(others) < len(self.measurements) / 10:
            return {}
        return {place: drop for place, drop in drops.items() if drop.depth > 4 * statistics.median(others)}


def slow_parts(context: FindingContext) -> Iterator[Finding]:
    by_part: dict[Component, list[_Trial]] = defaultdict(list)
    for trial in context.from_each(_trials):
        if trial.example.component:
            by_part[trial.example.component].append(trial)
    for part, trials in by_part.items():
        found = dict(_behind_peers(context, part, trials))
        for trial in trials:
            for place, drop in trial.drops.items():
                found[place] = _with_drop(context, trial, place, drop, found.get(place))
            for place, each in trial.measurements.items():
                if each.kind == "rate" and each.value == 0 and not found.keys() & {place, (place[0], None)}:
                    message = f"{context.name_of(*place)} reported a rate of 0 in {each.bench}."
                    found[place] = _finding(
                        context, each, place, "error", message, context.span(each.jobs), unsure=True
                    )
        yield from found.values()


def _trials(analysis: BenchmarkAnalysis, context: FindingContext) -> list[_Trial]:
    alike: dict[tuple[object, ...], dict[Place, Measurement]] = defaultdict(dict)
    for each in analysis.derived(measurements_of):
        of_a_link = each.gpu is None and each.component in ("nvlink", "network")
        if len(each.nodes) == 1 and each.component and not each.failed and not of_a_link:
            job = each.jobs[0]
            work = job.leader.start.config if job.leader.start else None
            quantity = each.metric, each.labels, each.unit, each.higher_is_better
            key = quantity, work, job.ngpu, each.gpu is None, context.model(each.node, each.gpu)
            alike[key][each.node, each.gpu] = each
    return [_Trial(same, context, analysis.definition) for same in alike.values()]


def _log_value(measurement: Measurement) -> LogValue | None:
    value, running = measurement.value, measurement.jobs[0].status in ("running", "cancelled")
    if running and measurement.kind != "ticks" and measurement.observations < _LEAST_OBSERVATIONS:
        return None
    if value < 0 or (value == 0 and not measurement.higher_is_better):
        return None  # Ratios mean nothing here.
    log = math.log(value) if value else _LOG_OF_ZERO
    error = measurement.error
    if error is None:  # too few observations to tell
        error = 0.05 if value else 0.0
    return LogValue(log if measurement.higher_is_better else -log, error)


def _by_node(places: Mapping[Place, LogValue], context: FindingContext) -> dict[str, LogValue]:
    """A node's median device. A node with one GPU is no more than that GPU, and is judged as such."""
    own: dict[str, dict[int | None, LogValue]] = defaultdict(dict)
    for (node, gpu), value in places.items():
        own[node][gpu] = value
    return {
        node: LogValue(
            # The upper median, so that one slow GPU of two does not make a slow node.
            statistics.median_high([each.log for each in values.values()]),
            statistics.median([each.error for each in values.values()]) / math.sqrt(len(values)),
        )
        for node, values in own.items()
        if len(values) > 1 or None in values or context.on_cpu(node)
    }


def _behind_peers(
    context: FindingContext, part: Component, trials: Sequence[_Trial]
) -> Iterator[tuple[Place, Finding]]:
    """What a whole node lacks is not blamed on each of its GPUs again."""
    node_gaps: dict[str, dict[int, float]] = {}
    for node in find_stragglers([trial.nodes for trial in trials]):
        trial = trials[node.worst.trial]
        places = [place for place in trial.measurements if place[0] == node.subject]
        if all(trial.devices.gap(place) >= node.worst.size / 2 for place in places if place in trial.devices.values):
            node_gaps[node.subject] = {gap.trial: gap.size for gap in node.gaps}
            yield (node.subject, None), _straggler(context, trials, node, (node.subject, None), places[0])
    for device in find_stragglers([trial.devices for trial in trials]):
        excused = node_gaps.get(device.subject[0])
        if excused is None or device.worst.size > excused.get(device.worst.trial, 0) + ERROR_SHARE:
            yield device.subject, _straggler(context, trials, device, device.subject, device.subject)


def _straggler(
    context: FindingContext, trials: Sequence[_Trial], straggler: Straggler[Any], place: Place, example: Place
) -> Finding:
    trial, share = trials[straggler.worst.trial], straggler.worst.share
    measurement = trial.measurements[example]
    direction = "below" if measurement.higher_is_better else "worse than"
    message = f"{context.name_of(*place)} ran {measurement.title} {_percent(share)} {direction} its peers"
    if straggler.overall and len(straggler.gaps) > 1:
        mean = 1 - math.exp(-straggler.overall)
        message += f", and {_percent(mean)} behind on average over {len(straggler.gaps)} measurements"
    cause = _throttling(trial, example)
    # The trials in which it was clearly behind say since when.
    clear = [gap for gap in straggler.gaps if gap.size >= min(straggler.overall or math.inf, straggler.worst.size) / 2]
    jobs = [job for gap in clear if (own := trials[gap.trial].measurements.get(example)) for job in own.jobs]
    severity: Severity = "error" if share >= ERROR_SHARE - 1e-9 else "warning"
    span = context.span(jobs or measurement.jobs)
    # Where only work that waits for the host was slow, a core may be the cause as well as the GPU.
    unsure = all(trials[gap.trial].host_bound for gap in clear)
    finding = _finding(context, measurement, place, severity, f"{message}{cause}.", span, unsure=unsure)
    return replace(finding, action="fix", remedy="Check its cooling and power, and run again.") if cause else finding


def _with_drop(context: FindingContext, trial: _Trial, place: Place, drop: Drop, known: Finding | None) -> Finding:
    measurement = trial.measurements[place]
    unit = f" {measurement.unit}" if measurement.unit else ""
    minutes, seconds = divmod(round(drop.start - context.span(measurement.jobs)[0]), 60)
    message = (
        f"{context.name_of(*place)} slowed by {drop.depth:.0%} in {measurement.title}, {minutes}:{seconds:02} after it "
        f"started: from {drop.before:.4g} to {drop.during:.4g}{unit}{_throttling(trial, place)}."
    )
    # With no peer that kept its speed, the work itself may have changed.
    alone = len(trial.drops) == len(trial.measurements)
    finding = _finding(context, measurement, place, "warning" if alone else "error", message, drop[:2], unsure=True)
    if known is None or (known.bench == finding.bench and not alone):
        return finding
    return known if known.severity == "error" or alone else finding


def _finding(
    context: FindingContext,
    measurement: Measurement,
    place: Place,
    severity: Severity,
    message: str,
    span: tuple[float, float],
    *,
    unsure: bool = False,
) -> Finding:
    (node, gpu), part = place, measurement.component or "compute"
    code: Code = "slow_link" if part in ("network", "nvlink") else "slow_node" if gpu is None else "slow_gpu"
    action, remedy = REMEDIES[part]
    if code == "slow_node" or (code == "slow_gpu" and context.on_cpu(node)):
        action, remedy = "fix", _NODE_REMEDY if part != "pcie" else remedy
    elif action == "replace" and (unsure or severity != "error"):
        action, remedy = "retest", "Run it again, and watch its temperature and clocks. If it stays slow, return it."
    return Finding(code, severity, message, remedy, *span, node, gpu, measurement.bench, action=action, part=part)


def _percent(share: float) -> str:
    return f"{share:.{1 if share < 0.1 else 0}%}"


def _throttling(trial: _Trial, place: Place) -> str:
    """A clause that says how the GPU was held back more than its peers were, if it was."""
    usages = {
        at: job.leader.usage[at[1]]
        for at, measurement in trial.measurements.items()
        for job in measurement.jobs
        if at[1] is not None and at[1] in job.leader.usage and job.leader.node == at[0]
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
