"""ECC errors, and the rows or pages of memory that were taken out of use for them."""

from workbench.analysis.checks.base import OK, Outcome, unchecked
from workbench.analysis.checks.context import CheckContext
from workbench.analysis.checks.parts import GpuPart, gpu_check
from workbench.analysis.checks.reading_rows import reading_check
from workbench.analysis.normal import normal
from workbench.analysis.results import Severity
from workbench.protocol.xids import HOW_TO_RESET

_CORRECTED_ERRORS = 10
_CORRECTED_SINCE_LOAD = 1_000_000
_CORRECTED_ROWS = 10
_UNCORRECTED_ROWS = 512  # DCGM's limit
_RETIRED_PAGES = 60  # NVIDIA's limit for a return
_OF_LIKE_MEMORY = 0.98  # drivers differ by less in what they reserve
_NO_ERRORS = normal(catalogue=0)
_WATCH_THE_COUNT = "Results are right so far. Test its memory, and watch the count: a failure often follows."
_RESET = "Drain the node, stop its workbench-agent, and reset the GPU: nvidia-smi -i {gpus} -r."
_PENDING = {"remap_pending": "row of memory to be remapped", "retirement_pending": "page to be retired"}


@gpu_check("ecc", "ECC errors")
def ecc(gpu: GpuPart) -> Outcome:
    health = gpu.health
    outcome = Outcome(health.uncorrected, _NO_ERRORS, "uncorrected")
    if stats := health.faults.get("ecc_uncorrected"):
        what = f"has uncorrected ECC errors: {health.uncorrected} since its driver loaded"
        remedy = f"{HOW_TO_RESET} That retires the rows; return it if the errors come back."
        ongoing = gpu.sample.ecc_uncorrected != 0
        return outcome.with_faults(gpu.fault("ecc", "error", what, remedy, stats.span, ongoing=ongoing))
    corrected = health.corrected[1] - health.corrected[0] if health.corrected else 0
    if corrected >= _CORRECTED_ERRORS and (stats := health.faults.get("ecc_corrected")):
        what = f"corrected {corrected:,} ECC errors during this recording"
        ongoing = gpu.sample.time - stats.last < 60 or (gpu.sample.ecc_corrected or 0) >= _CORRECTED_SINCE_LOAD
        fault = gpu.fault("ecc", "warning", what, _WATCH_THE_COUNT, stats.span, action="retest", ongoing=ongoing)
        return Outcome(corrected, _NO_ERRORS, "corrected", (fault,))
    if (total := gpu.sample.ecc_corrected or 0) >= _CORRECTED_SINCE_LOAD:
        what = f"has corrected {total:,} ECC errors since its driver loaded"
        fault = gpu.fault("ecc", "warning", what, _WATCH_THE_COUNT, action="retest")
        return Outcome(total, _NO_ERRORS, "corrected", (fault,))
    return unchecked("The card has no ECC, or it is off.") if gpu.sample.ecc_uncorrected is None else outcome


@gpu_check("row_remap", "row remapping")
def row_remap(gpu: GpuPart) -> Outcome:
    health = gpu.health
    if failed := health.diagnoses.get("remap_failed"):
        what = "failed to remap a faulty row of its memory"
        fault = gpu.fault("row_remap", "error", what, "Return it.", failed.span, action="replace")
        fault.ongoing = gpu.diagnostics.remap_failed is not False  # another card may be in its place
        return OK.with_faults(fault)
    for pending, piece in _PENDING.items():
        if health.still_shows(pending):
            what = f"has a faulty {piece}, which takes a reset"
            return OK.with_faults(gpu.fault("row_remap", "error", what, _RESET, health.diagnoses[pending].span))
    if gpu.diagnostics.remap_failed is None and gpu.diagnostics.retirement_pending is None:
        return unchecked("The card or its driver does not report it, as under MIG.")
    return OK


@gpu_check("remapped_uncorrected", "rows remapped for uncorrected errors")
def remapped_uncorrected(gpu: GpuPart) -> Outcome | None:
    """They outlast a reboot, which sets the counts of ECC errors to zero."""
    if not (rows := gpu.diagnostics.remapped_uncorrected):
        return None if rows is None else OK
    outcome = Outcome(rows, normal(catalogue=_UNCORRECTED_ROWS - 1), "rows")
    if gpu.diagnostics.remap_failed or gpu.diagnostics.remap_pending:
        return outcome
    what = f"has remapped {rows:,} row{'s' if rows > 1 else ''} of its memory for uncorrected errors"
    remedy, counter = "Test its memory, and return it if the count grows.", gpu.health.counters["remapped_uncorrected"]
    if counter.rises:
        what += f", {counter.total:,.0f} of them while watched"
    severity: Severity = "warning" if counter.rises or rows >= _UNCORRECTED_ROWS else "info"
    span = counter.rises.span if counter.rises else None
    return outcome.with_faults(gpu.fault("row_remap", severity, what, remedy, span, action="retest"))


@gpu_check("memory_size", "memory size")
def size(gpu: GpuPart) -> Outcome | None:
    """Against like GPUs. A share of a card, or one whose size the site states, has none."""
    own, most = gpu.device.mem_total_bytes, gpu.context.shared(_most_memory).get(_card(gpu))
    if not (own and most):
        return None
    if own >= _OF_LIKE_MEMORY * most or gpu.is_share or gpu.site.hardware.gpu_memory_gib:
        return OK
    what = f"has {own / 2**30:.1f} GiB of memory, against {most / 2**30:.1f} GiB on others of its model"
    remedy = "Compare their ECC modes and VBIOS versions. If those are the same, return it."
    fault = gpu.fault("mismatch", "warning", what, remedy)
    return Outcome(round(own / 2**30, 1), normal(peers=round(most / 2**30, 1)), "GiB", (fault,))


def _card(gpu: GpuPart) -> object:
    return gpu.device.model, gpu.device.pci_device_id


def _most_memory(context: CheckContext) -> dict[object, int]:
    most: dict[object, int] = {}
    for gpu in context.gpus:
        if gpu.device.model and (total := gpu.device.mem_total_bytes):
            most[_card(gpu)] = max(total, most.get(_card(gpu), 0))
    return most


sram_threshold = reading_check(
    "sram_threshold_exceeded",
    "SRAM errors",
    bool,
    ("ecc", "error", "replace"),
    "has had more uncorrected errors in its SRAM than NVIDIA allows",
    "Return it.",
)
unrepairable = reading_check(
    "unrepairable_memory",
    "unrepairable memory",
    bool,
    ("row_remap", "error", "replace"),
    "has faulty memory that it cannot repair",
    "Return it.",
)
repair_pending = reading_check(
    "repair_pending",
    "pending repairs",
    bool,
    ("row_remap", "error", "fix"),
    "has a faulty memory channel or TPC to be repaired, which takes a reset",
    _RESET,
)
retired_pages = reading_check(
    "retired_pages",
    "retired pages",
    lambda pages: pages >= _RETIRED_PAGES,
    ("row_remap", "error", "replace"),
    "has retired {} pages of its memory",
    "Return it.",
    limit=_RETIRED_PAGES - 1,
)
remapped_corrected = reading_check(
    "remapped_corrected",
    "rows remapped for corrected errors",
    lambda rows: rows > _CORRECTED_ROWS,
    ("row_remap", "warning", "retest"),
    "has remapped {} rows of its memory for corrected errors",
    "Test its memory, and watch whether the count grows.",
    limit=_CORRECTED_ROWS,
)
