"""Measurements of the same work on the same model, with the norm of each. It is worked out once, here."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TypeAlias

from workbench.analysis.cache import BenchmarkAnalysis
from workbench.analysis.components import COMPONENTS
from workbench.analysis.measurements import Measurement, measurements_of
from workbench.analysis.normal import Normal, normal
from workbench.analysis.references import References
from workbench.analysis.stats.norm import GROUP_WIDTH
from workbench.analysis.stats.outliers import LogValue, PeerComparison
from workbench.catalog import metric_spec, options_of
from workbench.catalog.reference import ReferenceFigure
from workbench.state.history import Place

SLOW_LINK_SHARE = 0.77  # of the norm; a shared network varies this much
MEETS_REFERENCE_SHARE = 0.9
FastDevices: TypeAlias = frozenset[Place]  # those that are ahead of a sound majority, and so are no norm

_LEAST_OBSERVATIONS = 3
_LOG_OF_ZERO = -50.0
# How much healthy parts differ, where that is more than their component's own scatter.
_SHARED_CPU_SCATTER = 0.1
_HOST_BOUND_SCATTER = 0.02
_DRIVES_WIDTH = 0.4


class PeerGroup:
    """One quantity on one model of device, node or group of nodes."""

    def __init__(
        self, analysis: BenchmarkAnalysis, setup: object, measurements: Sequence[Measurement], fast: FastDevices
    ) -> None:
        self.analysis = analysis
        self.setup = setup  # the work and the hardware, which the sizes of one sweep share
        self.measurements = measurements
        self.example = example = measurements[0]
        # A group goes by all its nodes. A failed job's figure is no norm, and is not judged.
        self.by_place = {("+".join(each.nodes), each.gpu): each for each in measurements if not each.failed}
        self.traits = COMPONENTS[example.component or "compute"]
        self.of_links = len(example.nodes) > 1 or (example.gpu is None and self.traits.code == "slow_link")
        self.on_shared_storage = example.component == "storage" and ("scope", "shared") in example.labels
        self.on_shared_cpu = analysis.definition is not None and analysis.hardware.node(example.node).on_cpu
        # It declares what it tests, and the host cannot bound it.
        self.is_hardware_test = example.kind == "metric" and bool(metric_spec(analysis.definition, example.metric))
        if declared := options_of(analysis.definition):
            self.is_hardware_test &= not declared.gives_rate
        self.log_values = {
            place: value for place, each in self.by_place.items() if place not in fast and (value := _log_value(each))
        }
        self.comparison = PeerComparison(self.log_values, self._scatter(), self._width())
        self.peer_norm = self._peer_norm()
        self._references = analysis.derived(References)

    def _width(self) -> float:
        """Of the fastest group, as a logarithm. A file server's most favoured clients are no norm: the median is."""
        if self.example.component == "storage":
            return math.inf if self.on_shared_storage else _DRIVES_WIDTH
        return -math.log(SLOW_LINK_SHARE) if self.of_links else GROUP_WIDTH

    def _scatter(self) -> float:
        declared = options_of(self.analysis.definition)
        if self.on_shared_cpu and not self.of_links:
            return _SHARED_CPU_SCATTER
        if self.example.kind == "ticks" or (declared and declared.host_bound):
            return _HOST_BOUND_SCATTER
        return self.traits.scatter

    def _peer_norm(self) -> float | None:
        if self.at_zero and len(self.by_place) > 1:
            return 0.0
        norm = self.comparison.norm
        return next((self.by_place[at].value for at, each in self.comparison.values.items() if each.log == norm), None)

    @cached_property
    def at_zero(self) -> int:
        """How many reached 0 where lower is better, as with a count of errors."""
        return 0 if self.example.higher_is_better else sum(each.value == 0 for each in self.by_place.values())

    @cached_property
    def references(self) -> list[ReferenceFigure | None]:
        """One for each of `measurements`."""
        if self.example.kind not in ("metric", "collective"):
            return [None] * len(self.measurements)
        return [self._references.of(each) for each in self.measurements]

    @cached_property
    def normals(self) -> list[Normal | None]:
        """One for each of `measurements`."""
        on_one_node = len({each.nodes for each in self.measurements}) == 1
        normals = {
            reference: normal(
                site=reference.value if reference and self._references.is_sites(reference) else None,
                catalogue=reference.value if reference else None,
                siblings=self.peer_norm if on_one_node else None,
                peers=self.peer_norm,
                higher_is_better=self.example.higher_is_better,
            )
            for reference in set(self.references)
        }
        return [normals[reference] for reference in self.references]

    def rows(self) -> Iterator[tuple[Measurement, ReferenceFigure | None, Normal | None]]:
        return zip(self.measurements, self.references, self.normals, strict=True)

    def reference_share(self, measurement: Measurement) -> float | None:
        reference = self._references.of(measurement)
        return measurement.share_of(reference.value) if reference else None


def peer_groups(analysis: BenchmarkAnalysis, fast: FastDevices) -> list[PeerGroup]:
    """Call it through `analysis.derived`."""
    alike: dict[tuple[object, object], list[Measurement]] = defaultdict(list)
    model = analysis.hardware.model
    for each in analysis.derived(measurements_of):
        if each.component or each.headline:
            job, nodes = each.jobs[0], each.nodes
            work = job.leader.start.config if job.leader.start else None
            models = model(nodes[0], each.gpu) if len(nodes) == 1 else frozenset(model(at, None)[0] for at in nodes)
            quantity = each.metric, each.labels, each.unit, each.higher_is_better
            alike[quantity, (work, job.ngpu, len(nodes), each.gpu is None, models)].append(each)
    return [PeerGroup(analysis, setup, same, fast) for (_, setup), same in alike.items()]


def fast_devices(analyses: Iterable[BenchmarkAnalysis]) -> Mapping[Place, tuple[Measurement, float]]:
    """Each with a measurement in which it led, and what most of its peers reached there."""
    return {place: lead for analysis in analyses for place, lead in analysis.derived(_leads).items()}


def _leads(analysis: BenchmarkAnalysis) -> dict[Place, tuple[Measurement, float]]:
    """The few that are well ahead of most, where the reference is met by most and is nearer to them."""
    leads: dict[Place, tuple[Measurement, float]] = {}
    for group in analysis.derived(peer_groups, frozenset()):
        logs = {place: each.log for place, each in group.log_values.items()}
        if len(logs) < 3 or group.of_links or not any(each and each.warning_share < 1 for each in group.references):
            continue  # A floor under a datasheet's peak does not say what a healthy card reaches.
        middle = statistics.median_low(logs.values())
        usual = next(group.by_place[place] for place, log in logs.items() if log == middle)
        ahead = [place for place, log in logs.items() if log > middle + GROUP_WIDTH]
        share = group.reference_share(usual) or 0.0
        if share >= MEETS_REFERENCE_SHARE and 2 * len(ahead) < len(logs):
            nearer = [at for at in ahead if abs(math.log(share)) < math.log(share) + logs[at] - middle]
            leads |= {place: (group.by_place[place], usual.value) for place in nearer}
    return leads


def share_of_norm(measurement: Measurement, expected: Normal | None) -> float | None:
    """Under 1 is worse."""
    share = measurement.share_of(expected.value) if expected else math.inf
    return None if share == math.inf else share


def _log_value(measurement: Measurement) -> LogValue | None:
    value, running = measurement.value, measurement.jobs[0].status in ("running", "cancelled")
    if running and measurement.kind in ("rate", "metric") and measurement.observations < _LEAST_OBSERVATIONS:
        return None
    if value < 0 or (value == 0 and not measurement.higher_is_better):
        return None  # Ratios mean nothing here.
    log = math.log(value) if value else _LOG_OF_ZERO
    error = measurement.error
    if error is None:  # too few observations to tell
        error = 0.05 if value else 0.0
    return LogValue(log if measurement.higher_is_better else -log, error)
