"""One verdict for each node. Every screen, report and gate shows this one, so they cannot disagree."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, get_args

from msgspec.structs import replace

from workbench.analysis.results import Action, Cause, CauseCode, Finding, GpuIdentity, NodeResult, Verdict
from workbench.analysis.verdicts.causes import SYMPTOMS
from workbench.state.nodes import NodeState

_MOST_EVIDENCE = 12
_VERDICTS: tuple[Verdict, ...] = ("fail", "warn", "pass")
_EXPLAINS_A_FAILED_JOB: tuple[CauseCode, ...] = ("gpu_lost", "node_down", "gpu_stalled", "wrong_results")
_REMEDIES: dict[CauseCode, str] = {
    "job_failed": "Read the job's error under Failures, and run it again.",
    "not_tested": "Run it again, to the end.",
    "expectation": "Compare it with the node that the expectation came from.",
}


class Shortfall(NamedTuple):
    """A reason to fail a node that is not a finding."""

    code: CauseCode
    message: str
    action: Action = "retest"
    gpu: int | None = None
    remedy: str | None = None  # in place of its code's usual one


def findings_by_node(findings: Iterable[Finding]) -> dict[str, list[Finding]]:
    """Those that count in a verdict."""
    by_node: dict[str, list[Finding]] = defaultdict(list)
    for finding in findings:
        if finding.severity != "info" and finding.node:
            for node in (finding.node, *finding.others):
                by_node[node].append(finding)
    return by_node


def with_verdict(
    result: NodeResult, node: NodeState, findings: Sequence[Finding], shortfalls: Sequence[Shortfall]
) -> NodeResult:
    if not findings and not shortfalls:
        return result
    causes = sorted(_causes(node, findings, shortfalls), key=_urgency)
    return replace(
        result,
        verdict="fail" if causes[0].severity == "error" else "warn",
        action=causes[0].action,
        reasons=tuple(cause.summary for cause in causes),
        causes=tuple(causes),
    )


def worst_verdict(nodes: Mapping[str, NodeResult]) -> Verdict | None:
    return min((node.verdict for node in nodes.values()), key=_VERDICTS.index, default=None)


def _urgency(cause: Cause) -> tuple[bool, bool, int]:
    """A missed expectation comes after the faults that may explain it."""
    return cause.severity != "error", cause.code == "expectation", get_args(Action).index(cause.action)


def _causes(node: NodeState, findings: Sequence[Finding], shortfalls: Sequence[Shortfall]) -> Iterable[Cause]:
    groups: dict[object, list[Finding]] = defaultdict(list)
    for finding in findings:
        unexplained = finding.code in SYMPTOMS and finding.cause is None
        groups[finding.part if unexplained else finding.cause or finding.code].append(finding)
    consequences: dict[object, list[Shortfall]] = defaultdict(list)
    explanation = next((code for code in _EXPLAINS_A_FAILED_JOB if code in groups), None)
    for shortfall in shortfalls:
        explained = explanation and shortfall.code != "expectation"
        consequences[explanation if explained else shortfall.code].append(shortfall)
    for key, same in groups.items():
        yield _of_findings(node, same, consequences.pop(key, []))
    for alike in consequences.values():
        first = min(alike, key=lambda each: get_args(Action).index(each.action))
        yield Cause(
            code=first.code,
            severity="error",
            action=first.action,
            gpus=_identities(node, (each.gpu for each in alike)),
            evidence=_limited([each.message for each in alike]),
            remedy=first.remedy or _REMEDIES[first.code],
        )


def _of_findings(node: NodeState, findings: Sequence[Finding], consequences: Sequence[Shortfall]) -> Cause:
    def rank(finding: Finding) -> tuple[bool, bool, int, bool]:
        action = get_args(Action).index(finding.action or "retest")
        return finding.cause is not None, finding.severity != "error", action, finding.code == "below_reference"

    first, *_ = ranked = sorted(findings, key=rank)
    is_error = consequences or any(finding.severity == "error" for finding in findings)
    messages = [finding.message.partition(" Cause: ")[0] for finding in ranked]
    return Cause(
        code=first.code,
        severity="error" if is_error else "warning",
        action=first.action or "retest",
        gpus=_identities(node, (finding.gpu for finding in findings)),
        evidence=_limited([*messages, *(each.message for each in consequences)]),
        remedy=first.remedy,
        start=min(finding.start for finding in findings),
        end=max(finding.end for finding in findings),
    )


def _limited(messages: Sequence[str]) -> tuple[str, ...]:
    distinct = list(dict.fromkeys(messages))
    if len(distinct) <= _MOST_EVIDENCE:
        return tuple(distinct)
    return (*distinct[:_MOST_EVIDENCE], f"And {len(distinct) - _MOST_EVIDENCE} more.")


def _identities(node: NodeState, gpus: Iterable[int | None]) -> tuple[GpuIdentity, ...]:
    identities = []
    for index in sorted({gpu for gpu in gpus if gpu is not None}):
        device = node.gpus[index].device if index in node.gpus else None
        known = (device.model, device.serial, device.uuid, device.pci_bus_id) if device else ()
        identities.append(GpuIdentity(index, *known))
    return tuple(identities)
