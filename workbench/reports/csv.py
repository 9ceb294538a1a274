"""A report as CSV: one table with unrounded numbers, and a `kind` column to filter by."""

import csv
import io
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import asdict

from workbench.analysis.results import Report
from workbench.analysis.sign_off.summary import Summary
from workbench.protocol.text import one_line


def render(report: Report) -> str:
    marks = {"simulated": report.simulated}
    rows = [
        {"name": None, "kind": kind, "comparable": report.comparable} | fields | marks for kind, fields in _rows(report)
    ]
    return csv_text(rows)


def csv_text(rows: Sequence[Mapping[str, object]], columns: Sequence[str] = ()) -> str:
    columns = columns or list(dict.fromkeys(key for row in rows for key in row)) or ["name", "kind"]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerows([columns, *([_cell(row.get(column)) for column in columns] for row in rows)])
    return text.getvalue()


def _rows(report: Report) -> Iterator[tuple[str, dict[str, Any]]]:
    for name, judged in report.acceptance.nodes.items() if report.acceptance else ():
        yield "verdict", {"name": name, "status": judged.verdict, "message": " ".join(judged.reasons)}
    for name, result in report.benchmarks.items():
        yield "benchmark", {"name": name} | _scalars(asdict(result))
    if report.score:
        fields = _scalars(asdict(report.score))
        yield "score", {"name": "Score", "score": fields.pop("value")} | fields
    for name, node in report.nodes.items():
        verdict = {"verdict": node.verdict, "action": node.action, "message": " ".join(node.reasons)}
        unchecked = {"unchecked": ", ".join(node.unchecked)}
        yield "node", {"name": name, "score": node.score, "complete": node.complete} | verdict | unchecked
    for name, result in report.benchmarks.items():
        yield from (("device", {"name": name} | asdict(device)) for device in result.devices)
    for kind, rows in (("ticks", report.ticks), ("collective", report.collectives), ("mimic", report.mimic)):
        for row in rows:
            fields = _scalars(asdict(row))
            yield kind, {"name": fields.pop("bench")} | fields
    for metric in report.metrics:
        fields = _scalars(asdict(metric)) | {"labels": " ".join(map("=".join, metric.labels.items()))}
        yield "metric", {"name": fields.pop("bench")} | fields
    for job in report.outside_jobs:
        fields = _scalars(asdict(job)) | {"codes": " ".join(job.codes)}
        yield "outside_job", {"name": fields["job"] or fields["process"]} | fields
    for finding in report.findings:
        fields = _scalars(asdict(finding))
        yield "finding", {"name": fields.pop("code")} | fields
    for name, node in report.nodes.items():
        for record in node.checks or ():
            fields, subject = _scalars(asdict(record)), record.subject
            yield (
                "check",
                {"name": fields.pop("check"), "node": name, "gpu": subject.gpu, "part": subject.name} | fields,
            )
    if isinstance(report, Summary):
        yield from _history_rows(report)
    yield from (("problem", {"message": problem}) for problem in report.problems)


def _history_rows(summary: Summary) -> Iterator[tuple[str, dict[str, Any]]]:
    for index, run in enumerate(summary.runs):
        yield "run", {"name": run.path, "run": index} | asdict(run)
    for name, node in summary.nodes.items():
        for visit in node.history:
            yield "history", {"name": name, "run": visit.run, "verdict": visit.verdict, "codes": " ".join(visit.codes)}
        yield from (("swap", {"name": name} | asdict(swap)) for swap in node.swaps)


def _scalars(fields: dict[str, Any]) -> dict[str, Any]:
    """Lists of words are joined, and other lists are left to the recording."""
    joined = {key: " ".join(fields[key]) for key in ("nodes", "notes", "missing", "others") if key in fields}
    return {
        key: value
        for key, value in (fields | joined).items()
        if key != "subject" and not isinstance(value, tuple | dict)
    }


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if value is None or isinstance(value, int | float):
        return value
    # A spreadsheet runs a cell that starts like a formula. An apostrophe makes it text.
    text = one_line(str(value))
    return f"'{text}" if text.lstrip()[:1] in tuple("=+-@＝＋－＠") else text  # noqa: RUF001
