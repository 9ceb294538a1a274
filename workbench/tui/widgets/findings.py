"""What is wrong, by node and cause, the most urgent first."""

from collections.abc import Sequence
from dataclasses import dataclass

from rich.cells import cell_len
from rich.text import Text

from workbench.analysis.results import Action, Cause, CauseCode, Finding, Report, Severity, Subject
from workbench.reports import phrases, units, verdict
from workbench.tui.frame import DeviceId, Frame, Seek, SelectDevice
from workbench.tui.glyphs import safe_text
from workbench.tui.memo import keep_latest
from workbench.tui.widgets.table import Column, Table

_INTO_FINDING_S = 10  # far enough for the charts to show it beginning


@dataclass(frozen=True)
class FindingRow:
    """One cause on one node, or a finding that counts in no verdict."""

    node: str | None
    gpus: tuple[Subject, ...]
    code: CauseCode
    severity: Severity
    action: Action | None
    summary: str
    evidence: tuple[str, ...]
    remedy: str
    start: float | None
    end: float | None
    leads: bool = False  # it is its node's most urgent cause
    further: int = 0  # causes on its node after it


@keep_latest
def finding_rows(report: Report) -> list[FindingRow]:
    causes = [
        _of_cause(row.node, cause, index, len(row.causes))
        for row in verdict.rows(report)
        for index, cause in enumerate(row.causes)
    ]
    others = [each for each in report.findings if each.severity == "info" or each.node is None]
    return [*causes, *map(_of_finding, others)]


def _of_cause(node: str, cause: Cause, index: int, count: int) -> FindingRow:
    return FindingRow(
        node=node,
        gpus=cause.gpus,
        code=cause.code,
        severity=cause.severity,
        action=cause.action,
        summary=cause.summary.removeprefix(f"{node} "),
        evidence=cause.evidence,
        remedy=cause.remedy,
        start=cause.start,
        end=cause.end,
        leads=index == 0,
        further=count - index - 1,
    )


def _of_finding(finding: Finding) -> FindingRow:
    return FindingRow(
        node=finding.node,
        gpus=() if finding.gpu is None else (Subject("gpu", finding.gpu),),
        code=finding.code,
        severity=finding.severity,
        action=finding.action,
        summary=finding.message,
        evidence=(finding.message,),
        remedy=finding.remedy,
        start=finding.start,
        end=finding.end,
    )


def _matching(frame: Frame) -> list[FindingRow]:
    rows = finding_rows(frame.report) if frame.loading is None else []
    if not frame.filter:
        return rows
    return [row for row in rows if frame.matches(row.code, row.node, row.action, *row.evidence)]


class Findings(Table[FindingRow]):
    def items(self, frame: Frame) -> Sequence[FindingRow]:
        self.title("Findings")
        return _matching(frame)

    def empty(self, frame: Frame) -> str:
        return frame.hint("findings") if frame.filter or frame.loading is not None else "No findings up to this time."

    def columns(self, frame: Frame, items: Sequence[FindingRow]) -> Sequence[Column]:
        when = 2 * len(frame.clock.at(frame.snapshot.time)) + len(" to ")
        return [
            Column("node", "  node", 2 + max(4, min(18, max(cell_len(row.node or "") for row in items)))),
            Column("action", "action", 7),
            Column("code", "cause", max(5, max(len(self._code(row)) for row in items))),
            Column("summary", "evidence", 44, grow=1),
            Column("when", "when", when, right=True, rank=1),
        ]

    def cells(self, frame: Frame, item: FindingRow, widths: dict[str, int]) -> dict[str, Text | str]:
        colour = frame.palette.status(item.severity)
        named = item.leads or item.severity == "info" or frame.filter
        mark = (f"{phrases.SEVERITY_MARKS[item.severity]} ", f"bold {colour}")
        return {
            "node": Text.assemble(mark, safe_text(item.node or "" if named else "", "bold")),
            "action": Text(item.action or units.UNKNOWN, "bold" if item.action else frame.palette.muted),
            "code": Text(self._code(item), colour),
            "summary": safe_text(item.summary),
            "when": Text(frame.clock.during(item.start, item.end), frame.palette.muted),
        }

    def _code(self, row: FindingRow) -> str:
        return row.code

    def chosen(self, item: FindingRow) -> None:
        if item.start is not None and item.end is not None:
            self.post_message(Seek(min(item.end, item.start + _INTO_FINDING_S)))
        if item.node:
            place = DeviceId(item.node, item.gpus[0].gpu if item.gpus else None)
            self.post_message(SelectDevice(place, enter=True, cause=item.code))


class FailingNodes(Findings, can_focus=False):
    """A row for each node that does not pass."""

    headed = False

    def items(self, frame: Frame) -> Sequence[FindingRow]:
        rows = [row for row in _matching(frame) if row.leads]
        title = "1 node does not pass" if len(rows) == 1 else f"{len(rows):,} nodes do not pass"
        self.caption(title, Text("7 for all findings"))
        return rows

    def _code(self, row: FindingRow) -> str:
        return f"{row.code} +{row.further}" if row.further else row.code
