"""Links a slow result to the fault that explains it, so that one cause is shown, and acted on, once."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from workbench.analysis.results import Code, Finding
from workbench.catalog.base import Component

SYMPTOMS: tuple[Code, ...] = ("slow_gpu", "slow_node", "slow_link", "below_reference")
_HELD_BACK: tuple[Code, ...] = ("thermal_throttle", "power_throttle", "foreign_load")
# The likeliest first.
_CAUSES: dict[Component, tuple[Code, ...]] = {
    "compute": _HELD_BACK,
    "memory": _HELD_BACK,
    "pcie": ("pcie_degraded", "foreign_load"),
    "nvlink": ("nvlink", "pcie_degraded", "foreign_load"),
    "network": ("rdma_port", "socket_fallback", "pcie_degraded", "nvlink"),
}


def explained(findings: Sequence[Finding]) -> Iterator[Finding]:
    """A symptom takes its cause's action and remedy. A slow group is dropped where one member is known to be bad."""
    by_node: dict[str | None, list[Finding]] = defaultdict(list)
    for finding in findings:
        if finding.severity != "info" and not (finding.others and finding.code in SYMPTOMS):
            by_node[finding.node].append(finding)
    for finding in findings:
        if finding.code not in (*SYMPTOMS, "straggler"):
            yield finding
        elif finding.others:
            members = (finding.node, *finding.others)
            if not any(_slows_its_group(other, finding) for node in members for other in by_node[node]):
                yield finding
        elif cause := _cause(finding, by_node[finding.node]):
            message = f"{finding.message} Cause: {cause.message}"
            yield replace(finding, message=message, remedy=cause.remedy, action=cause.action, cause=cause.code)
        else:
            yield finding


def _cause(symptom: Finding, on_node: Sequence[Finding]) -> Finding | None:
    here = [other for other in on_node if None in (other.gpu, symptom.gpu) or other.gpu == symptom.gpu]
    if symptom.code == "straggler":  # a watch may be long, and hold faults that have nothing to do with it
        here = [other for other in here if other.start <= symptom.end and other.end >= symptom.start]
    faults = (other for code in _CAUSES[symptom.part or "compute"] for other in here if other.code == code)
    return next(faults, None)


def _slows_its_group(finding: Finding, symptom: Finding) -> bool:
    if symptom.code == "slow_node":
        return finding.code in (*SYMPTOMS, *_HELD_BACK, *_CAUSES["network"])
    return finding.code in ("slow_link", *_CAUSES["network"])
