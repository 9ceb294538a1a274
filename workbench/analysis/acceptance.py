"""Whether each node is what was paid for. A fleet that is uniformly bad has no outlier, so this needs figures."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Annotated

import msgspec

from workbench.analysis.node_names import join_truncated
from workbench.analysis.results import Acceptance, Formula, NodeVerdict, Report
from workbench.protocol.errors import InputError

Least = Annotated[float, msgspec.Meta(gt=0, lt=1e100)]


class Expectation(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    gpu_count: Annotated[int, msgspec.Meta(ge=0)] | None = None
    gpu_model: Annotated[str, msgspec.Meta(min_length=1)] | None = None
    formula: Formula = "plus-one"
    score: Least | None = None
    rates: dict[str, Least] = {}  # by benchmark: of each of its jobs
    busbw_gb_s: dict[str, Least] = {}  # by benchmark, or BENCHMARK/OPERATION: the peak of each group of nodes
    allow_not_comparable: bool = False
    allow_simulated: bool = False


def judge(report: Report, expected: Expectation) -> Acceptance:
    """`report` must use the expectation's formula."""
    rates, peaks = _rates(report), _peaks(report)
    nodes = {}
    for name in report.nodes:
        reasons = tuple(_shortfalls(name, report, expected, rates[name], peaks[name]))
        nodes[name] = NodeVerdict(verdict="FAIL" if reasons else "PASS", reasons=reasons)
    passed = bool(nodes) and all(node.verdict == "PASS" for node in nodes.values())
    return Acceptance(verdict="PASS" if passed else "FAIL", nodes=nodes)


def expectation_from(report: Report, margin: float) -> Expectation:
    """What the worst node of a known-good run reached, less a margin."""
    rates, peaks = _rates(report), _peaks(report)
    nodes = {name: node for name, node in report.nodes.items() if rates[name] or peaks[name]}  # not those left out
    models = {node.inventory.gpu_model if node.usable_gpus else None for node in nodes.values()}
    score = report.score.worst_value if report.score and report.score.value_of_measured else None

    def lowered(value: float) -> float:
        return min(value, float(f"{value * (1 - margin):.4g}"))

    def least(by_node: dict[str, dict[str, float]]) -> dict[str, float]:
        own = [by_node[name] for name in nodes]
        shared = [key for key in (own[0] if own else ()) if all(each.get(key) for each in own)]
        return {key: lowered(min(each[key] for each in own)) for key in shared}

    expected = Expectation(
        gpu_count=min((node.usable_gpus or 0 for node in nodes.values()), default=0) or None,
        gpu_model=models.pop() if len(models) == 1 else None,
        formula=report.score.formula if report.score else "plus-one",
        score=lowered(score) if score else None,
        rates=least(rates),
        busbw_gb_s={key: value for key, value in least(peaks).items() if key not in report.benchmarks},
        allow_not_comparable=not report.comparable,
        allow_simulated=report.simulated,
    )
    if report.failed or report.status != "finished" or not (expected.score or expected.rates or expected.busbw_gb_s):
        raise InputError(
            "That run failed, was cut short or measured nothing: write expectations from a known-good one."
        )
    return expected


def _shortfalls(
    name: str, report: Report, expected: Expectation, rates: dict[str, float], peaks: dict[str, float]
) -> Iterator[str]:
    node = report.nodes[name]
    if report.simulated and not expected.allow_simulated:
        yield "Its figures are simulated."
    elif not report.comparable and not expected.allow_not_comparable:
        yield "The run is not comparable: it was shrunk or changed, so its figures prove nothing."
    yield from _hardware_shortfalls(name, report, expected)
    if expected.score and (weighted := [bench for bench in node.unfinished if report.benchmarks[bench].weight]):
        yield f"Its Score rests on {join_truncated(weighted)}, where a job did not end well."
    for bench in filter(report.benchmarks.__contains__, expected.rates):
        gpus = sum(each.node == name and each.gpu is not None for each in report.benchmarks[bench].devices)
        if 0 < gpus < min(expected.gpu_count or 0, node.usable_gpus or 0):
            yield f"Its {bench} rate was measured on {gpus} of {expected.gpu_count} GPUs."
    scored = node.score if any(node.benchmarks.values()) else None
    figures = [("Score", scored, expected.score, "")] if expected.score else []
    figures += [(f"{bench} rate", rates.get(bench), least, "") for bench, least in expected.rates.items()]
    figures += [(f"{key} busbw", peaks.get(key), least, " GB/s") for key, least in expected.busbw_gb_s.items()]
    for what, found, least, unit in figures:
        if not found:
            cause = "was not measured" if found is None else "comes from a job that did not end well"
            yield f"Its {what} {cause}; at least {least:g}{unit} is expected."
        elif found < least:
            yield f"Its {what} is {found:.4g}{unit}, {1 - found / least:.1%} below the expected {least:g}."


def _hardware_shortfalls(name: str, report: Report, expected: Expectation) -> Iterator[str]:
    node = report.nodes[name]
    count, usable = node.inventory.gpu_count, node.usable_gpus or 0
    lost = {finding.gpu for finding in report.findings if finding.code == "gpu_lost" and finding.node == name}
    if expected.gpu_count is not None:
        if count is None:
            yield f"Its GPUs were not counted; {expected.gpu_count} are expected."
        elif count - len(lost) < expected.gpu_count:
            yield f"It has {count - len(lost)} working GPUs; {expected.gpu_count} are expected."
    if count and usable < min(count, expected.gpu_count or bool(expected.gpu_model)):
        yield f"Only {usable} of its {count} GPUs could be used: check CUDA_VISIBLE_DEVICES and the allocation."
    if expected.gpu_model is not None:
        models = node.inventory.gpu_model
        if not models or not all(_words(expected.gpu_model) <= _words(model) for model in models.split(", ")):
            yield f"Its GPU model is {models or 'not known'}; {expected.gpu_model} is expected."


def _words(model: str) -> set[str]:
    """Whole words, so that A10 does not match A100."""
    return set(re.findall(r"[^\W_]+", model.lower()))


def _rates(report: Report) -> dict[str, dict[str, float]]:
    """By node, then benchmark: the slowest device, or 0 where a job did not end well."""
    found: dict[str, dict[str, float]] = defaultdict(dict)
    for bench, result in report.benchmarks.items():
        for device in result.devices:
            found[device.node][bench] = min(found[device.node].get(bench, device.perf), device.perf)
        for name, node in report.nodes.items():
            if bench in node.unfinished:
                found[name][bench] = 0.0
            elif bench in node.benchmarks and not result.devices and result.perf:  # a published table
                found[name][bench] = result.perf
    return found


def _peaks(report: Report) -> dict[str, dict[str, float]]:
    """By node, then BENCHMARK/OPERATION and BENCHMARK, which is its allreduce: the peak of the node's worst group."""
    groups: dict[tuple[str, str, tuple[str, ...]], float] = defaultdict(float)
    for row in report.collectives:
        key = row.bench, row.op, row.nodes or (row.node or "",)
        groups[key] = max(groups[key], row.busbw_gb_s or 0)
    operations = {(bench, op) for bench, op, _ in groups}
    found: dict[str, dict[str, float]] = defaultdict(dict)
    for (bench, op, nodes), peak in groups.items():
        stands_for_all = op == "all_reduce" or sum(other == bench for other, _ in operations) == 1
        for name in nodes:
            own = 0.0 if name in report.nodes and bench in report.nodes[name].unfinished else peak
            for label in (f"{bench}/{op}", bench)[: 1 + stands_for_all]:
                found[name][label] = min(found[name].get(label, own), own)
    return found
