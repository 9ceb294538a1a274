"""Runs the checks, and turns their outcomes into records and findings."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple, cast, get_args

from msgspec.structs import replace

from workbench.analysis.checks.base import Check, Fault, Outcome, Part
from workbench.analysis.checks.context import CheckContext
from workbench.analysis.checks.site.expectation import Waiver
from workbench.analysis.checks.table import CHECKS, REMARKS
from workbench.analysis.node_names import natural_sort_key
from workbench.analysis.results import CheckRecord, Code, Finding, Severity
from workbench.analysis.verdicts.causes import link_causes, without_needless

_SEVERITIES = get_args(Severity)
_FINDING_CODES = get_args(Code)


class Judgement(NamedTuple):
    records: dict[str, list[CheckRecord]]  # by node
    faults: list[Fault]  # by severity, then by node and GPU
    record_faults: dict[tuple[str, int], tuple[Fault, ...]]  # by node and place in `records`, for those that have any

    @property
    def findings(self) -> tuple[Finding, ...]:
        return findings_of(self.faults)


def judge(context: CheckContext) -> Judgement:
    records: dict[str, list[CheckRecord]] = defaultdict(list)
    with_faults: list[tuple[int, Check, Part, Outcome]] = []
    span, ok_records_of = context.whole_span, context.ok_records_of
    for check in CHECKS:
        for part, outcome in check.run(context):
            if not (outcome.faults or outcome.unread or ok_records_of is None or part.node in ok_records_of):
                continue
            own = records[part.node or ""]
            if outcome.faults:
                with_faults.append((len(own), check, part, outcome))
            own.append(record_of(check, part, outcome, span))
    found = list(_faults((check, outcome) for _, check, _, outcome in with_faults))
    found += (fault for remark in REMARKS for fault in remark(context))
    faults = _weighed(found)
    standing, record_faults = set(faults), {}
    for place, check, part, outcome in with_faults:
        kept = [fault for fault in outcome.faults if fault in standing]
        records[part.node or ""][place] = _with_faults(record_of(check, part, outcome, span), outcome.faults, kept)
        record_faults[part.node or "", place] = (
            *kept,
            *(each for each in outcome.faults if each.code == "not_checked"),
        )
    return Judgement(records, sorted(faults, key=_order), record_faults)


def standing_faults(context: CheckContext) -> list[Fault]:
    """The faults that `judge` finds, at less cost: it makes no records, and no remarks on the work."""
    return _weighed(faults_of(context, *CHECKS))


def findings_of(faults: Iterable[Fault]) -> tuple[Finding, ...]:
    """A failed job and a missed expectation are shown with their benchmark and their node instead."""
    return tuple(finding_of(fault) for fault in sorted(faults, key=_order) if fault.code in _FINDING_CODES)


def faults_of(context: CheckContext, *checks: Check) -> list[Fault]:
    """Of these checks alone, with no cause linked to any."""
    return list(_faults((check, outcome) for check in checks for _, outcome in check.run(context) if outcome.faults))


def record_of(check: Check, part: Part, outcome: Outcome, span: tuple[float, float]) -> CheckRecord:
    """As it stands without the outcome's faults."""
    expected = outcome.expected
    return CheckRecord(
        outcome.bench if outcome.bench and outcome.metric else check.name,
        part.subject,
        "unchecked" if outcome.unread else "ok",
        outcome.title or check.title,
        outcome.unread,
        outcome.bench,
        outcome.metric,
        outcome.partner,
        outcome.observed,
        expected.value if expected else None,
        outcome.unit,
        expected.source if expected else None,
        *span,
    )


def _faults(outcomes: Iterable[tuple[Check, Outcome]]) -> Iterable[Fault]:
    """Each once, though it may stand in the outcomes of several parts."""
    found = {fault: check for check, outcome in outcomes for fault in outcome.faults}
    for fault, check in found.items():
        fault.check = check.name
    return found


def last_happened(fault: Fault) -> float:
    return fault.end - (fault.age_s or 0.0)


def _weighed(found: Sequence[Fault]) -> list[Fault]:
    link_causes(found)  # first, since a waived fault still explains a slow result
    for fault in found:
        apply_site_rules(fault)
    return without_needless(found)


def apply_site_rules(fault: Fault) -> None:
    """Gives the fault the severity that the site's file does, or makes it `info` under a waiver."""
    site = fault.part.site
    names = (fault.code,) if fault.xid is None else (f"{fault.code}/{fault.xid}", fault.code)
    fault.severity = next((site.severity[name] for name in names if name in site.severity), fault.severity)
    fault.waiver = next((each for each in site.waivers if each.code in names and _waives(each, fault)), None)
    if fault.waiver:
        fault.severity = "info"
    if fault.severity != "info":
        fault.action = fault.action or "fix"


def _waives(waiver: Waiver, fault: Fault) -> bool:
    if waiver.has_expired(fault.part.context.state.time):
        return False
    if waiver.before is not None and last_happened(fault) >= waiver.before:
        return False
    return all(waiver.covers(node) for node in (fault.part.node, *fault.others))


def _with_faults(record: CheckRecord, found: Sequence[Fault], kept: Sequence[Fault]) -> CheckRecord:
    faults = sorted((fault for fault in found if fault.code != "not_checked"), key=_order)
    record = replace(record, codes=tuple(dict.fromkeys(fault.code for fault in found)))
    if not faults:
        return record
    if faults[0].others and faults[0] not in kept:
        return replace(
            record,
            outcome="unchecked",
            title=f"{record.bench} with a faulty partner",
            reason=faults[0].message,
            codes=(),
        )
    waiver = faults[0].waiver
    return replace(
        record,
        outcome="fault" if waiver or faults[0].severity != "info" else record.outcome,
        waived=waiver.reason if waiver else None,
        reason=faults[0].message,
        start=min(fault.start for fault in faults),
        end=max(fault.end for fault in faults),
        ongoing=any(fault.ongoing for fault in faults),
    )


def _order(fault: Fault) -> tuple[object, ...]:
    return _SEVERITIES.index(fault.severity), natural_sort_key(fault.part.node or ""), fault.part.subject.gpu or 0


def finding_of(fault: Fault) -> Finding:
    """A symptom takes its cause's action and remedy."""
    cause, gpu = fault.cause, fault.part.subject.gpu
    acted_on = cause or fault
    return Finding(
        code=cast(Code, fault.code),
        severity=fault.severity,
        message=f"{fault.message} Cause: {cause.message}" if cause else fault.message,
        remedy=acted_on.remedy_for([acted_on.part.subject.gpu]),
        start=fault.start,
        end=fault.end,
        node=fault.part.node,
        gpu=gpu,
        bench=fault.bench,
        others=fault.others,
        action=None if fault.severity == "info" else acted_on.action,
        part=fault.component,
        cause=cast(Code, cause.code) if cause else None,
        check=fault.check,
        subject=fault.part.subject,
        ongoing=fault.ongoing,
        xid=fault.xid,
        job=fault.job,
        waived=fault.waiver.reason if fault.waiver else None,
    )
