"""The records that rccl-tests writes with --output_format, as JSON or CSV."""

import csv
import re
from collections.abc import Iterator
from typing import Any

from workbench.importers.documents import Document, label, whole
from workbench.importers.nccl.json_report import add_row
from workbench.importers.nccl.runs import NcclFile, NcclRun, op_name

_CSV_ROW = re.compile(r"""(?m)^[ "]*\d+[ "]*([,;\t])[ "]*[A-Za-z_]{4,30}[ "]*\1(?:[^,;\t\n]*[,;\t]){8}""")
_CSV_HEADER = re.compile(r"""(?im)^(?=.{0,300}\binplace\b).{0,300}?([,;\t])[ "]*algbw\b""")
_GROUPED = re.compile(r"\d{1,3}([,. ']\d{3})+")  # a spreadsheet's 1,048,576
_RESULT = ("size", "type", "redop", "inplace", "time", "algbw", "busbw", "#wrong")
# By the number of cells. The header, where there is one, leaves out `nodes`.
_CSV_LAYOUTS = {
    11: ("numcycle", "name", "gpus", *_RESULT),
    14: ("numcycle", "name", "nodes", "ranks", "rankspernode", "gpusperrank", *_RESULT),
}
_MOST_RANKS = 1 << 20


def parse(document: Document) -> NcclFile | None:
    problems: list[str] = []
    if re.search(r'"busBw"\s*:', document.text):
        records = _json_records(document, problems)
    elif header := _CSV_HEADER.search(document.text[:10_000]):
        records = _csv_records(document, header[1], problems)
    elif (row := _CSV_ROW.search(document.text)) and re.search(r"float|half|double|int\d", document.text):
        records = _csv_records(document, row[1], problems)
    else:
        return None
    runs: dict[tuple[str, int], NcclRun] = {}
    for record in records:
        name = op_name(label(record.get("name") or record.get("collective") or "").strip(" ."))
        ranks = whole(record.get("gpus")) or (whole(record.get("ranks")) or 0) * (whole(record.get("gpusperrank")) or 1)
        stated_ranks = ranks if 0 < ranks < _MOST_RANKS else None
        run = runs.setdefault((name, ranks), NcclRun(name or None, stated_ranks=stated_ranks, backend="rccl"))
        figures = record.get("time"), record.get("algbw"), record.get("busbw")
        in_place = str(record.get("inplace")).lower() in ("1", "1.0", "true")
        add_row(run, record, figures, record.get("#wrong", record.get("wrong")), problems, in_place=in_place)
    if not runs and not problems:
        problems.append("It has no row.")
    return NcclFile([run for run in runs.values() if run.rows or run.status != "ok"], problems)


def _json_records(document: Document, problems: list[str]) -> Iterator[dict[str, Any]]:
    for line, value in document.json_values():
        if value is None:
            problems.append(f"The JSON at line {line} is cut off or broken, so results may be missing.")
        for entry in value if isinstance(value, list) else [value]:
            record = {key.lower(): field for key, field in entry.items()} if isinstance(entry, dict) else {}
            if "busbw" in record:
                yield record


def _csv_records(document: Document, separator: str, problems: list[str]) -> Iterator[dict[str, Any]]:
    header: list[str] = []
    for number, line in enumerate(document.text.split("\n"), 1):
        try:
            cells = [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]
        except csv.Error:
            cells = []
        while len(cells) > len(header) and not cells[-1]:
            cells.pop()
        if "busbw" in map(str.lower, cells):
            header = [cell.lower() for cell in cells]
        elif sum(cell[:1].isdigit() for cell in cells) > 2 and not line.startswith("#"):
            names = header if len(header) == len(cells) else _CSV_LAYOUTS.get(len(cells))
            if names is None:
                problems.append(f"Line {number} has {len(cells)} cells, which fits no layout, so it is left out.")
            else:
                cells = [
                    re.sub(r"\D", "", cell) if _GROUPED.fullmatch(cell) and name == "size" else cell
                    for name, cell in zip(names, cells, strict=True)
                ]
                # A spreadsheet that separates with semicolons writes decimal commas.
                yield dict(zip(names, (c.replace(",", ".") if separator == ";" else c for c in cells), strict=True))
