"""Every GPU and network adapter as a CSV row, with its identity and its place."""

from collections.abc import Iterator

from workbench.analysis.results import NodeResult, Report, Subject
from workbench.reports.csv import csv_text

_COLUMNS = ("node", "kind", "gpu", "name", "model", "serial", "uuid", "firmware", "pci_bus_id", "verdict", "simulated")


def render(report: Report) -> str:
    rows = [
        {"node": name, **row, "simulated": report.simulated}
        for name, node in report.nodes.items()
        for row in _rows(node)
    ]
    return csv_text(rows, _COLUMNS)


def _rows(node: NodeResult) -> Iterator[dict[str, object]]:
    """The ports of one adapter share its row. `verdict` is the node's."""
    present = (record.subject for record in node.checks if record.check != "still_present")
    gone = {record.subject for record in node.checks if record.check == "still_present" and record.outcome == "fault"}
    parts: dict[tuple[str, int | None, str | None], Subject] = {}
    for subject in present:
        if subject.kind == "gpu" and subject not in gone:
            parts.setdefault(("gpu", subject.gpu, None), subject)
        elif subject.kind == "port" and subject.name:
            parts.setdefault(("adapter", None, subject.name.rpartition(":")[0] or subject.name), subject)
    for (kind, gpu, name), subject in parts.items():
        identity = {field: getattr(subject, field) for field in ("model", "serial", "uuid", "firmware", "pci_bus_id")}
        yield {"kind": kind, "gpu": gpu, "name": name, **identity, "verdict": node.verdict}
