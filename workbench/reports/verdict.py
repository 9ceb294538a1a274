"""The verdict in words, for any format to lay out."""

from collections import Counter, defaultdict
from typing import NamedTuple

from workbench.analysis.node_names import fold_names
from workbench.analysis.results import Action, Cause, NodeResult, Report, Verdict

MOST_ROWS = 64
_ACTIONS: tuple[Action | None, ...] = ("replace", "fix", "retest", None)
NO_PROOF = "A pass means that these checks found no fault. It is not proof that there is none."


class NodeRow(NamedTuple):
    node: str
    verdict: Verdict
    action: Action | None
    causes: tuple[Cause, ...]


def headline(report: Report) -> str:
    """Such as "FAIL: 29 of 32 nodes pass, 2 failed, 1 with warnings"."""
    if report.verdict is None:
        return "NO VERDICT: no node was seen"
    counts = Counter(node.verdict for node in report.nodes.values())
    parts = [f"{counts['pass']:,} of {len(report.nodes):,} nodes pass"]
    if counts["fail"]:
        parts.append(f"{counts['fail']:,} failed")
    if counts["warn"]:
        parts.append(f"{counts['warn']:,} with warnings")
    return f"{report.verdict.upper()}: {', '.join(parts)}"


def rows(report: Report) -> list[NodeRow]:
    """The nodes that do not pass, the most urgent first."""
    found = [NodeRow(name, n.verdict, n.action, n.causes) for name, n in report.nodes.items() if n.verdict != "pass"]
    return sorted(found, key=lambda row: (row.verdict != "fail", _ACTIONS.index(row.action)))


def further_rows(later: list[NodeRow]) -> list[tuple[str, NodeRow]]:
    """Rows that there is no room for, as a host list and one example for each verdict, action and cause."""
    alike: dict[tuple[object, ...], list[NodeRow]] = defaultdict(list)
    for row in later:
        alike[row.verdict, row.action, row.causes[0].code].append(row)
    return [(fold_names(row.node for row in same), same[0]) for same in alike.values()]


def lines(report: Report) -> list[str]:
    """A line for each node that does not pass, then the passing nodes, then what was not checked."""
    every = rows(report)
    shown = every[:MOST_ROWS]
    width = max((len(row.node) for row in shown), default=0)
    found = [
        f"{row.verdict.upper()} {row.node:<{width}}  {row.action:<7}  {row.causes[0].code}: {row.causes[0].summary}"
        + (f" Also: {', '.join(cause.code for cause in row.causes[1:])}." if row.causes[1:] else "")
        for row in shown
    ]
    found += [
        f"{row.verdict.upper()} {names}  {row.action}  {row.causes[0].code}"
        for names, row in further_rows(every[MOST_ROWS:])
    ]
    if names := passing(report):
        found.append(f"PASS {names}")
    return [*found, *(f"Not checked on {where}: {what}." for where, what in unchecked(report))]


def passing(report: Report) -> str:
    return fold_names(name for name, node in report.nodes.items() if node.verdict == "pass")


def unchecked(report: Report) -> list[tuple[str, str]]:
    """Where and what, with the checks that lack on the same nodes joined."""
    answered = {name: node for name, node in report.nodes.items() if not _never_answered(node)}
    by_check: dict[str, list[str]] = defaultdict(list)
    for name, node in answered.items():
        for check in node.unchecked:
            by_check[check].append(name)
    by_nodes: dict[str, list[str]] = defaultdict(list)
    for check, names in by_check.items():
        by_nodes["any node" if len(names) == len(answered) > 1 else fold_names(names)].append(check)
    return [(where, ", ".join(checks)) for where, checks in by_nodes.items()]


def _never_answered(node: NodeResult) -> bool:
    return node.inventory.version is None and any(cause.code == "node_down" for cause in node.causes)
