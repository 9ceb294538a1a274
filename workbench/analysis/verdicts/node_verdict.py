"""One verdict for each node. Every screen, report and gate shows this one, so they cannot disagree."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple, get_args

from workbench.analysis.checks.base import Fault
from workbench.analysis.node_names import fold_numbers
from workbench.analysis.results import (
    Acceptance,
    Action,
    Cause,
    CauseCode,
    CheckRecord,
    NodeAcceptance,
    NodeResult,
    Verdict,
)
from workbench.analysis.verdicts.causes import SYMPTOMS

_MOST_EVIDENCE = 12
_VERDICTS: tuple[Verdict, ...] = ("fail", "warn", "pass")
_ACTIONS = get_args(Action)
_EXPLAINS_A_FAILED_JOB: tuple[CauseCode, ...] = ("gpu_lost", "node_down", "gpu_stalled", "wrong_results")


class NodeVerdict(NamedTuple):
    """The fields of a `NodeResult` that follow from its checks."""

    verdict: Verdict
    action: Action | None
    reasons: tuple[str, ...]
    causes: tuple[Cause, ...]
    unchecked: tuple[str, ...]
    checks: tuple[CheckRecord, ...]


def faults_by_node(faults: Iterable[Fault]) -> dict[str, list[Fault]]:
    """Those that count in a verdict."""
    by_node: dict[str, list[Fault]] = defaultdict(list)
    for fault in faults:
        if fault.severity != "info" and fault.part.node:
            for node in (fault.part.node, *fault.others):
                by_node[node].append(fault)
    return by_node


def node_verdict(records: Sequence[CheckRecord], faults: Sequence[Fault]) -> NodeVerdict:
    """With no fault it passes. The check `readings` gives one to a node of which nothing was seen."""
    causes = sorted(map(_cause, _by_cause(faults)), key=_urgency)
    verdict: Verdict = "pass"
    if causes:
        verdict = "fail" if causes[0].severity == "error" else "warn"
    return NodeVerdict(
        verdict,
        causes[0].action if causes else None,
        tuple(cause.summary for cause in causes),
        tuple(causes),
        tuple(dict.fromkeys([record.title for record in records if record.outcome == "unchecked"])),
        tuple(records),
    )


def worst_verdict(nodes: Mapping[str, NodeResult]) -> Verdict | None:
    return min((node.verdict for node in nodes.values()), key=_VERDICTS.index, default=None)


def acceptance_of(nodes: Mapping[str, NodeResult]) -> Acceptance:
    """The nodes' verdicts as `--expect` words them: a warning still passes."""
    judged = {}
    for name, node in nodes.items():
        errors = (cause for cause in node.causes if cause.severity == "error")
        causes = sorted(errors, key=lambda cause: cause.code != "expectation")
        lines = (cause.evidence if cause.code == "expectation" else (cause.summary,) for cause in causes)
        judged[name] = NodeAcceptance(verdict="FAIL" if causes else "PASS", reasons=tuple(chain.from_iterable(lines)))
    passed = bool(judged) and all(node.verdict == "PASS" for node in judged.values())
    return Acceptance(verdict="PASS" if passed else "FAIL", nodes=judged)


def _urgency(cause: Cause) -> tuple[bool, bool, int]:
    """A missed expectation comes after the faults that may explain it."""
    return cause.severity != "error", cause.code == "expectation", _ACTIONS.index(cause.action)


def _by_cause(faults: Sequence[Fault]) -> Iterable[list[Fault]]:
    codes = {fault.code for fault in faults}
    explanation = next((code for code in _EXPLAINS_A_FAILED_JOB if code in codes), None)
    groups: dict[object, list[Fault]] = defaultdict(list)
    for fault in faults:
        if fault.cause:
            groups[fault.cause.code].append(fault)
        elif fault.code in SYMPTOMS:
            groups[fault.component, "slow"].append(fault)
        else:
            groups[explanation if explanation and fault.code == "job_failed" else fault.code].append(fault)
    return groups.values()


def _cause(faults: Sequence[Fault]) -> Cause:
    def rank(fault: Fault) -> tuple[bool, bool, int, bool]:
        follows = fault.cause is not None or fault.code == "job_failed"
        return follows, fault.severity != "error", _ACTIONS.index(fault.action), fault.code == "below_reference"

    first, *_ = ranked = sorted(faults, key=rank) if faults[0].code != "expectation" else faults
    acted_on = min(ranked, key=rank)
    alike: dict[tuple[object, ...], list[Fault]] = defaultdict(list)
    for fault in ranked:
        is_of_a_gpu = fault.part.subject.gpu is not None and fault.code != "expectation"
        kind = fault.check, fault.code, fault.severity, fault.bench, fault.xid, fault.remedy
        alike[kind if is_of_a_gpu else (fault.message,)].append(fault)
    timed = [fault for fault in faults if fault.code != "job_failed"] or faults  # A job starts before it fails.
    subjects = sorted({fault.part.subject for fault in faults}, key=lambda each: (each.gpu or 0, each.name or ""))
    return Cause(
        code=first.code,
        severity="error" if any(fault.severity == "error" for fault in faults) else "warning",
        action=acted_on.action or "retest",
        gpus=tuple(each for each in subjects if each.gpu is not None),
        parts=tuple(each for each in subjects if each.name is not None),
        evidence=_limited([_said_once(same) for same in alike.values()]),
        remedy=_remedy([fault for fault in ranked if rank(fault)[0] == rank(first)[0] and fault.code == first.code]),
        start=min(fault.start for fault in timed),
        end=max(fault.end for fault in timed),
    )


def _said_once(alike: Sequence[Fault]) -> str:
    """One GPU's sentence stands for all that have the same fault."""
    others = _gpus(alike) - {alike[0].part.subject.gpu}
    if not others:
        return alike[0].message
    message = alike[0].message if alike[0].message.endswith(".") else f"{alike[0].message}."
    return f"{message} Likewise GPU{'s' if len(others) > 1 else ''} {fold_numbers(others)}."


def _remedy(faults: Sequence[Fault]) -> str:
    """The first one's, and then that of any part which the first does not cover."""
    by_part = {fault.part: fault for fault in reversed(faults)}
    by_remedy: dict[str, list[Fault]] = defaultdict(list)
    for fault in faults:
        if by_part[fault.part] is fault:
            by_remedy[fault.remedy].append(fault)
    sentences = []
    for same in by_remedy.values():
        gpus = _gpus(same)
        remedy = same[0].remedy_for(sorted(gpus))
        if len(gpus) > 1:
            remedy = f"For each of GPUs {fold_numbers(gpus)}: {remedy}"
        elif gpus and len(by_remedy) > 1:
            remedy = f"For GPU {fold_numbers(gpus)}: {remedy}"
        sentences.append(remedy)
    return " ".join(sentences)


def _gpus(faults: Iterable[Fault]) -> set[int]:
    return {fault.part.subject.gpu for fault in faults if fault.part.subject.gpu is not None}


def _limited(messages: Sequence[str]) -> tuple[str, ...]:
    if len(messages) <= _MOST_EVIDENCE:
        return tuple(messages)
    return (*messages[:_MOST_EVIDENCE], f"And {len(messages) - _MOST_EVIDENCE} more.")
