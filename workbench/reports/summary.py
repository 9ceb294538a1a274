"""A report's prose, for any format to lay out."""

from datetime import UTC, datetime

from workbench.analysis.results import FAILURES, Report
from workbench.reports import phrases, units

_NAMED = 6


def heading(report: Report) -> str:
    when = datetime.fromtimestamp(report.started, UTC).strftime("%Y-%m-%d %H:%M UTC") if report.started else None
    what = f"{report.suite} on {phrases.hardware(report)}" if report.suite else f"Watched {phrases.hardware(report)}"
    if report.source != "workbench":
        what += f", imported from {report.source}"
    parts = (
        what,
        when,
        units.clock(report.duration_s) if report.started else None,
        "INTERRUPTED" if report.status == "interrupted" else None,
    )
    return " · ".join(filter(None, parts))


def score_line(report: Report) -> str:
    score = report.score
    if score is None:
        return "No Score: nothing here has a weight" if report.suite else "No Score: no suite was run"
    if score.value_of_measured is None:
        return "No Score: no weighted benchmark gave a result"
    return f"Score {units.number(score.value)} ({score.formula})"


def score_details(report: Report) -> list[str]:
    score, lines = report.score, []
    if report.simulated:
        lines.append("Every figure is simulated: nothing was measured.")
    if score and score.value_of_measured is not None:
        if not score.complete:
            more = f" and {len(score.missing) - _NAMED} more" if len(score.missing) > _NAMED else ""
            lines.append(f"It covers {phrases.coverage(score)}; not whole: {', '.join(score.missing[:_NAMED])}{more}.")
            lines.append(f"Over the benchmarks that gave a result, it is {units.number(score.value_of_measured)}.")
        if sum(node.score is not None for node in report.nodes.values()) > 1:
            lines.append(
                f"It is the median over nodes. The worst is {score.worst_node}: {units.number(score.worst_value)}."
            )
        others = (f"{name} {units.number(value)}" for name, value in score.formulas.items() if name != score.formula)
        lines.append(f"By the other formulas: {', '.join(others)}.")
        if report.source == "workbench" and not report.simulated:
            lines.append("Measured by workbench's own workloads, not by milabench.")
    if report.smoke:
        lines.append("This was a smoke run, with everything shrunk.")
    return lines


def remarks(report: Report) -> dict[str, list[str]]:
    """Sections of sentences by their title, without the empty ones. A failure's later lines are its stderr."""
    results = report.benchmarks.items()
    sections = {
        "Failures": [f"{name} ({r.status}): {r.message}" for name, r in results if r.status in FAILURES],
        "Skipped": [f"{name}: {r.message}" for name, r in results if r.status == "skipped"],
        "Notes": [*report.notes, *(phrases.about(name, note) for name, r in results for note in r.notes)],
        "Problems": list(report.problems),
    }
    return {title: lines for title, lines in sections.items() if lines}
