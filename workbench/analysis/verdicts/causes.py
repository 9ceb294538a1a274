"""Links a slow result to the fault that explains it, so that one cause is shown, and acted on, once."""

from collections import defaultdict
from collections.abc import Sequence

from workbench.analysis.checks.base import Fault
from workbench.analysis.checks.parts import GpuPart
from workbench.analysis.components import COMPONENTS, HELD_BACK
from workbench.analysis.results import Code

SYMPTOMS: tuple[Code, ...] = ("slow_gpu", "slow_node", "slow_link", "below_reference")
# What can slow or hang a whole job, the gravest first. It must have begun at about the same time.
_HOLDS_JOBS_BACK: tuple[Code, ...] = (
    *("gpu_lost", "node_down", "gpu_stalled", "xid", "ecc", "nvlink", "rdma_port", "pcie_degraded"),
    *("thermal_throttle", "power_throttle", "straggler"),
)
_ONSET_S = 120.0
_SAMPLING_S = 2.0  # by which a cause may be seen after its symptom ended, or before it began


def link_causes(faults: Sequence[Fault]) -> None:
    """Sets each symptom's cause."""
    by_node = _by_node(faults)
    for fault in faults:
        if fault.code in (*SYMPTOMS, "straggler") and not fault.others:
            fault.cause = _cause(fault, by_node[fault.part.node])
    for fault in faults:
        if fault.code in ("job_slowdown", "job_stalled"):
            fault.cause = _cause_of_job(fault, [other for node in fault.others for other in by_node[node]])


def without_needless(faults: Sequence[Fault]) -> list[Fault]:
    """Leaves out the faults that another on the same node makes needless."""
    by_node = _by_node(faults)
    return [fault for fault in faults if not _is_needless(fault, by_node)]


def _by_node(faults: Sequence[Fault]) -> dict[str | None, list[Fault]]:
    by_node: dict[str | None, list[Fault]] = defaultdict(list)
    for fault in faults:
        if fault.severity != "info" and not (fault.others and fault.code in SYMPTOMS):
            by_node[fault.part.node].append(fault)
    return by_node


def _cause(symptom: Fault, on_node: Sequence[Fault]) -> Fault | None:
    gpu = symptom.part.subject.gpu
    here = [other for other in on_node if gpu is None or other.part.subject.gpu in (None, gpu)]
    causes = COMPONENTS[symptom.component or "compute"].causes
    return next((other for code in causes for other in here if other.code == code and _overlap(other, symptom)), None)


def _cause_of_job(symptom: Fault, on_its_nodes: Sequence[Fault]) -> Fault | None:
    def is_its_own(part: object) -> bool:
        return not isinstance(part, GpuPart) or any(each.owner.job == symptom.job for each in part.state.outside_jobs)

    near = [each for each in on_its_nodes if abs(each.start - symptom.start) <= _ONSET_S and is_its_own(each.part)]
    found = next((each for code in _HOLDS_JOBS_BACK for each in near if each.code == code), None)
    return found and (found.cause or found)


def _overlap(cause: Fault, symptom: Fault) -> bool:
    has_begun = cause.start <= symptom.end + _SAMPLING_S
    return has_begun and (cause.ongoing or cause.end >= symptom.start - _SAMPLING_S)


def _is_needless(fault: Fault, by_node: dict[str | None, list[Fault]]) -> bool:
    on_node = by_node[fault.part.node]
    if fault.code == "not_checked":  # The node fails anyway, and that is likely why.
        return any(other.severity == "error" and other.code not in ("not_checked", "expectation") for other in on_node)
    if fault.check == "recovery_action":  # The Xid's own finding quotes the advice.
        return any(other.xid and other.severity == "error" and other.part is fault.part for other in on_node)
    if fault.others and fault.code in SYMPTOMS:  # One member of the slow group is known to be bad.
        codes = ("slow_link", *COMPONENTS["network"].causes)
        if fault.code == "slow_node":
            codes += (*SYMPTOMS, *HELD_BACK)
        return any(other.code in codes for node in (fault.part.node, *fault.others) for other in by_node[node])
    return False
