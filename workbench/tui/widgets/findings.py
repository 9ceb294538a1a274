"""What is wrong, by node and cause, the most urgent first."""

from collections.abc import Sequence
from dataclasses import dataclass

from rich.cells import cell_len
from rich.text import Text

from workbench.analysis.job_titles import job_title
from workbench.analysis.outside_jobs.results import OutsideJob
from workbench.analysis.results import Action, Cause, CauseCode, Finding, Report, Severity, Subject
from workbench.reports import outside_jobs, phrases, units, verdict
from workbench.tui.frame import DeviceId, Frame, Seek, SelectDevice, SelectJob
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
    job: OutsideJob | None = None  # of a finding that is about a whole job


@keep_latest
def finding_rows(report: Report) -> list[FindingRow]:
    causes = [
        _of_cause(row.node, cause, index, len(row.causes))
        for row in verdict.rows(report)
        for index, cause in enumerate(row.causes)
    ]
    others = [each for each in report.findings if each.severity == "info" or each.node is None]
    return [*causes, *(_of_finding(each, report) for each in others)]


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


def _of_finding(finding: Finding, report: Report) -> FindingRow:
    jobs = (job for job in report.outside_jobs if outside_jobs.is_about(finding, job))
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
        job=next(jobs, None) if finding.node is None else None,
    )


def _matching(frame: Frame) -> list[FindingRow]:
    rows = finding_rows(frame.whole.report) if frame.ending or frame.loading is None else []
    if not frame.filter:
        return rows
    return [row for row in rows if frame.matches(row.code, row.node, row.action, *row.evidence)]


def _place(row: FindingRow) -> str:
    if row.job:
        return job_title(row.job.job, short=True) if row.job.job else row.job.process or ""
    return row.node or ""


def _against_cursor(row: FindingRow, now: float) -> str:
    if row.start is None or row.end is None:
        return ""
    return "later" if now < row.start else "earlier" if now > row.end else "now"


class Findings(Table[FindingRow]):
    def items(self, frame: Frame) -> Sequence[FindingRow]:
        self.title("Findings of the whole recording" if frame.ending else "Findings")
        return _matching(frame)

    def empty(self, frame: Frame) -> str:
        if frame.filter or frame.loading is not None:
            return frame.hint("findings")
        if frame.share_read is not None:
            return f"No findings up to this time. Reading the rest, {frame.share_read:.0%}."
        return "No findings in the whole recording." if frame.ending else "No findings up to this time."

    def columns(self, frame: Frame, items: Sequence[FindingRow]) -> Sequence[Column]:
        when = 2 * len(frame.clock.at((frame.ending or frame.snapshot).time)) + len(" to ")
        now = frame.snapshot.time
        return [
            Column("node", "  node", 2 + max(4, min(18, max(cell_len(_place(row)) for row in items)))),
            Column("action", "action", 7),
            Column("code", "cause", max(5, max(len(self._code(row)) for row in items))),
            *([Column("cursor", "is", max(len(_against_cursor(row, now)) for row in items))] if frame.ending else ()),
            Column("summary", "evidence", 44, grow=1),
            Column("when", "when", when, right=True, rank=1),
        ]

    def cells(self, frame: Frame, item: FindingRow, widths: dict[str, int]) -> dict[str, Text | str]:
        colour = frame.palette.status(item.severity)
        named = item.leads or item.severity == "info" or item.job or frame.filter
        mark = (f"{phrases.SEVERITY_MARKS[item.severity]} ", f"bold {colour}")
        return {
            "node": Text.assemble(mark, safe_text(_place(item) if named else "", "bold")),
            "action": Text(item.action or units.UNKNOWN, "bold" if item.action else frame.palette.muted),
            "code": Text(self._code(item), colour),
            "cursor": Text(
                when := _against_cursor(item, frame.snapshot.time), "bold" if when == "now" else frame.palette.muted
            ),
            "summary": safe_text(item.summary),
            "when": Text(frame.clock.during(item.start, item.end), frame.palette.muted),
        }

    def _code(self, row: FindingRow) -> str:
        return row.code

    def chosen(self, item: FindingRow) -> None:
        if item.start is not None and item.end is not None:
            self.post_message(Seek(min(item.end, item.start + _INTO_FINDING_S)))
        if item.job:
            self.post_message(SelectJob(item.job))
        elif item.node:
            place = DeviceId(item.node, item.gpus[0].gpu if item.gpus else None)
            self.post_message(SelectDevice(place, enter=True, cause=item.code))


class FailingNodes(Findings, can_focus=False):
    """A row for each node that does not pass, and for each slowdown or stall of a job."""

    headed = False

    def items(self, frame: Frame) -> Sequence[FindingRow]:
        rows = [row for row in _matching(frame) if row.leads or (row.job and row.severity != "info")]
        nodes = sum(row.leads for row in rows)
        parts = (
            nodes and ("1 node does not pass" if nodes == 1 else f"{nodes:,} nodes do not pass"),
            len(rows) - nodes and units.counted(len(rows) - nodes, "job finding"),
        )
        title = ", ".join(part for part in parts if isinstance(part, str))
        title += ", in the whole recording" if frame.ending else ""
        self.caption(title, Text("7 for all findings"))
        return rows

    def _code(self, row: FindingRow) -> str:
        return f"{row.code} +{row.further}" if row.further else row.code
