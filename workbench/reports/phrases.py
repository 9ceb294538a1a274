"""Sentences that the text report and the TUI share."""

import time
from collections import Counter

from workbench.analysis.results import BenchmarkResult, Cause, Finding, Report, Score, Status
from workbench.protocol.events import Alert, Event, Gap, Job, Log, Node, Note, Run
from workbench.reports import units

MARKS: dict[Status, str] = {
    "pending": "·",
    "running": "▶",
    "ok": "✓",
    "failed": "✗",
    "oom": "✗",
    "timeout": "✗",
    "skipped": "○",
    "cancelled": "■",
}
SEVERITY_MARKS = {"info": "i", "warning": "!", "error": "✗"}

_DAY_S = 86400


def status(result: BenchmarkResult) -> tuple[str, Status]:
    """Its mark and word, and the status whose colour they take. Finished jobs may have computed wrongly."""
    if result.wrong_results and result.status == "ok":
        return f"{MARKS['failed']} wrong", "failed"
    return f"{MARKS[result.status]} {result.status}", result.status


def hardware(report: Report) -> str:
    """Such as "2 nodes, 16 × H100"."""
    devices: Counter[str] = Counter()
    for node in report.nodes.values():
        inventory = node.inventory
        if node.usable_gpus:
            devices[inventory.gpu_model or "GPU"] += node.usable_gpus
        elif inventory.cpu_count:
            devices[f"{inventory.cpu_model or 'CPU'} core"] += inventory.cpu_count
    where = next(iter(report.nodes)) if len(report.nodes) == 1 else units.counted(len(report.nodes), "node")
    unused = sum((node.inventory.gpu_count or 0) - (node.usable_gpus or 0) for node in report.nodes.values())
    counts = [f"{count:,} × {model}" for model, count in devices.most_common(3)]
    if unused > 0:
        counts.append(f"{units.counted(unused, 'GPU')} not allocated")
    return ", ".join([where, *counts])


def coverage(score: Score) -> str:
    return f"weight {score.weight_covered:g} of {score.weight_total:g}"


def caveats(report: Report) -> list[str]:
    """The warning flags that are shown beside the Score."""
    flags = {
        "SIMULATED": report.simulated,
        "INCOMPLETE": report.score is not None and not report.score.complete,
        "NOT COMPARABLE": not report.comparable,
    }
    return [flag for flag, raised in flags.items() if raised]


def about(bench: str, note: str) -> str:
    return note if bench in note else f"{bench}: {note}"


def during(finding: Finding | Cause, report: Report) -> str:
    """On the local clock for a watch, and from the start for a run."""
    start = report.started
    if start is None or finding.start is None or finding.end is None:
        return ""
    if report.status == "watched":
        pattern = "%H:%M:%S" if (report.duration_s or 0) < _DAY_S else "%b %d %H:%M:%S"
        return " to ".join(time.strftime(pattern, time.localtime(each)) for each in (finding.start, finding.end))
    return f"{units.clock(finding.start - start)} to {units.clock(finding.end - start)}"


def place(event: Event | Finding) -> str:
    gpu = getattr(event, "gpu", None)
    return (event.node or "") + ("" if gpu is None else f":{gpu}")


def describe(event: Event) -> str:
    """An event in words, without its time and place. It may have several lines, and is not yet safe to print."""
    match event:
        case Run(status="running"):
            return f"{event.suite} started on {units.counted(len(event.nodes), 'node')}"
        case Run():
            return f"{event.suite} {event.status}" + (f": {event.message}" if event.message else "")
        case Node():
            return f"node is {event.status}" + (f": {event.message}" if event.message else "")
        case Job():
            status = "started" if event.status == "running" else event.status
            return f"{event.bench} {status}" + (f": {event.message}" if event.message else "")
        case Note():
            return about(event.bench, event.message)
        case Log():
            return f"{event.bench}: {event.message}"
        case Alert() | Gap():
            return event.message
    return event.kind
