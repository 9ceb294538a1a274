"""Devices that computed, stored or copied something wrongly. That counts from every attempt and every repeat."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from workbench.analysis.cache import BenchmarkAnalysis
from workbench.analysis.checks.base import Fault, Outcome, Part, fleet_check
from workbench.analysis.checks.context import CheckContext
from workbench.analysis.jobs import JobResult
from workbench.analysis.normal import normal
from workbench.analysis.results import Action
from workbench.catalog.base import WRONG_RESULTS
from workbench.state.history import Place

_REPLACE = "Take it out of service: wrong results spoil training silently. Run `accept --burn 1h` on it as evidence."
_CHECK_STORAGE = (
    "Keep no checkpoint there. Check the drive and the host's memory; "
    "on a shared file system also the servers, and run it again, since another node wrote that data."
)
_NONE = normal(catalogue=0)


class _Wrong(NamedTuple):
    what: str
    job: JobResult
    action: Action = "replace"
    remedy: str = _REPLACE


class Correctness:
    """What one benchmark's own checks found."""

    def __init__(self, analysis: BenchmarkAnalysis) -> None:
        self.counts: Counter[Place] = Counter()  # of wrong results, at every place that was checked
        self.wrong: dict[Place, _Wrong] = {}
        jobs = [*analysis.superseded, *analysis.jobs]
        for job in jobs:
            if analysis.definition:
                self._count_own(job, analysis.definition)
            if job.leader.collectives:
                self._count_collectives(job)
        self._compare_checksums(analysis, jobs)

    def _count_own(self, job: JobResult, definition: str) -> None:
        for node_job in job.node_jobs:
            for state in node_job.metrics.values():
                if state.latest.metric == WRONG_RESULTS.name:
                    place = node_job.node, state.latest.gpu
                    self.counts[place] += int(state.values.high)
                    if state.values.high:
                        count = "a wrong result" if self.counts[place] == 1 else f"{self.counts[place]:,} wrong results"
                        self.wrong[place] = _Wrong(f"gave {count} in {node_job.bench}", job)
                        if definition == "storage":
                            what = f"read back other data than was written in {node_job.bench} ({count})"
                            self.wrong[place] = _Wrong(what, job, "fix", _CHECK_STORAGE)

    def _count_collectives(self, job: JobResult) -> None:
        """No single device is known to be at fault."""
        counts = [row.wrong for row in job.leader.collectives if row.wrong is not None]
        for node in job.nodes if counts else ():
            self.counts[node, None] += sum(counts)
            if any(counts):
                what = f"was in a collective that gave {sum(counts):,} wrong values in {job.leader.bench}"
                remedy = "Run `workbench accept` on it alone, and check its devices and the links between them."
                self.wrong[node, None] = _Wrong(what, job, "retest", remedy)

    def _compare_checksums(self, analysis: BenchmarkAnalysis, jobs: Sequence[JobResult]) -> None:
        """Only devices of one model, with the same software, must give the same bits. Faulty ones get no vote."""
        alike: dict[tuple[str, object], dict[tuple[Place, str], JobResult]] = defaultdict(dict)
        for job in jobs:
            if job.leader.checksums and (place := (job.nodes[0], job.gpu)) not in self.wrong:
                known, work = analysis.hardware.node(place[0]).inventory, job.leader.start and job.leader.start.config
                software = (known.torch, known.cuda, known.driver) if known else None
                for check, digest in job.leader.checksums.items():
                    alike[check, (work, software, analysis.hardware.model(*place))][place, digest] = job
        for (check, _), results in alike.items():
            (usual, most), *others = Counter(digest for _, digest in results).most_common()
            undecided = bool(others) and others[0][1] == most
            for (place, digest), job in results.items():
                if len(results) > 1:
                    self.counts[place] += 0
                if undecided:
                    what = f"and a peer, or an earlier run of its own, disagree on {check} in {analysis.bench}"
                    remedy = "One of them computes wrongly. Run it again beside a third device of the same model."
                    self.wrong.setdefault(place, _Wrong(f"{what}, and neither has a majority", job, "retest", remedy))
                elif digest != usual:
                    what = f"gave other bits than its {most} agreeing peers for {check} in {analysis.bench}"
                    self.wrong[place] = _Wrong(what, job)


@fleet_check("wrong_results", "wrong results")
def wrong_results(context: CheckContext) -> Iterator[tuple[Part, Outcome]]:
    """A device gets one finding, and a sure one before a doubtful one."""
    checked = [(analysis.bench, analysis.derived(Correctness)) for analysis in context.analyses]
    every = [(place, wrong) for _, own in checked for place, wrong in own.wrong.items()]
    faults: dict[Place, Fault] = {}
    for place, (what, job, action, remedy) in sorted(every, key=lambda each: each[1].action == "retest"):
        if place not in faults:
            part, span = context.part(*place), context.span([job])
            faults[place] = part.fault(
                "wrong_results", "error", what, remedy, span, action=action, bench=job.leader.bench
            )
    for bench, own in checked:
        sound = Outcome(0, _NONE, bench=bench)
        for place, count in own.counts.items():
            is_wrong = place in own.wrong
            yield (
                context.part(*place),
                Outcome(count or None, _NONE, None, (faults[place],), bench=bench) if is_wrong else sound,
            )
