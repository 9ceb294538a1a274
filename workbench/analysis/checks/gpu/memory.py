"""ECC errors, and the rows or pages of memory that were taken out of use for them."""

from workbench.analysis.checks.base import OK, Outcome, unchecked
from workbench.analysis.checks.parts import GpuPart, gpu_check
from workbench.analysis.checks.reading_rows import reading_check
from workbench.analysis.normal import normal

_CORRECTED_ERRORS = 10
_CORRECTED_ROWS = 10
_RETIRED_PAGES = 60  # NVIDIA's limit for a return
_NO_ERRORS = normal(catalogue=0)
_PENDING = {"remap_pending": "row of memory to be remapped", "retirement_pending": "page to be retired"}


@gpu_check("ecc", "ECC errors")
def ecc(gpu: GpuPart) -> Outcome:
    health = gpu.health
    outcome = Outcome(health.uncorrected, _NO_ERRORS, "uncorrected")
    if stats := health.faults.get("ecc_uncorrected"):
        what = f"has uncorrected ECC errors: {health.uncorrected} since its driver loaded"
        remedy = "Reset it to retire the rows (nvidia-smi -q -d ROW_REMAPPER); return it if they come back."
        ongoing = gpu.sample.ecc_uncorrected != 0
        return outcome.with_faults(gpu.fault("ecc", "error", what, remedy, stats.span, ongoing=ongoing))
    corrected = health.corrected[1] - health.corrected[0] if health.corrected else 0
    if corrected >= _CORRECTED_ERRORS and (stats := health.faults.get("ecc_corrected")):
        what = f"corrected {corrected:,} ECC errors during this recording"
        remedy = "Results are right so far. Watch the count: a growing one often comes before a failure."
        fault = gpu.fault(
            "ecc", "warning", what, remedy, stats.span, action="retest", ongoing=stats.held_at(health.samples)
        )
        return Outcome(corrected, _NO_ERRORS, "corrected", (fault,))
    return unchecked("The card has no ECC, or it is off.") if gpu.sample.ecc_uncorrected is None else outcome


@gpu_check("row_remap", "row remapping")
def row_remap(gpu: GpuPart) -> Outcome:
    health = gpu.health
    if failed := health.diagnoses.get("remap_failed"):
        what = "failed to remap a faulty row of its memory"
        return OK.with_faults(gpu.fault("row_remap", "error", what, "Return it.", failed.span, action="replace"))
    for pending, piece in _PENDING.items():
        if health.still_shows(pending):
            what = f"has a faulty {piece}, which takes a reset"
            remedy = "Drain the node and reset the GPU: nvidia-smi -i {gpus} -r."
            return OK.with_faults(gpu.fault("row_remap", "error", what, remedy, health.diagnoses[pending].span))
    if gpu.diagnostics.remap_failed is None and gpu.diagnostics.retirement_pending is None:
        return unchecked("The card or its driver does not report it, as under MIG.")
    return OK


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
