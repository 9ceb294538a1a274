"""Whether a run's figures may pass a gate at all, whatever they are."""

from workbench.analysis.node_names import join_truncated
from workbench.analysis.results import Code, Report
from workbench.analysis.verdicts.causes import SYMPTOMS

# A gate on speed has its own limit for the first of these, and the others say only that a node was not tested.
_NO_PROOF: tuple[Code, ...] = (*SYMPTOMS, "straggler", "not_checked", "gpu_busy")


def broken_nodes(report: Report) -> tuple[str, ...]:
    """Each node that fails for another reason than its speed, with its findings' codes: "gpu-7 (ecc, xid)"."""
    codes: dict[str, dict[Code, None]] = {}
    for finding in report.findings:
        if finding.node and finding.severity == "error" and finding.code not in _NO_PROOF:
            codes.setdefault(finding.node, {})[finding.code] = None
    return tuple(f"{node} ({', '.join(own)})" for node, own in codes.items())


def why_unseen(report: Report) -> str | None:
    """Why no gate may pass on this report: a node gave no reading, or a stretch of the events is lost."""
    unseen = {name: reason for name, node in report.nodes.items() if (reason := node.unseen)}
    return f"{join_truncated(list(unseen))}: {next(iter(unseen.values())).rstrip('.')}" if unseen else None


def why_untested(report: Report) -> str | None:
    """Why a gate on speed may not pass: the same, or a node was left out for being busy."""
    busy = [each.node for each in report.findings if each.node and (each.code, each.severity) == ("gpu_busy", "error")]
    return why_unseen(report) or (f"{join_truncated(busy)}: It was busy, and was not tested" if busy else None)
