"""A report as a page, and its prose."""

from workbench.analysis.node_names import join_truncated
from workbench.analysis.results import FAILURES, Cause, Finding, Report
from workbench.analysis.sign_off.summary import Summary
from workbench.reports import outside_jobs, phrases, units, verdict
from workbench.reports.checks import checks_table
from workbench.reports.page import Page
from workbench.reports.sign_off import sign_off_page
from workbench.reports.tables import report_tables
from workbench.reports.verdict import MOST_ROWS, NodeRow, rows

JOB_FINDINGS = "Findings about jobs"
_NAMED = 6
_SOURCES = "Sources of the reference figures"


def report_page(report: Report, *, checks: bool = False) -> Page:
    if isinstance(report, Summary):
        return sign_off_page(report, checks=checks)
    flags = phrases.caveats(report) if report.benchmarks else []
    score = "  ".join([*score_lines(report), *flags])
    sections = remarks(report)
    if not any(finding.code == "below_reference" for finding in report.findings):
        sections.pop(_SOURCES, None)
    return Page(
        title=heading(report),
        tone=report.verdict,
        conclusions=outside_jobs.conclusions(report),
        text_charts=outside_jobs.text_charts(report),
        cautions=[],
        tables=[*report_tables(report), *([checks_table(report)] if checks else [])],
        notes=[],
        sections=sections | ({score: score_details(report)} if score else {}),
        headline=verdict.headline(report) + ("  SIMULATED" if report.simulated else ""),
        verdicts=[*outside_jobs.verdict_lines(report), *verdict.lines(report)],
    )


def heading(report: Report) -> str:
    when = units.date(report.started, local=report.status == "watched") if report.started else None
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


def score_lines(report: Report) -> list[str]:
    """There is none where nothing has a weight."""
    score = report.score
    if score is None:
        return []
    if score.value_of_measured is None:
        return ["No Score: no weighted benchmark gave a result"]
    return [f"Score {units.number(score.value)} ({score.formula})"]


def score_details(report: Report) -> list[str]:
    score, lines = report.score, []
    if report.simulated:
        lines.append("Every figure is simulated: nothing was measured.")
    if score and score.value_of_measured is not None:
        if report.weights_from:
            lines.append(f"Its weights are those of {report.weights_from}, not the recording's own.")
        for name in score.broken_nodes[:_NAMED]:
            node = report.nodes[name]
            weighted = [bench for bench, result in report.benchmarks.items() if result.weight]
            count = sum(bench in node.unfinished or bench not in node.benchmarks for bench in weighted)
            lines.append(f"Incomplete: {units.counted(count, 'benchmark')} without a full result on {name}.")
        if score.missing:
            more = f" and {len(score.missing) - _NAMED} more" if len(score.missing) > _NAMED else ""
            names = ", ".join(score.missing[:_NAMED]) + more
            lines.append(f"Incomplete: it covers {phrases.coverage(score)}, with no full result for {names}.")
            lines.append(f"Over the benchmarks that gave a result, it is {units.number(score.value_of_measured)}.")
        unweighed = [name for name, r in report.benchmarks.items() if r.status == "skipped" and not r.weight]
        if unweighed and score.complete and report.source == "milabench":
            lines.append(
                f"It leaves out {join_truncated(unweighed)}, which milabench skipped: --suite counts their weight."
            )
        if sum(node.score is not None for node in report.nodes.values()) > 1:
            lines.append(
                f"It is the median over nodes. The worst is {score.worst_node}: {units.number(score.worst_value)}."
            )
        others = (f"{name} {units.number(value)}" for name, value in score.formulas.items() if name != score.formula)
        lines.append(f"By the other formulas: {', '.join(others)}.")
        if report.source == "workbench" and not report.simulated and _has_built_in_weight(report):
            lines.append("Measured by workbench's own workloads, not by milabench.")
    if report.smoke:
        lines.append("This was a smoke run, with everything shrunk.")
    return lines


def _has_built_in_weight(report: Report) -> bool:
    return any(result.weight and result.definition for result in report.benchmarks.values())


def remarks(report: Report) -> dict[str, list[str]]:
    """Sections of sentences by their title, without the empty ones. A failure's later lines are its stderr."""
    results = report.benchmarks.items()
    skipped: dict[str | None, list[str]] = {}
    for name, result in results:
        if result.status == "skipped":
            skipped.setdefault(result.message, []).append(name)
    others = [finding for finding in report.findings if not _in_a_verdict(finding)]
    sections = {
        "Failures": [f"{name} ({r.status}): {r.message}" for name, r in results if r.status in FAILURES],
        "Findings": [_cause(row, cause, report) for row in rows(report)[:MOST_ROWS] for cause in row.causes],
        JOB_FINDINGS: [_finding(finding, report) for finding in others if finding.code in outside_jobs.CODES],
        "Other findings": [_finding(finding, report) for finding in others if finding.code not in outside_jobs.CODES],
        "Skipped": [f"{join_truncated(names)}: {reason}" for reason, names in skipped.items()],
        "Notes": [*report.notes, *(phrases.about(name, note) for name, r in results for note in r.notes)],
        "Problems": list(report.problems),
        _SOURCES: report.reference_sources,
    }
    return {title: lines for title, lines in sections.items() if lines}


def _finding(finding: Finding, report: Report) -> str:
    when = phrases.during(finding, report)
    advice = f"Waived: {finding.waived}" if finding.waived else finding.remedy
    return f"{finding.code}{f' ({when})' if when else ''}: {finding.message}\n{advice}"


def _in_a_verdict(finding: Finding) -> bool:
    return finding.severity != "info" and finding.node is not None


def _cause(row: NodeRow, cause: Cause, report: Report) -> str:
    when = phrases.during(cause, report)
    return "\n".join(
        [f"{row.node} {cause.code}{f' ({when})' if when else ''}:", *cause.evidence, f"Try: {cause.remedy}"]
    )
