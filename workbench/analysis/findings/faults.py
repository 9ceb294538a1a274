"""What the hardware itself reported."""

from collections.abc import Iterator

from workbench.analysis.findings.context import FindingContext
from workbench.analysis.results import Code, Finding

_CORRECTED_ERRORS = 10
_ABSENCES: dict[str, tuple[Code, str, str]] = {
    "lost": (
        "gpu_lost",
        "was lost to the driver",
        "Look for Xid 79 in dmesg; reseat it and its power cables, or return it.",
    ),
    "stalled": (
        "gpu_stalled",
        "stopped answering the driver",
        "Look in dmesg for an Xid; reset the GPU or reboot the node.",
    ),
}


def absences(context: FindingContext) -> Iterator[Finding]:
    for case in context.cases():
        for status, spell in case.symptoms.faults.items():
            if status in _ABSENCES:
                code, what, remedy = _ABSENCES[status]
                ending = "and has not come back" if spell.last_number == case.symptoms.samples else "and then came back"
                message = f"{case.name} {what} for {spell.last - spell.first:.0f} s, {ending}."
                yield Finding(code, "error", message, remedy, spell.first, spell.last, case.node, case.gpu)


def xids(context: FindingContext) -> Iterator[Finding]:
    for name, node in sorted(context.state.nodes.items()):
        for seen in node.xids.values():
            first = seen.first
            message = f"{name}: {first.message}" + f" It came {seen.count} times." * (seen.count > 1)
            remedy = "Read dmesg around that time. If it comes back with other software too, report the GPU."
            yield Finding("xid", first.level, message, remedy, first.time, seen.latest.time, name, first.gpu)


def memory_errors(context: FindingContext) -> Iterator[Finding]:
    for case in context.cases():
        symptoms = case.symptoms
        corrected = symptoms.corrected[1] - symptoms.corrected[0] if symptoms.corrected else 0
        if spell := symptoms.faults.get("ecc_uncorrected"):
            message = f"{case.name} has uncorrected ECC errors: {symptoms.uncorrected} since its driver loaded."
            remedy = "Reset it to retire the rows (nvidia-smi -q -d ROW_REMAPPER); return it if they come back."
            yield Finding("ecc", "error", message, remedy, spell.first, spell.last, case.node, case.gpu)
        elif corrected >= _CORRECTED_ERRORS and (spell := symptoms.faults.get("ecc_corrected")):
            message = f"{case.name} corrected {corrected:,} ECC errors during this recording."
            remedy = "Results are right so far. Watch the count: a growing one often comes before a failure."
            yield Finding("ecc", "warning", message, remedy, spell.first, spell.last, case.node, case.gpu)
