"""`trend --fail-below`: the last recording against those before it."""

from workbench.analysis.gates import GateResult, is_drop
from workbench.analysis.node_names import join_truncated
from workbench.analysis.trend.trend import Trend


def new_failures(trend: Trend) -> list[str]:
    """Benchmarks that failed in the last run, other than those that have failed in every run."""
    *earlier, last = trend.recordings
    return [name for name in last.failed if any(name not in run.failed for run in earlier)]


def trend_gate(trend: Trend, least: float) -> GateResult:
    judged = {each.name: each.last for each in trend.series if each.last and each.last.verdict != "incomparable"}
    notes = _notes(trend, least, set(judged))
    last_run = trend.recordings[-1]
    failed = [*last_run.broken_nodes, *(f"{name} failed" for name in new_failures(trend))]
    if dropped := [*failed, *(name for name, last in judged.items() if is_drop(last, least))]:
        return GateResult("tripped", (*notes, f"--fail-below {least:g} tripped: {join_truncated(dropped)}"))
    if trend.problems:
        reason = "A file could not be read and may be the last run, so --fail-below cannot judge: move it away."
    elif short := last_run.cut_short:
        reason = f"The last run was cut short in {join_truncated(short)}, so --fail-below cannot judge: finish it."
    elif last_run.untested:
        reason = f"--fail-below cannot judge {last_run.untested}."
    elif not judged:
        reason = (
            "Nothing in the last run has an earlier figure, so --fail-below cannot judge: run the same suite again."
        )
    else:
        return GateResult("passed", notes)
    return GateResult("unjudged", (*notes, f"workbench: {reason}"))


def _notes(trend: Trend, least: float, judged: set[str]) -> tuple[str, ...]:
    """What passes, and should not be taken for proof."""
    left_out, within_noise = [], []
    for series in trend.series:
        last = series.last
        if series.name not in judged or not last or last.ratio is None:
            was_in_previous = len(series.values) > 1 and series.values[-2] is not None
            if series.scope == "all" and (last or was_in_previous):
                left_out.append(series.name)
        elif last.ratio < least and not is_drop(last, least):
            within_noise.append(series.name)
    sentences = {
        "--fail-below does not judge what the last run lacks, or did differently": left_out,
        f"Under {least:g}, but within the noise of the earlier runs": within_noise,
    }
    return tuple(f"{sentence}: {join_truncated(names)}" for sentence, names in sentences.items() if names)
