"""ECC errors, and the rows or pages of memory that were taken out of use for them."""

from collections.abc import Iterator

from workbench.analysis.checks.context import FindingContext, GpuRecord
from workbench.analysis.results import Action, Finding, Severity

_CORRECTED_ERRORS = 10
_CORRECTED_ROWS = 10
_RETIRED_PAGES = 60  # NVIDIA's limit for a return


def ecc(context: FindingContext) -> Iterator[Finding]:
    for record in context.gpus():
        health = record.health
        corrected = health.corrected[1] - health.corrected[0] if health.corrected else 0
        if stats := health.faults.get("ecc_uncorrected"):
            message = f"{record.name} has uncorrected ECC errors: {health.uncorrected} since its driver loaded."
            remedy = "Reset it to retire the rows (nvidia-smi -q -d ROW_REMAPPER); return it if they come back."
            yield Finding(
                "ecc", "error", message, remedy, stats.first, stats.last, record.node, record.gpu, action="fix"
            )
        elif corrected >= _CORRECTED_ERRORS and (stats := health.faults.get("ecc_corrected")):
            message = f"{record.name} corrected {corrected:,} ECC errors during this recording."
            remedy = "Results are right so far. Watch the count: a growing one often comes before a failure."
            yield Finding(
                "ecc", "warning", message, remedy, stats.first, stats.last, record.node, record.gpu, action="retest"
            )


def row_remap(context: FindingContext) -> Iterator[Finding]:
    for record in context.gpus():
        if record.health.diagnoses and (finding := _gravest(record)):
            yield finding


def _gravest(record: GpuRecord) -> Finding | None:
    health = record.health
    rows, pages = health.evidence.get("rows_remapped"), health.evidence.get("pages_retired")

    def finding(fault: str, severity: Severity, action: Action, what: str, remedy: str) -> Finding:
        stats, message = health.diagnoses[fault], f"{record.name} {what}."
        return Finding(
            "row_remap", severity, message, remedy, stats.first, stats.last, record.node, record.gpu, action=action
        )

    if "remap_failed" in health.diagnoses:
        return finding("remap_failed", "error", "replace", "failed to remap a faulty row of its memory", "Return it.")
    if pages and (pages.retired_pages or 0) >= _RETIRED_PAGES:
        what = f"has retired {pages.retired_pages} pages of its memory"
        return finding("pages_retired", "error", "replace", what, "Return it.")
    for fault, part in (
        ("remap_pending", "row of memory to be remapped"),
        ("retirement_pending", "page to be retired"),
    ):
        if health.still_shows(fault):
            remedy = f"Drain the node and reset the GPU: nvidia-smi -i {record.gpu} -r."
            return finding(fault, "error", "fix", f"has a faulty {part}, which takes a reset", remedy)
    if rows and (rows.remapped_corrected or 0) > _CORRECTED_ROWS:
        what = f"has remapped {rows.remapped_corrected} rows of its memory for corrected errors"
        return finding(
            "rows_remapped", "warning", "retest", what, "Test its memory, and watch whether the count grows."
        )
    return None
