"""Check records as tables: one row for each, or one for all that say the same."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from workbench.analysis.node_names import fold_names, fold_numbers, join_truncated
from workbench.analysis.results import CheckRecord, Report, Subject
from workbench.reports import units
from workbench.reports.tables import ReportTable

HEADINGS = ("part", "check", "outcome", "seen", "expected", "from", "why")
_MARKS = {"ok": "✓", "fault": "✗", "unchecked": "○"}


def checks_table(report: Report) -> ReportTable:
    rows = (
        (name, *check_cells([record]))
        for name, node in report.nodes.items()
        for record in sorted(node.checks or (), key=lambda each: _place(each.subject))
    )
    return _table(tuple(rows))


def grouped_checks_table(report: Report) -> ReportTable:
    groups = grouped({name: node.checks for name, node in report.nodes.items()})
    return _table(tuple((fold_names(nodes), *check_cells(records)) for nodes, records in groups))


def grouped(by_node: Mapping[str, Sequence[CheckRecord]]) -> list[tuple[set[str], list[CheckRecord]]]:
    """Records that differ only in their part and the figure seen, with their nodes. A fault stays with its node."""
    groups: dict[object, tuple[set[str], list[CheckRecord]]] = defaultdict(lambda: (set(), []))
    for name, records in by_node.items():
        for each in records:
            told_apart = (name, each.codes) if each.codes else each.reason
            metric = each.metric if each.partner is None else None
            nodes, same = groups[each.check, each.bench, metric, each.outcome, each.expected, each.source, told_apart]
            nodes.add(name)
            same.append(each)
    return sorted(groups.values(), key=lambda group: ("fault", "unchecked", "ok").index(group[1][0].outcome))


def check_cells(records: Sequence[CheckRecord]) -> tuple[str, ...]:
    """Under `HEADINGS`, for one record or a group."""
    first = records[0]
    seen = [each.observed for each in records if each.observed is not None]
    ends = dict.fromkeys(map(_figure, (min(seen), max(seen)))) if seen else ()
    name = [first.check, first.bench if first.bench != first.check else None, first.metric]
    if first.partner and len(records) == 1:
        name.append(f"with {first.partner}")
    return (
        _parts({each.subject for each in records}),
        " ".join(filter(None, name)),
        f"{_MARKS[first.outcome]} {first.outcome}",
        " ".join(filter(None, (" to ".join(ends), first.unit))) if ends else units.UNKNOWN,
        _figure(first.expected),
        first.source or units.UNKNOWN,
        first.reason or "",
    )


def _table(rows: tuple[tuple[str, ...], ...]) -> ReportTable:
    return ReportTable("Checks", ("node", *HEADINGS), rows, labels=len(HEADINGS) + 1)


def _figure(value: float | None) -> str:
    return f"{value:,.0f}" if value is not None and float(value).is_integer() else units.number(value)


def _place(subject: Subject) -> tuple[bool, bool, int, str]:
    return subject.kind != "node", subject.gpu is None, subject.gpu or 0, subject.name or ""


def _parts(subjects: set[Subject]) -> str:
    kind = min(subjects, key=_place).kind
    if kind in ("gpu", "cpu_slot"):
        return f"{'GPU' if kind == 'gpu' else 'CPU slot'} {fold_numbers({each.gpu or 0 for each in subjects})}"
    return f"{kind} {join_truncated(sorted({each.name for each in subjects if each.name}))}".strip()
