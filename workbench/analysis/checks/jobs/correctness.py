"""Devices that computed, stored or copied something wrongly."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Set

from workbench.analysis.cache import BenchmarkAnalysis
from workbench.analysis.checks.context import FindingContext
from workbench.analysis.jobs import JobResult
from workbench.analysis.measurements import measurements_of
from workbench.analysis.results import Finding
from workbench.catalog.base import WRONG_RESULTS
from workbench.state.history import Place

_REPLACE = "Take it out of service: wrong results spoil training silently. Run `accept --burn 1h` on it as evidence."


def wrong_results(context: FindingContext) -> Iterator[Finding]:
    """One for each device, and a sure one before a doubtful one."""
    named: set[tuple[str | None, int | None]] = set()
    for finding in sorted(context.from_each(_in_benchmark), key=lambda finding: finding.action == "retest"):
        if (finding.node, finding.gpu) not in named:
            named.add((finding.node, finding.gpu))
            yield finding


def _in_benchmark(analysis: BenchmarkAnalysis, context: FindingContext) -> list[Finding]:
    proven = list(_against_itself(analysis, context))
    return [*proven, *_against_peers(analysis, context, {(finding.node, finding.gpu) for finding in proven})]


def _against_itself(analysis: BenchmarkAnalysis, context: FindingContext) -> Iterator[Finding]:
    for each in analysis.derived(measurements_of):
        if each.metric == WRONG_RESULTS.name and analysis.definition and each.value > 0:
            count = "a wrong result" if each.value == 1 else f"{each.value:,.0f} wrong results"
            message = f"{context.name_of(each.node, each.gpu)} gave {count} in {each.bench}."
            span = context.span(each.jobs)
            yield Finding(
                "wrong_results", "error", message, _REPLACE, *span, each.node, each.gpu, each.bench, action="replace"
            )


def _against_peers(
    analysis: BenchmarkAnalysis, context: FindingContext, faulty: Set[tuple[str | None, int | None]]
) -> Iterator[Finding]:
    """Only devices of one model, with the same software, must give the same bits. Those known as faulty get no vote."""
    checks: dict[tuple[str, object], dict[Place, tuple[str, JobResult]]] = defaultdict(dict)
    for job in analysis.jobs:
        if job.leader.checksums and (job.nodes[0], job.gpu) not in faulty:
            node, work = job.nodes[0], job.leader.start.config if job.leader.start else None
            known = context.inventories.get(node)
            software = (known.torch, known.cuda, known.driver) if known else None
            for check, digest in job.leader.checksums.items():
                checks[check, (work, software, context.model(node, job.gpu))][node, job.gpu] = digest, job
    for (check, _), devices in checks.items():
        (usual, most), *others = Counter(digest for digest, _ in devices.values()).most_common()
        undecided = bool(others) and others[0][1] == most
        for (node, gpu), (digest, job) in devices.items():
            if undecided or digest != usual:
                name = context.name_of(node, gpu)
                if undecided:
                    message = f"{name} and a peer disagree on {check} in {analysis.bench}, and neither has a majority."
                    remedy = "One of them computes wrongly. Run it again beside a third device of the same model."
                else:
                    message = f"{name} gave other bits than its {most} agreeing peers for {check} in {analysis.bench}."
                    remedy = _REPLACE
                yield Finding(
                    "wrong_results",
                    "error",
                    message,
                    remedy,
                    *context.span([job]),
                    node=node,
                    gpu=gpu,
                    bench=analysis.bench,
                    action="retest" if undecided else "replace",
                )
