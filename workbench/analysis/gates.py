"""The gates that turn a result into an exit code. One that could not judge says so, and does not pass."""

from collections.abc import Collection
from typing import Literal, NamedTuple

from workbench.analysis.compare.comparison import Comparison
from workbench.analysis.compare.ratios import Ratio
from workbench.analysis.node_names import join_truncated
from workbench.analysis.results import Cause, Code, Finding, Report
from workbench.analysis.verdicts.soundness import why_unseen

_NEED_MEASUREMENTS: tuple[Code, ...] = (
    "slow_gpu",
    "slow_node",
    "slow_link",
    "slow_storage",
    "below_reference",
    "wrong_results",
)


class GateResult(NamedTuple):
    outcome: Literal["passed", "tripped", "unjudged"]
    messages: tuple[str, ...] = ()

    @property
    def exit_code(self) -> int:
        return {"passed": 0, "tripped": 1, "unjudged": 2}[self.outcome]


def findings_gate(report: Report, codes: Collection[str]) -> GateResult:
    """`any` stands for everything that keeps a node from passing, short of a warning that it was not checked."""
    found: list[str] = [each.code for each in report.findings if each.code in codes and not each.waived]
    if "any" in codes:
        faults: list[Finding | Cause] = [
            *report.findings,
            *(cause for node in report.nodes.values() for cause in node.causes),
        ]
        warned = (each.code for each in faults if each.severity == "warning" and each.code != "not_checked")
        every = (*(each.code for each in faults if each.severity == "error"), *warned)
        found += ("a job failed" if code == "job_failed" else code for code in every)
        found += ["a job failed"] if report.failed else []
    if found:
        return GateResult("tripped", (f"--fail-on tripped: {', '.join(dict.fromkeys(found))}",))
    if reason := _why_not_judged(report, codes):
        return GateResult("unjudged", (f"--fail-on cannot judge: {reason}.",))
    unfinished = [name for name, result in report.benchmarks.items() if result.status == "cancelled"]
    if codes and unfinished:
        return GateResult("passed", (f"--fail-on judged only what had run, without {join_truncated(unfinished)}.",))
    return GateResult("passed")


def _why_not_judged(report: Report, codes: Collection[str]) -> str | None:
    if not codes:
        return None
    unread = [name for name, node in report.nodes.items() if not report.benchmarks and node.lacks("gpu_answers")]
    if unread:
        return f"the GPUs of {join_truncated(unread)} gave no reading"
    return (_why_no_results(report, codes) if _needs_results(codes) else None) or why_unseen(report)


def _why_no_results(report: Report, codes: Collection[str]) -> str | None:
    if "any" in codes and not report.benchmarks:  # a watch, which the GPUs' own reports can judge
        return None if any(node.inventory.gpu_count for node in report.nodes.values()) else "no GPU was seen"
    unmeasured = [name for name, node in report.nodes.items() if node.lacks("speed")]
    if len(unmeasured) == len(report.nodes):
        return "nothing was measured"
    if unmeasured:
        return f"nothing was measured on {join_truncated(unmeasured)}"
    if crashed := report.failed_nodes("job_failed"):
        return f"a job failed on {join_truncated(crashed)}"
    return None


def _needs_results(codes: Collection[str]) -> bool:
    return any(code in codes for code in ("any", *_NEED_MEASUREMENTS))


def is_drop(ratio: Ratio, least: float) -> bool:
    return ratio.verdict == "slower" and ((ratio.ratio or 0) < least or ratio.lapse == "failed")


def comparison_gate(comparison: Comparison, least: float) -> GateResult:
    """Of several recordings, each is judged against the first, and the worst outcome stands."""
    if not comparison.further:
        return ratio_gate(comparison, least)
    results = {pair.new_name: ratio_gate(pair, least) for pair in comparison.pairs}
    messages = (
        f"{name}: {message.removeprefix('workbench: ')}" for name, each in results.items() for message in each.messages
    )
    worst = min(results.values(), key=lambda each: ("tripped", "unjudged", "passed").index(each.outcome))
    return GateResult(worst.outcome, tuple(messages))


def ratio_gate(comparison: Comparison, least: float) -> GateResult:
    """It trips on a broken node, on a new failure, and on a ratio under `least` that noise does not explain."""
    left_out = [name for name, each in comparison.benchmarks.items() if each.verdict == "incomparable"]
    left_out += [each.name for each in comparison.metrics if each.verdict == "incomparable"]
    notes = (f"--fail-below does not judge what is incomparable: {join_truncated(left_out)}",) if left_out else ()
    ratios = comparison.gated()
    dropped = [name for name, each in ratios.items() if is_drop(each, least)]
    if dropped or comparison.broken_nodes:
        places = [each.name for each in comparison.regressions if each.name in dropped]
        whole = join_truncated([name for name in dropped if name not in places])
        named = "; ".join(filter(None, (join_truncated(comparison.broken_nodes), whole, join_truncated(places))))
        return GateResult("tripped", (*notes, f"--fail-below {least:g} tripped: {named}"))
    if short := [name for name, each in ratios.items() if each.lapse]:
        reason = f"The new run was cut short in {join_truncated(short)}, so --fail-below cannot judge: finish it."
    elif comparison.untested:
        reason = f"--fail-below cannot judge {comparison.untested}."
    elif not ratios:
        reason = "Nothing in the two runs is comparable, so --fail-below cannot judge: run the same suite."
    else:
        return GateResult("passed", notes)
    return GateResult("unjudged", (*notes, f"workbench: {reason}"))
