"""Checks each node against the figures of an `--expect` file."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated

import msgspec

from workbench.analysis.node_names import join_truncated
from workbench.analysis.results import Acceptance, Formula, MetricResult, NodeResult, NodeVerdict, Report, Score
from workbench.analysis.verdicts.node_verdict import Shortfall
from workbench.catalog.reference import name_words
from workbench.protocol.errors import InputError
from workbench.protocol.events import Run
from workbench.protocol.labels import key_matches, metric_key

Least = Annotated[float, msgspec.Meta(gt=0, lt=1e100)]


class Expectation(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    gpu_count: Annotated[int, msgspec.Meta(ge=0)] | None = None
    gpu_model: Annotated[str, msgspec.Meta(min_length=1)] | None = None
    formula: Formula = "plus-one"
    score: Least | None = None
    rates: dict[str, Least] = {}  # by benchmark: of each of its jobs
    busbw_gb_s: dict[str, Least] = {}  # by benchmark, or BENCHMARK/OPERATION: the peak of each group of nodes
    # By BENCHMARK/METRIC[/LABEL=VALUE]: the least or, where lower is better, the most.
    metrics: dict[str, Annotated[float, msgspec.Meta(gt=-1e100, lt=1e100)]] = {}
    allow_not_comparable: bool = False
    allow_simulated: bool = False

    @property
    def has_figures(self) -> bool:
        return bool(self.score or self.rates or self.busbw_gb_s or self.metrics)


def stored_expectation(run: Run | None) -> Expectation | None:
    """The one that the run was started with."""
    try:
        return msgspec.json.decode(run.expect, type=Expectation) if run and run.expect else None
    except msgspec.DecodeError as error:
        raise InputError(f"The recording's own expectation cannot be read ({error}): upgrade workbench.") from None


def missed_expectations(
    report: Report, scores: Mapping[str, Score], expected: Expectation
) -> dict[str, list[Shortfall]]:
    """By node. `scores` are the nodes' own."""
    rates, peaks, metrics = _rates(report), _peaks(report), _metrics(report)
    return {
        name: [
            *(Shortfall("expectation", text) for text in _invalid(report, expected)),
            *(Shortfall("expectation", text, "fix") for text in _hardware_shortfalls(name, report, expected)),
            *_figure_shortfalls(name, report, expected, scores.get(name), rates[name], peaks[name]),
            *_metric_shortfalls(name, report, expected, metrics[name]),
        ]
        for name in report.nodes
    }


def acceptance_of(nodes: Mapping[str, NodeResult]) -> Acceptance:
    """The nodes' verdicts as `--expect` words them: a warning still passes."""
    judged = {
        name: NodeVerdict(
            verdict="FAIL" if node.verdict == "fail" else "PASS",
            reasons=tuple(
                line
                for cause in sorted(node.causes, key=lambda cause: cause.code != "expectation")
                if cause.severity == "error"
                for line in (cause.evidence if cause.code == "expectation" else (cause.summary,))
            ),
        )
        for name, node in nodes.items()
    }
    passed = bool(judged) and all(node.verdict == "PASS" for node in judged.values())
    return Acceptance(verdict="PASS" if passed else "FAIL", nodes=judged)


def expectation_from(report: Report, margin: float) -> Expectation:
    """What the worst node of a known-good run reached, less a margin."""
    rates, peaks = _rates(report), _peaks(report)
    metrics = _metrics(report)
    # Not those that were left out of the run.
    nodes = {name: node for name, node in report.nodes.items() if rates[name] or peaks[name] or metrics[name]}
    models = {node.inventory.gpu_model if node.usable_gpus else None for node in nodes.values()}
    model = models.pop() if models else None
    score = report.score.worst_value if report.score and report.score.value_of_measured else None

    def lowered(value: float) -> float:
        return min(value, float(f"{value * (1 - margin):.4g}"))

    def least(by_node: dict[str, dict[str, float]]) -> dict[str, float]:
        own = [by_node[name] for name in nodes]
        shared = [key for key in (own[0] if own else ()) if all(each.get(key) for each in own)]
        return {key: lowered(min(each[key] for each in own)) for key in shared}

    expected = Expectation(
        gpu_count=min((node.usable_gpus or 0 for node in nodes.values()), default=0) or None,
        gpu_model=model if model and ", " not in model and not models else None,
        formula=report.score.formula if report.score else "plus-one",
        score=lowered(score) if score else None,
        rates=least(rates),
        busbw_gb_s={key: value for key, value in least(peaks).items() if key not in report.benchmarks},
        metrics=_limits([metrics[name] for name in nodes], margin),
        allow_not_comparable=not report.comparable,
        allow_simulated=report.simulated,
    )
    if report.failed or report.status != "finished" or not expected.has_figures:
        raise InputError(
            "That run failed, was cut short or measured nothing: write expectations from a known-good one."
        )
    return expected


def _limits(by_node: Sequence[Sequence[MetricResult]], margin: float) -> dict[str, float]:
    """For each metric that every node has, its worst value with a margin. Collectives have `busbw_gb_s`."""
    rows: dict[str, list[MetricResult]] = defaultdict(list)
    holders: Counter[str] = Counter()
    for own in by_node:
        keyed = [
            (f"{row.bench}/{metric_key(row.metric, row.labels)}", row) for row in own if row.source != "collective"
        ]
        holders.update({key for key, _ in keyed})
        for key, row in keyed:
            rows[key].append(row)
    limits = {}
    for key, same in rows.items():
        if holders[key] == len(by_node):
            pick, sign = (min, -1) if same[0].higher_is_better else (max, 1)
            worst = pick(row.value for row in same)
            limits[key] = pick(worst, float(f"{worst + sign * margin * abs(worst):.4g}"))
    return limits


def _invalid(report: Report, expected: Expectation) -> Iterator[str]:
    if report.simulated and not expected.allow_simulated:
        yield "Its figures are simulated."
    elif not report.comparable and not expected.allow_not_comparable:
        yield "The run is not comparable: it was shrunk or changed, so its figures prove nothing."


def _figure_shortfalls(
    name: str,
    report: Report,
    expected: Expectation,
    score: Score | None,
    rates: dict[str, float],
    peaks: dict[str, float],
) -> Iterator[Shortfall]:
    node = report.nodes[name]
    if expected.score and (weighted := [bench for bench in node.unfinished if report.benchmarks[bench].weight]):
        yield Shortfall("expectation", f"Its Score rests on {join_truncated(weighted)}, where a job failed.")
    for bench in filter(report.benchmarks.__contains__, expected.rates):
        gpus = sum(each.node == name and each.gpu is not None for each in report.benchmarks[bench].devices)
        if 0 < gpus < min(expected.gpu_count or 0, node.usable_gpus or 0):
            yield Shortfall("expectation", f"Its {bench} rate was measured on {gpus} of {expected.gpu_count} GPUs.")
    scored = score.formulas[expected.formula] if score and any(node.benchmarks.values()) else None
    figures = [("Score", scored, expected.score, "")] if expected.score else []
    figures += [(f"{bench} rate", rates.get(bench), least, "") for bench, least in expected.rates.items()]
    figures += [(f"{key} busbw", peaks.get(key), least, " GB/s") for key, least in expected.busbw_gb_s.items()]
    for what, found, least, unit in figures:
        if not found:
            cause = "was not measured" if found is None else "is 0, or comes from a job that failed"
            yield Shortfall("expectation", f"Its {what} {cause}; at least {least:g}{unit} is expected.")
        elif found < least:
            message = f"Its {what} is {found:.4g}{unit}, {1 - found / least:.1%} below the expected {least:g}."
            yield Shortfall("expectation", message, "fix")


def _metric_shortfalls(
    name: str, report: Report, expected: Expectation, rows: Sequence[MetricResult]
) -> Iterator[Shortfall]:
    for key, limit in expected.metrics.items():
        matching = [row for row in rows if key_matches(key, f"{row.bench}/{row.metric}", row.labels)]
        if not matching:
            yield Shortfall("expectation", f"Its {key} was not measured; {limit:g} is expected.")
            continue
        worst = min(matching, key=lambda row: row.value if row.higher_is_better else -row.value)
        if worst.bench in report.nodes[name].unfinished:
            yield Shortfall("expectation", f"Its {key} comes from a job that failed or was cut short.")
        elif worst.value < limit if worst.higher_is_better else worst.value > limit:
            what = f"{worst.bench}/{metric_key(worst.metric, worst.labels)}"
            value = " ".join(filter(None, (f"{worst.value:.4g}", worst.unit)))
            where = "" if worst.gpu is None else f" on device {worst.gpu}"
            bound = "at least" if worst.higher_is_better else "at most"
            yield Shortfall(
                "expectation", f"Its {what} is {value}{where}; {bound} {limit:g} is expected.", "fix", worst.gpu
            )


def _metrics(report: Report) -> dict[str, list[MetricResult]]:
    by_node: dict[str, list[MetricResult]] = defaultdict(list)
    for row in report.metrics:
        for node in (row.node, *row.others):
            by_node[node].append(row)
    return by_node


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
        if not models or not all(name_words(expected.gpu_model) <= name_words(model) for model in models.split(", ")):
            yield f"Its GPU model is {models or 'not known'}; {expected.gpu_model} is expected."


def _rates(report: Report) -> dict[str, dict[str, float]]:
    """By node, then benchmark: the slowest device, or 0 where a job failed."""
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
            for label in (f"{bench}/{op}", bench) if stands_for_all else (f"{bench}/{op}",):
                found[name][label] = min(found[name].get(label, own), own)
    return found
