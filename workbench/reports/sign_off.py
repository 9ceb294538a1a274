"""The sign-off as a page: each node's standing and history, and what both sides agree to."""

from collections import defaultdict

from workbench.analysis.node_names import fold_names
from workbench.analysis.sign_off.summary import Standing, Summary, Visit
from workbench.reports import units, verdict
from workbench.reports.checks import checks_table
from workbench.reports.page import Page
from workbench.reports.tables import ReportTable

_ORDER = ("fail", "warn", "pass")


def sign_off_page(summary: Summary, *, checks: bool = False) -> Page:
    causes = [
        "\n".join([f"{row.node} {cause.code}:", *cause.evidence, f"Try: {cause.remedy}"])
        for row in verdict.rows(summary)[: verdict.MOST_ROWS]
        for cause in row.causes
    ]
    sections = {"Open findings": causes, "Problems": list(summary.problems)}
    return Page(
        title=heading(summary),
        tone=summary.verdict,
        conclusions=[],
        cautions=[],
        tables=[runs_table(summary), *history_tables(summary), *([checks_table(summary)] if checks else [])],
        notes=[],
        sections={title: lines for title, lines in sections.items() if lines},
        headline=verdict.headline(summary) + ("  SIMULATED" if summary.simulated else ""),
        verdicts=verdict.lines(summary),
    )


def heading(summary: Summary) -> str:
    dates = dict.fromkeys(units.date(run.started) for run in (summary.runs[0], summary.runs[-1]))
    counts = f"{units.counted(len(summary.nodes), 'node')} after {units.counted(len(summary.runs), 'run')}"
    return f"Sign-off of {counts} · {' to '.join(dates)}"


def runs_table(summary: Summary) -> ReportTable:
    verdicts = defaultdict(list)
    for visit in (visit for node in summary.nodes.values() for visit in node.history):
        verdicts[visit.run].append(visit.verdict)
    rows = tuple(
        (
            str(index + 1),
            run.path,
            units.date(run.started),
            (run.suite or "watch") + (", interrupted" if run.status == "interrupted" else ""),
            f"{verdicts[index].count('pass'):,} of {len(verdicts[index]):,}",
            run.sha256,
        )
        for index, run in enumerate(summary.runs)
    )
    return ReportTable("Recordings", ("run", "file", "started", "suite", "passed", "SHA-256"), rows, labels=6)


def history_tables(summary: Summary) -> list[ReportTable]:
    return [table for table in (_standings(summary), _swaps(summary), _waivers(summary)) if table.rows]


def _standings(summary: Summary) -> ReportTable:
    """Nodes with one history share a row."""
    alike: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name, node in sorted(summary.nodes.items(), key=lambda each: _rank(each[1])):
        standing = " ".join(filter(None, (node.verdict.upper(), node.action)))
        alike[standing, "; ".join(_visit(summary, visit, name) for visit in node.history)].append(name)
    rows = tuple(
        (standing, history, f"{len(names):,}", fold_names(names)) for (standing, history), names in alike.items()
    )
    return ReportTable("Standing and history", ("standing", "history", "count", "nodes"), rows, labels=4)


def _rank(node: Standing) -> tuple[int, int]:
    return _ORDER.index(node.verdict), -len(node.history)


def _visit(summary: Summary, visit: Visit, name: str) -> str:
    suite = summary.runs[visit.run].suite
    kind = "" if suite == summary.suite else f", {suite or 'watch'}"
    renamed = "" if visit.name == name else f" as {visit.name}"
    codes = f" ({', '.join(visit.codes)})" if visit.codes else ""
    return f"run {visit.run + 1}{kind}{renamed}: {visit.verdict}{codes}"


def _swaps(summary: Summary) -> ReportTable:
    rows = tuple(
        (name, swap.part or f"GPU {swap.gpu}", str(swap.run + 1), swap.was, swap.now)
        for name, node in summary.nodes.items()
        for swap in node.swaps
    )
    return ReportTable("Swapped parts", ("node", "part", "first in run", "was", "now"), rows, labels=5)


def _waivers(summary: Summary) -> ReportTable:
    alike: dict[tuple[str, str], set[str]] = defaultdict(set)
    for name, node in summary.nodes.items():
        for record in node.checks or ():
            if record.waived:
                alike[", ".join(record.codes), record.waived].add(name)
    rows = tuple((codes, reason, fold_names(names)) for (codes, reason), names in alike.items())
    return ReportTable("Waivers", ("finding", "reason", "nodes"), rows, labels=3)
