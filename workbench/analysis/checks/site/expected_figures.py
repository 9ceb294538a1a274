"""Holds each node to the GPUs and the figures of an `--expect` file."""

from collections.abc import Iterator, Sequence

from workbench.analysis.checks.base import OK, Fault, Outcome, Part, fleet_check
from workbench.analysis.checks.context import CheckContext
from workbench.analysis.checks.site.expectation import Expectation
from workbench.analysis.checks.site.reached import metrics_by_node, peaks_by_node, rates_by_node
from workbench.analysis.node_names import join_truncated
from workbench.analysis.normal import normal
from workbench.analysis.results import Action, MetricResult, Report
from workbench.catalog.reference import name_words
from workbench.protocol.labels import key_matches, metric_key

_REMEDY = "Compare it with the node that the expectation came from."


@fleet_check("expected_run", "run fit for the expectation")
def validity(context: CheckContext) -> Iterator[tuple[Part, Outcome]]:
    for part, report, expected in _nodes(context):
        if not (expected.has_figures or expected.gpu_count or expected.gpu_model):
            continue
        if report.simulated and not expected.allow_simulated:
            yield part, OK.with_faults(_missed(part, "Its figures are simulated."))
        elif not report.comparable and not expected.allow_not_comparable:
            message = "The run is not comparable: it was shrunk or changed, so its figures prove nothing."
            yield part, OK.with_faults(_missed(part, message))
        else:
            yield part, OK


@fleet_check("expected_gpus", "expected GPUs")
def gpus(context: CheckContext) -> Iterator[tuple[Part, Outcome]]:
    for name, node in context.state.known_nodes().items() if context.expected else ():
        part, expected, messages = context.part(name), context.site(name), []
        count, models = (node.inventory.gpu_count, node.inventory.gpu_model) if node.inventory else (None, None)
        has_not_told = count is None and (context.live or (node.link is not None and node.link.status != "up"))
        if has_not_told or (expected.gpu_count is None and expected.gpu_model is None):
            continue
        usable = node.usable_gpus or 0
        lost = sum(gpu.sample is not None and gpu.sample.status == "lost" for gpu in node.gpus.values())
        working = None if count is None else count - lost
        if expected.gpu_count is not None and working is None:
            messages.append(f"Its GPUs were not counted; {expected.gpu_count} are expected.")
        elif (working or 0) < (expected.gpu_count or 0):
            messages.append(f"It has {working} working GPUs; {expected.gpu_count} are expected.")
        required = expected.gpu_count or (1 if expected.gpu_model else 0)
        if context.analyses and count and usable < min(count, required):
            messages.append(
                f"Only {usable} of its {count} GPUs could be used: check CUDA_VISIBLE_DEVICES and the allocation."
            )
        wanted = name_words(expected.gpu_model or "")
        if expected.gpu_model and not (models and all(wanted <= name_words(model) for model in models.split(", "))):
            messages.append(f"Its GPU model is {models or 'not known'}; {expected.gpu_model} is expected.")
        faults = tuple(_missed(part, message, "fix") for message in messages)
        yield part, Outcome(working, normal(site=expected.gpu_count), "GPUs", faults)


@fleet_check("expected_figure", "expected figure")
def figures(context: CheckContext) -> Iterator[tuple[Part, Outcome]]:
    if not (nodes := list(_nodes(context))):
        return
    rates, peaks, metrics = rates_by_node(nodes[0][1]), peaks_by_node(nodes[0][1]), metrics_by_node(nodes[0][1])
    for part, report, expected in nodes:
        if expected.score:
            yield part, _score(part, report, expected)
        for bench, least in expected.rates.items():
            outcome = _at_least(part, f"{bench} rate", rates[part.name].get(bench), least)
            yield part, outcome.with_faults(_too_few_gpus(part, report, expected, bench), *outcome.faults)
        for key, least in expected.busbw_gb_s.items():
            yield part, _at_least(part, f"{key} busbw", peaks[part.name].get(key), least, "GB/s")
        for key, limit in expected.metrics.items():
            yield part, _metric(part, report, key, limit, metrics[part.name])


def _nodes(context: CheckContext) -> Iterator[tuple[Part, Report, Expectation]]:
    """None while the figures are still coming."""
    if context.expected and context.report and not context.live:
        yield from ((context.part(name), context.report, context.site(name)) for name in context.report.nodes)


def _missed(part: Part, message: str, action: Action = "retest") -> Fault:
    return Fault(part, "expectation", "error", action, message, _REMEDY, *part.context.whole_span)


def _score(part: Part, report: Report, expected: Expectation) -> Outcome:
    node, score = report.nodes[part.name], part.context.scores.get(part.name)
    value = score.formulas[expected.formula] if score and any(node.benchmarks.values()) else None
    outcome = _at_least(part, "Score", value, expected.score or 0.0)
    if weighted := [bench for bench in node.unfinished if report.benchmarks[bench].weight]:
        message = f"Its Score rests on {join_truncated(weighted)}, where a job failed."
        return outcome.with_faults(_missed(part, message), *outcome.faults)
    return outcome


def _too_few_gpus(part: Part, report: Report, expected: Expectation, bench: str) -> Fault | None:
    devices = report.benchmarks[bench].devices if bench in report.benchmarks else ()
    measured = sum(each.node == part.name and each.gpu is not None for each in devices)
    if 0 < measured < min(expected.gpu_count or 0, report.nodes[part.name].usable_gpus or 0):
        return _missed(part, f"Its {bench} rate was measured on {measured} of {expected.gpu_count} GPUs.")
    return None


def _at_least(part: Part, what: str, found: float | None, least: float, unit: str | None = None) -> Outcome:
    outcome, in_unit = Outcome(found, normal(site=least), unit, metric=what), f" {unit}" if unit else ""
    if not found:
        cause = "was not measured" if found is None else "is 0, or comes from a job that failed"
        return outcome.with_faults(_missed(part, f"Its {what} {cause}; at least {least:g}{in_unit} is expected."))
    if found < least:
        message = f"Its {what} is {found:.4g}{in_unit}, {1 - found / least:.1%} below the expected {least:g}."
        return outcome.with_faults(_missed(part, message, "fix"))
    return outcome


def _metric(part: Part, report: Report, key: str, limit: float, rows: Sequence[MetricResult]) -> Outcome:
    matching = [row for row in rows if key_matches(key, f"{row.bench}/{row.metric}", row.labels)]
    if not matching:
        fault = _missed(part, f"Its {key} was not measured; {limit:g} is expected.")
        return Outcome(None, normal(site=limit), faults=(fault,), metric=key)
    worst = min(matching, key=lambda row: row.value if row.higher_is_better else -row.value)
    outcome = Outcome(worst.value, normal(site=limit), worst.unit, metric=key)
    if worst.bench in report.nodes[part.name].unfinished:
        return outcome.with_faults(_missed(part, f"Its {key} comes from a job that failed or was cut short."))
    if worst.value >= limit if worst.higher_is_better else worst.value <= limit:
        return outcome
    what = f"{worst.bench}/{metric_key(worst.metric, worst.labels)}"
    value = " ".join(filter(None, (f"{worst.value:.4g}", worst.unit)))
    where = "" if worst.gpu is None else f" on device {worst.gpu}"
    message = (
        f"Its {what} is {value}{where}; {'at least' if worst.higher_is_better else 'at most'} {limit:g} is expected."
    )
    return outcome.with_faults(_missed(part.context.part(part.name, worst.gpu), message, "fix"))
