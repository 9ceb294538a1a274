"""GPUs and nodes that are behind their peers on the same work, or behind what they reached earlier in it."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from workbench.analysis.cache import BenchmarkAnalysis
from workbench.analysis.checks.base import Fault, Span
from workbench.analysis.checks.context import CheckContext
from workbench.analysis.components import COMPONENTS
from workbench.analysis.measurements import Measurement
from workbench.analysis.peer_groups import FastDevices, PeerGroup, peer_groups
from workbench.analysis.results import Action, Severity
from workbench.analysis.stats.drops import Drop, drop_in
from workbench.analysis.stats.norm import CLEAR_LEAD
from workbench.analysis.stats.outliers import LogValue, PeerComparison, Straggler, find_stragglers
from workbench.catalog.base import Component
from workbench.protocol.throttling import REASONS
from workbench.state.history import Place

ERROR_SHARE = 0.1  # this far behind is an error
_SOUND_SHARE = 0.95  # of a norm or a reference
_MANY = 10  # a count that is an error where peers have none
_NODE_REMEDY = "Look for other work on it, and compare its CPU governor, memory, BIOS and cooling with its peers'."
_RETEST = "Run `workbench accept` on it, and watch its temperature and clocks. Its tests tell the GPU from the host."

# A fault, and the measurements that show it.
Slowness = tuple[Fault, list[Measurement]]


class _Trial:
    """A peer group of devices or nodes, compared device by device and node by node."""

    def __init__(self, group: PeerGroup) -> None:
        self.group, self.measurements = group, group.by_place
        scatter = group.comparison.least_scatter
        self.devices = group.comparison if group.example.gpu is not None else PeerComparison[Place]({})
        self.nodes = PeerComparison(self._by_node(), scatter)
        self.drops = self._drops()

    def share(self, place: Place) -> float:
        """Of the norm. A whole node stands by its upper median device."""
        return statistics.median_high(each.share_of(self.group.peer_norm or 0.0) for each in self.at(place))

    def at(self, place: Place) -> list[Measurement]:
        if place[1] is None:
            return self._on_node.get(place[0], [])
        return [self.measurements[place]] if place in self.measurements else []

    @cached_property
    def _on_node(self) -> dict[str, list[Measurement]]:
        on_node = defaultdict(list)
        for each in self.measurements.values():
            on_node[each.node].append(each)
        return on_node

    def _by_node(self) -> dict[str, LogValue]:
        """A node's median device. A node with one GPU is no more than that GPU, and is judged as such."""
        own: dict[str, list[LogValue]] = defaultdict(list)
        for (node, _), value in self.group.log_values.items():
            own[node].append(value)
        return {
            node: LogValue(
                # The upper median, so that one slow GPU of two does not make a slow node.
                statistics.median_high([each.log for each in values]),
                statistics.median([each.error for each in values]) / math.sqrt(len(values)),
            )
            for node, values in own.items()
            if len(values) > 1 or self.group.example.gpu is None or self.group.analysis.hardware.node(node).on_cpu
        }

    def _drops(self) -> dict[Place, Drop]:
        drops = {place: drop for place, each in self.measurements.items() if (drop := drop_in(each))}
        if not drops or self.group.on_shared_cpu:
            return {}
        if self.group.example.steady or len(self.measurements) == 1:
            return drops
        # What nearly all do at once is the workload's nature, and so is a dip within what the others' values span.
        others = [each.std or 0.0 for place, each in self.measurements.items() if place not in drops]
        if len(others) < len(self.measurements) / 10:
            return {}
        return {place: drop for place, drop in drops.items() if drop.depth > 4 * statistics.median(others)}


def slow_parts(context: CheckContext) -> Iterator[Slowness]:
    by_component: dict[Component, list[_Trial]] = defaultdict(list)
    for trial in context.from_each(_trials, context.fast):
        by_component[trial.group.example.component or "compute"].append(trial)
    for trials in by_component.values():
        found = dict(_behind_peers(context, trials))
        for trial in trials:
            for place, drop in trial.drops.items():
                found[place] = _with_drop(context, trial, place, drop, found.get(place))
            for place, slowness in _at_zero(context, trial):
                if not found.keys() & {place, (place[0], None)}:
                    found[place] = slowness
        yield from found.values()


def _trials(analysis: BenchmarkAnalysis, fast: FastDevices) -> list[_Trial]:
    groups: list[PeerGroup] = analysis.derived(peer_groups, fast)
    own = (group for group in groups if group.example.component not in (None, "storage") and not group.of_links)
    return [_Trial(group) for group in own if group.by_place]


def _behind_peers(context: CheckContext, trials: Sequence[_Trial]) -> Iterator[tuple[Place, Slowness]]:
    """What a whole node lacks is not blamed on each of its GPUs again."""
    node_gaps: dict[str, dict[int, float]] = {}
    for node in find_stragglers([trial.nodes for trial in trials]):
        trial = trials[node.worst.trial]
        places = [(each.node, each.gpu) for each in trial.at((node.subject, None))]
        if all(trial.devices.gap(place) >= node.worst.size / 2 for place in places if place in trial.devices.values):
            node_gaps[node.subject] = {gap.trial: gap.size for gap in node.gaps}
            yield (node.subject, None), _behind(context, trials, node, (node.subject, None))
    for device in find_stragglers([trial.devices for trial in trials]):
        excused = node_gaps.get(device.subject[0])
        if excused is None or device.worst.size > excused.get(device.worst.trial, 0) + ERROR_SHARE:
            yield device.subject, _behind(context, trials, device, device.subject)


def _behind(context: CheckContext, trials: Sequence[_Trial], straggler: Straggler[Any], place: Place) -> Slowness:
    # The trials in which it was clearly behind say since when, and what may be concluded.
    least_gap = min(straggler.overall or math.inf, straggler.worst.size) / 2
    clear = [trials[gap.trial] for gap in straggler.gaps if gap.size >= least_gap]
    worst = trials[straggler.worst.trial]
    tests = [trial for trial in trials if trial.group.is_hardware_test and trial.group.peer_norm and trial.at(place)]
    failed_tests = [trial for trial in tests if 1 - trial.share(place) >= ERROR_SHARE - 1e-9 and trial in clear]
    if failed_tests:  # the stronger evidence, even where training fell further behind
        worst = min(failed_tests, key=lambda trial: trial.share(place))
    measurement, behind = worst.at(place)[0], 1 - worst.share(place)
    direction = "below" if measurement.higher_is_better else "worse than"
    what = f"ran {measurement.title} {_percent(behind)} {direction} its peers"
    if straggler.overall and len(straggler.gaps) > 1:
        mean = 1 - math.exp(-straggler.overall)
        what += f", and {_percent(mean)} behind on average over {len(straggler.gaps)} measurements"
    cause = _throttling(worst, (measurement.node, measurement.gpu))
    shown = [each for trial in clear or [worst] for each in trial.at(place)]
    tests_are_good = bool(tests) and all(trial.share(place) >= _SOUND_SHARE for trial in tests)
    is_error = behind >= ERROR_SHARE - 1e-9 and not tests_are_good and not _rests_on_one_lead(worst, behind)
    span = context.span(job for each in shown for job in each.jobs)
    fault = _fault(context, worst, place, "error" if is_error else "warning", what + cause, span)
    if cause:
        fault.action, fault.remedy = "fix", "Check its cooling and power, and run again."
    elif fault.action == "replace" and not (is_error and _is_under_reference(failed_tests, place)):
        fault.action, fault.remedy = "retest", _RETEST
    return fault, shown


def _rests_on_one_lead(trial: _Trial, behind: float) -> bool:
    """With no reference, one device that leads several others a little is as likely to be fast as they are slow."""
    group = trial.group
    ahead = sum(each.share_of(group.peer_norm or 0.0) >= _SOUND_SHARE for each in trial.measurements.values())
    is_small = -math.log(max(1 - behind, 1e-9)) <= CLEAR_LEAD
    return ahead == 1 and len(trial.measurements) > 2 and is_small and not any(group.references)


def _is_under_reference(failed_tests: Sequence[_Trial], place: Place) -> bool:
    """In one of those that have a reference. Where none has, being well behind its peers is enough."""
    shares = [trial.group.reference_share(each) for trial in failed_tests for each in trial.at(place)]
    return bool(shares) and min((share for share in shares if share is not None), default=0.0) < _SOUND_SHARE


def _with_drop(context: CheckContext, trial: _Trial, place: Place, drop: Drop, known: Slowness | None) -> Slowness:
    measurement = trial.measurements[place]
    unit = f" {measurement.unit}" if measurement.unit else ""
    minutes, seconds = divmod(round(drop.start - context.span(measurement.jobs)[0]), 60)
    what = (
        f"slowed by {drop.depth:.0%} in {measurement.title}, {minutes}:{seconds:02} after it "
        f"started: from {drop.before:.4g} to {drop.during:.4g}{unit}{_throttling(trial, place)}"
    )
    # With no peer that kept its speed, the work itself may have changed.
    alone = len(trial.drops) == len(trial.measurements)
    fault = _fault(context, trial, place, "warning" if alone else "error", what, (drop.start, drop.end))
    if fault.action == "replace":
        fault.action, fault.remedy = "retest", _RETEST
    if known is None:
        return fault, [measurement]
    keeps_known = alone or (known[0].bench != fault.bench and known[0].severity == "error")
    return known[0] if keeps_known else fault, [*known[1], measurement]


def _at_zero(context: CheckContext, trial: _Trial) -> Iterator[tuple[Place, Slowness]]:
    """No ratio can be taken of a rate of 0, or against peers that counted no error."""
    group, measurements = trial.group, trial.measurements
    named: Mapping[Place, Measurement] = {}
    if group.example.kind == "rate":
        named = {place: each for place, each in measurements.items() if each.value == 0}
    elif group.at_zero:
        above = {place: each for place, each in measurements.items() if each.value > 0}
        if 2 * group.at_zero >= len(measurements) - 1 or all(each.value >= _MANY for each in above.values()):
            named = above
    for place, each in named.items():
        what = f"reported a rate of 0 in {each.bench}"
        if each.value:
            what = f"reported {each.value:,.4g} in {each.title}, where {group.at_zero} of its peers reported 0"
        severity: Severity = "warning" if 0 < each.value < _MANY else "error"
        yield place, (_fault(context, trial, place, severity, what, context.span(each.jobs)), [each])


def _fault(context: CheckContext, trial: _Trial, place: Place, severity: Severity, what: str, span: Span) -> Fault:
    """Only a test of the part itself can call for more than a retest."""
    example, (node, gpu) = trial.group.example, place
    component = example.component or "compute"
    traits = COMPONENTS[component]
    code = "slow_node" if traits.code == "slow_gpu" and gpu is None else traits.code
    action: Action = traits.action if trial.group.is_hardware_test or traits.action != "replace" else "retest"
    remedy = traits.remedy if action == traits.action else _RETEST
    if traits.action == "replace" and (gpu is None or context.on_cpu(node)):
        action, remedy = "fix" if action == "replace" else action, _NODE_REMEDY
    fault = context.part(node, gpu).fault(code, severity, what, remedy, span, action=action, bench=example.bench)
    fault.component = component
    return fault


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
