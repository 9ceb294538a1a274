"""The expectation that `--write-expect` makes from a known-good run."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from workbench.analysis.checks.site.expectation import NOTHING_EXPECTED, Expectation
from workbench.analysis.checks.site.known_hardware import hardware_of
from workbench.analysis.checks.site.reached import metrics_by_node, peaks_by_node, rates_by_node
from workbench.analysis.node_names import join_truncated
from workbench.analysis.results import MetricResult, Report
from workbench.protocol.errors import InputError, InputWarning
from workbench.protocol.labels import metric_key
from workbench.state.fold import State


def expectation_from(report: Report, state: State, margin: float = 0.0) -> Expectation:
    """What known-good nodes are built as, and what the worst of them reached, less a margin."""
    expected = _reached(report, state, margin) if report.benchmarks else _built_as(report, state)
    if warned := [name for name, node in report.nodes.items() if node.verdict == "warn"]:
        message = f"The file may declare normal what {join_truncated(warned)} was warned of: check its hardware."
        warnings.warn(message, InputWarning, stacklevel=2)
    return expected


def _reached(report: Report, state: State, margin: float) -> Expectation:
    rates, peaks = rates_by_node(report), peaks_by_node(report)
    metrics = metrics_by_node(report)
    # Not those that were left out of the run.
    nodes = {name: node for name, node in report.nodes.items() if rates[name] or peaks[name] or metrics[name]}
    score = report.score.worst_value if report.score and report.score.value_of_measured else None

    def lowered(value: float) -> float:
        return min(value, float(f"{value * (1 - margin):.4g}"))

    def least(by_node: dict[str, dict[str, float]]) -> dict[str, float]:
        own = [by_node[name] for name in nodes]
        shared = [key for key in (own[0] if own else ()) if all(each.get(key) for each in own)]
        return {key: lowered(min(each[key] for each in own)) for key in shared}

    expected = Expectation(
        gpu_count=min((node.usable_gpus or 0 for node in nodes.values()), default=0) or None,
        gpu_model=_one_model({node.inventory.gpu_model if node.usable_gpus else None for node in nodes.values()}),
        formula=report.score.formula if report.score else "plus-one",
        score=lowered(score) if score else None,
        rates=least(rates),
        busbw_gb_s={key: value for key, value in least(peaks).items() if key not in report.benchmarks},
        metrics=_limits([metrics[name] for name in nodes], margin),
        hardware=hardware_of([state.nodes[name] for name, node in nodes.items() if node.verdict != "fail"]),
        allow_not_comparable=not report.comparable,
        allow_simulated=report.simulated,
    )
    if report.failed or report.status != "finished" or not expected.has_figures:
        raise InputError(
            "That run failed, was cut short or measured nothing: write expectations from a known-good one."
        )
    return expected


def _built_as(report: Report, state: State) -> Expectation:
    if unfit := [name for name, node in report.nodes.items() if node.verdict == "fail" or node.unseen]:
        raise InputError(f"{join_truncated(unfit)} did not pass: write expectations from known-good nodes.")
    inventories = [node.inventory for node in report.nodes.values()]
    expected = Expectation(
        gpu_count=min((each.gpu_count or 0 for each in inventories), default=0) or None,
        gpu_model=_one_model({each.gpu_model for each in inventories}),
        hardware=hardware_of([state.nodes[name] for name in report.nodes]),
    )
    if expected == NOTHING_EXPECTED:
        raise InputError("Not every node has GPUs or RDMA ports, so there is nothing to write: name nodes that do.")
    return replace(expected, allow_simulated=report.simulated)


def _one_model(models: set[str | None]) -> str | None:
    model = models.pop() if len(models) == 1 else None
    return model if model and ", " not in model else None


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
