"""NVLinks that are down or noisy, and a fabric that did not come up."""

import re

from workbench.analysis.checks.base import OK, Fault, Outcome, unchecked
from workbench.analysis.checks.parts import GpuPart, gpu_check
from workbench.analysis.normal import Normal, normal
from workbench.analysis.results import Severity
from workbench.protocol.times import spoken_duration

_ERROR_RISES = 2  # in consecutive readings
_ERRORS = 10
_CRC_ERRORS_A_SECOND = 100  # DCGM's limit
_BURST_ERRORS = 60 * _CRC_ERRORS_A_SECOND  # a minute's worth
# These stand in for the catalogue, where it lacks a model.
_TAKES_A_BRIDGE = re.compile(r"PCIe|NVL|RTX|A30|A40|Quadro|TITAN", re.IGNORECASE)
_ON_A_BASEBOARD = re.compile(r"SXM|HBM|\b(?:H20|H200|H800|G?B[23]00)\b")
_HAS_SPARE_LINKS = re.compile(r"\b(?:[PV]100|[AH]800)\b")
_WHOLE_BASEBOARD = 8
_MAY_BE_BUILT_SO = "If the machine is built so, as some guests are, give its nvlinks in --expect. If not: "
_RESET = (
    "Drain the node, stop its workbench-agent, and reset its GPUs. "
    "If that does not cure it, report the GPU, its bridge or its baseboard."
)
_UNREAD = unchecked("Its driver does not report it.")
_START_THE_MANAGER = "Check that Fabric Manager runs, and that its version is the driver's: CUDA fails without it."
_ASK_THE_MANAGER = "Read Fabric Manager's log, and check the NVLink switches and their cables."
_FAULTS_OF_LINKS = ("degraded", "unhealthy", "recovering")  # The others also come while the manager starts.
_FABRIC = {
    "not started": ("has not joined its NVLink fabric", _START_THE_MANAGER),
    "starting": ("is still waiting to join its NVLink fabric", _START_THE_MANAGER),
    "failed": ("failed to join its NVLink fabric", _START_THE_MANAGER),
    "degraded": ("reports that its NVLink fabric has lost bandwidth", _ASK_THE_MANAGER),
    "unmanaged": ("reports that its NVLink fabric has lost its manager", _ASK_THE_MANAGER),
}


@gpu_check("nvlinks", "NVLink")
def links(gpu: GpuPart) -> Outcome | None:
    up, counts = gpu.diagnostics.nvlinks_up, gpu.health.nvlinks_up
    waits_for_fabric = gpu.health.still_shows("fabric")
    if up is None:
        return _UNREAD.with_faults(None if waits_for_fabric else _some_down(gpu))
    if gpu.is_share and not up:
        return unchecked("MIG and vGPUs turn it off.") if gpu.model and gpu.model.nvlinks else None
    expected, severity = _expected(gpu, gpu.health.most_nvlinks_up)
    fewest = min(map(int, counts), default=up)
    if fewest >= expected.value or waits_for_fabric:
        return Outcome(up, expected, "links") if up else None
    count = up if up < expected.value else fewest
    which = f"{expected.value - count:g} of its {expected.value:g} NVLinks down{_numbers(gpu, count)}"
    span = counts[str(count)].span if str(count) in counts else None
    if up >= expected.value:
        fault = gpu.fault("nvlink", "warning", f"had {which}, and they came back", _RESET, span, ongoing=False)
    else:
        remedy = _RESET if severity == "error" else _MAY_BE_BUILT_SO + _RESET
        fault = gpu.fault("nvlink", severity, f"has {which}", remedy, span)
    return Outcome(up, expected, "links", (fault,))


@gpu_check("nvlink_peers", "peer access over NVLink")
def peer_access(gpu: GpuPart) -> Outcome | None:
    """A guest or a container may be given two GPUs whose links lead elsewhere."""
    peers, inventory = gpu.diagnostics.nvlink_peers, gpu.node_state.inventory
    if peers is None or not gpu.diagnostics.nvlinks_up:
        return None
    if peers:
        return Outcome(peers, None, "GPUs")
    linked = sum(bool(each.health.most_nvlinks_up) for each in gpu.siblings)
    sees_all = _is_whole_board(gpu) or not (gpu.is_guest or (inventory and inventory.gpus_hidden))
    if linked < 2 or not sees_all or gpu.is_share or gpu.health.still_shows("fabric"):
        return None
    what = "has NVLinks up, but can reach no other GPU over them"
    remedy = "Check nvidia-smi topo -p2p n, that Fabric Manager runs, and that no driver option turns peer access off."
    return Outcome(0, None, "GPUs", (gpu.fault("nvlink", "error", what, remedy),))


@gpu_check("nvlink_errors", "NVLink errors")
def errors(gpu: GpuPart) -> Outcome | None:
    """A link corrects CRC errors unseen. A replay or a recovery holds up its traffic."""
    counter, recoveries = gpu.health.counters.get("nvlink_errors"), gpu.health.counters.get("nvlink_recoveries")
    if counter is None:
        return _UNREAD if gpu.diagnostics.nvlinks_up else None
    outcome, rises = Outcome(counter.total, None, "while watched"), counter.rises
    if recoveries and recoveries.rises:
        what = f"counted replays or recoveries of its NVLinks: {recoveries.total:,.0f} while watched"
        fault = gpu.fault("nvlink", "error", what, _RESET, recoveries.rises.span, ongoing=recoveries.is_rising)
        return outcome.with_faults(fault)
    if rises is None or counter.total < _ERRORS:
        return outcome
    kind = "CRC errors on its NVLinks" if recoveries else "NVLink errors"
    if rises.longest < _ERROR_RISES:
        if counter.total < _BURST_ERRORS:
            return outcome
        what = f"counted bursts of {kind}: {counter.total:,.0f} while watched"
        return outcome.with_faults(gpu.fault("nvlink", "warning", what, _RESET, rises.span, ongoing=counter.is_rising))
    span_s = rises.last - rises.first
    what = f"keeps counting {kind}: {counter.total:,.0f} in {spoken_duration(span_s)}"
    # Each rise took one interval, and the span has one fewer.
    is_slow = counter.total * (rises.count - 1) < _CRC_ERRORS_A_SECOND * span_s * rises.count
    severity: Severity = "warning" if recoveries and is_slow else "error"
    return outcome.with_faults(gpu.fault("nvlink", severity, what, _RESET, rises.span, ongoing=counter.is_rising))


@gpu_check("nvlink_fabric", "NVLink fabric")
def fabric(gpu: GpuPart) -> Outcome | None:
    state = gpu.diagnostics.fabric
    if state is None or state == "none":
        return _UNREAD if state is None and gpu.diagnostics.nvlinks_up else None
    if state == "ok":
        before = gpu.health.evidence.get("fabric")
        if before is None or before.fabric not in _FAULTS_OF_LINKS:
            return OK
        what, span = f"reported its NVLink fabric as {before.fabric} for a time", gpu.health.diagnoses["fabric"].span
        return OK.with_faults(gpu.fault("nvlink", "warning", what, _ASK_THE_MANAGER, span, ongoing=False))
    what, remedy = _FABRIC.get(state, (f"reports its NVLink fabric as {state}", _ASK_THE_MANAGER))
    return OK.with_faults(gpu.fault("nvlink", "error", what, remedy, gpu.health.diagnoses["fabric"].span))


def _expected(gpu: GpuPart, most: int) -> tuple[Normal, Severity]:
    """How many links should be up on a GPU that has had `most`, and how grave it is to have fewer."""
    if (stated := gpu.site.hardware.nvlinks) is not None:
        return Normal(stated, "site"), "error"
    listed = gpu.model.nvlinks if gpu.model else None
    if listed and most >= listed:
        return Normal(most, "catalogue" if most == listed else "self"), "error"
    theirs = [each.health.most_nvlinks_up for each in gpu.siblings if each.health.nvlinks_up]
    best, all_links = max(theirs, default=0), most + len(gpu.diagnostics.nvlinks_down or ())
    severity: Severity | None = "error"
    if not most:
        severity = _severity_with_no_link(gpu, theirs)
    elif most >= best and listed:
        is_part_of_a_board = gpu.is_guest and not _takes_a_bridge(gpu) and not _is_whole_board(gpu)
        severity = "warning" if is_part_of_a_board else "error"
    elif most >= best and _may_have_spare_links(gpu):
        severity = None
    if severity is None:
        return Normal(most, "self"), "error"
    own = most if _may_have_spare_links(gpu) and best else all_links
    return normal(catalogue=listed, own=own, siblings=best) or Normal(most, "self"), severity


def _severity_with_no_link(gpu: GpuPart, theirs: list[int]) -> Severity | None:
    """A card with no bridge has none up. So may a guest that is given only some of a baseboard's GPUs."""
    linked, unlinked = len(theirs) - theirs.count(0), theirs.count(0)
    if _takes_a_bridge(gpu):
        if linked % 2 or 1 < unlinked < linked:  # it is half of a pair, or most pairs have a bridge
            return "error"
        return "warning" if linked and unlinked == linked else None
    if linked:
        return "error"
    if len(theirs) <= 1 or not (gpu.model or _ON_A_BASEBOARD.search(gpu.device.model or "")):
        return None
    return "error" if _is_whole_board(gpu) or gpu.device.virtualization == "none" else "warning"


def _takes_a_bridge(gpu: GpuPart) -> bool:
    return gpu.model.form == "card" if gpu.model else bool(_TAKES_A_BRIDGE.search(gpu.device.model or ""))


def _may_have_spare_links(gpu: GpuPart) -> bool:
    return _takes_a_bridge(gpu) or bool(_HAS_SPARE_LINKS.search(gpu.device.model or ""))


def _is_whole_board(gpu: GpuPart) -> bool:
    return len(gpu.siblings) >= ((gpu.model and gpu.model.board_gpus) or _WHOLE_BASEBOARD)


def _some_down(gpu: GpuPart) -> Fault | None:
    """For a GPU of which some links cannot be read."""
    if not gpu.health.still_shows("nvlinks_down") or _may_have_spare_links(gpu) or gpu.is_share:
        return None
    what, span = f"has NVLinks down{_numbers(gpu, None)}", gpu.health.diagnoses["nvlinks_down"].span
    return gpu.fault("nvlink", "error", what, _RESET, span)


def _numbers(gpu: GpuPart, up: int | None) -> str:
    """Of the links that the driver called inactive, while `up` were up."""
    shown = gpu.health.evidence.get("nvlinks_down")
    if shown is None or not shown.nvlinks_down or shown.nvlinks_up != up or up == 0:
        return ""
    return f" (link{'s' if len(shown.nvlinks_down) > 1 else ''} {', '.join(map(str, shown.nvlinks_down))})"
