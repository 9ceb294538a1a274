"""milabench's table of results, as CSV or as its report prints it."""

import csv
import re
from contextlib import suppress
from itertools import pairwise, takewhile
from typing import Any, NamedTuple

from workbench.importers.builder import EventBuilder
from workbench.importers.documents import Document, Unusable, label, number
from workbench.importers.milabench.run import NODE
from workbench.protocol.events import Event, Summary

_NEEDED = ("fail", "n", "perf", "score", "weight")
_COLUMNS = (*_NEEDED, "ngpu", "sem%", "std%", "peak_memory")
_ABSENT = ("", "nan", "nan%", "n/a", "na", "null", "none", "-")
_FOOTER = re.compile(r"(scores?|failure rate|errors?|total)\s*(:|$)|[-=#| :]*$|```", re.IGNORECASE)
_NEXT_SECTION = re.compile(r"\W*(scores|errors)\W*", re.IGNORECASE)
# What a mail, a CI log or a launcher puts before each line.
_PREFIX = re.compile(
    r"^(?:\s*(?:>|\[[^\]]*\](?:<std\w+>)?:?|\d{4}-\d\d-\d\d[T ][\d:.,]+\S*|\d\d:\d\d:\d\d\S*|\d+:(?=\s|$)))+ ?"
)


class _Row(NamedTuple):
    bench: str
    values: dict[str, Any]
    enabled: bool


def read(document: Document) -> list[Event] | None:
    lines = document.text.split("\n")
    starts = [index for index, line in enumerate(lines) if _is_header(line)]
    if not starts:
        return None
    if _PREFIX.match(lines[starts[0]]):
        lines = [_PREFIX.sub("", line) for line in lines]
    builder = EventBuilder("milabench", "a published table")
    rows: dict[str, _Row] = {}
    has_ended = False
    for start, end in pairwise([*starts, len(lines)]):
        # A header is repeated on each page of one table, and the rows under it are then new benchmarks.
        part = lines[start:end]
        if rows and (has_ended or any(row.bench in rows for row in _rows(part, start + 1, []))):
            builder.remark(f"There is a second table at line {start + 1}. Only the first is imported: split the file.")
            _report_failures(builder, lines[start:], start + 1)
            break
        problems: list[str] = []
        rows |= {row.bench: row for row in _rows(part, start + 1, problems)}
        for problem in problems:
            builder.problem(problem)
        has_ended = any(map(_NEXT_SECTION.fullmatch, part))
    if not rows:
        raise Unusable("its table has no rows; copy the whole of milabench's report")
    for row in rows.values():
        _add(builder, row)
    return builder.events()


def _is_header(line: str) -> bool:
    if "perf" not in line[:1000].lower():
        return False
    words = set(re.findall(r"[a-z_]+%?", line[:1000].lower()))
    return {"perf", "fail"} <= words and len(words.intersection(_COLUMNS)) > 3 and not line.lstrip().startswith("{")


def _report_failures(builder: EventBuilder, lines: list[str], first_line: int) -> None:
    """The tables that are left out must not hide a failure."""
    starts = [index for index, line in enumerate(lines) if _is_header(line)]
    for start, end in pairwise([*starts, len(lines)]):
        with suppress(Unusable):
            if failed := [row.bench for row in _rows(lines[start:end], first_line + start, []) if row.values["fail"]]:
                builder.problem(f"The table at line {first_line + start} has failures: {', '.join(failed[:8])}.")


def _cells(line: str, separator: str | None) -> list[str]:
    if separator is None:
        return line.split()
    try:
        cells = next(csv.reader([line.strip().strip("|") if separator == "|" else line], delimiter=separator), [])
    except csv.Error:
        cells = [line]
    return [cell.strip() for cell in cells]


def _rows(lines: list[str], first_line: int, problems: list[str]) -> list[_Row]:
    """`lines` begin with the header."""
    separator = next((each for each in ";\t|," if each in lines[0]), None)
    header = [re.sub(r"[ -]", "_", cell.lower()).replace("_%", "%") for cell in _cells(lines[0], separator)]
    if lacking := [name for name in _NEEDED if name not in header]:
        raise Unusable(f"its table at line {first_line} has no {lacking[0]} column; copy all of milabench's report")
    if header[0] in _COLUMNS and "bench" not in header:  # pandas prints no heading over the names
        header.insert(0, "bench")
    name_column = next((header.index(name) for name in ("bench", "index") if name in header), 0)
    table = list(takewhile(lambda line: not _NEXT_SECTION.fullmatch(line), lines[1:]))
    has_decimal_commas = separator != "," and any(re.search(r"\d,(\d{1,2}|\d{4,})\b", line) for line in table)
    rows: dict[str, _Row] = {}
    for line_number, line in enumerate(table, first_line + 1):
        cells = _cells(line, separator)
        if not any(cells) or _is_footer(line, cells):
            continue
        if not any(cell[:1].isdigit() or cell.lower() == "nan" for cell in cells[1:]):
            problems.append(f"Line {line_number} is no row of the table, so it is left out: {label(line)[:80]!r}.")
            continue
        if len(cells) < len(header) - header.count("") or any(cells[len(header) :]):
            raise Unusable(
                f"line {line_number} has {len(cells)} cells and the header has {len(header)}; correct or remove it"
            )
        named = dict(zip(header, cells, strict=False))
        values = {
            name: _value(_with_point(cell) if has_decimal_commas else cell, name, line_number, separator)
            for name, cell in named.items()
            if name in _COLUMNS
        }
        bench = label(cells[name_column])
        if not bench:
            raise Unusable(f"line {line_number} has no name; give each benchmark one row")
        if bench in rows:
            raise Unusable(f"line {line_number} has {bench} again; give each benchmark one row")
        rows[bench] = _Row(bench, values, _is_enabled(named.get("enabled", ""), line_number))
    return list(rows.values())


def _is_enabled(cell: str, line_number: int) -> bool:
    if cell.lower() in ("false", "0", "0.0", "no"):
        return False
    if cell.lower() in ("true", "1", "1.0", "yes", *_ABSENT):
        return True
    raise Unusable(f"enabled is {cell[:40]!r} on line {line_number}; write True or False")


def _is_footer(line: str, cells: list[str]) -> bool:
    return bool(_FOOTER.match(next(filter(None, cells))) or _FOOTER.match(line.strip()))


def _with_point(cell: str) -> str:
    """In a table with decimal commas, a point separates thousands wherever it could."""
    grouped = re.fullmatch(r"[1-9]\d{0,2}(\.\d{3})+(,\d+)?", cell)
    return (cell.replace(".", "") if grouped else cell).replace(",", ".")


def _value(cell: str, column: str, row: int, separator: str | None) -> float | None:
    if cell.lower() in _ABSENT or (column == "peak_memory" and cell == "-1"):
        return None
    text = re.sub(r"[ ']", "", cell.removesuffix("%"))
    if "," in text and "." in text:
        thousands = min(",.", key=text.index)
        text = text.replace(thousands, "").replace(",", ".")
    elif re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", text) and separator != ";":
        if separator != "," and column != "peak_memory":
            raise Unusable(f"{cell!r} on line {row} could be two numbers; write it without the comma")
        text = text.replace(",", "")
    found = number(text.replace(",", "."))
    if found is None or found < 0:
        raise Unusable(f"the {column} on line {row} is {cell[:40]!r}; write a number of 0 or more")
    return found / 100 if cell.endswith("%") else found


def _add(builder: EventBuilder, row: _Row) -> None:
    bench, values = row.bench, row.values
    builder.benchmark(bench, weight=values["weight"] or 0.0, enabled=row.enabled)
    count, failed = int(values["n"] or 0), int(values["fail"] or 0)
    summary = Summary(
        n=count,
        fail=failed,
        perf=values["perf"],
        score=values["score"],
        std=values.get("std%"),
        sem=values.get("sem%"),
        peak_memory_mib=values.get("peak_memory"),
    )
    ngpu = int(values.get("ngpu") or 0) or None
    if failed:
        builder.job(bench, [NODE], [summary], status="failed", message=f"{failed} of {count} failed.", ngpu=ngpu)
    elif count and not summary.perf:
        builder.job(bench, [NODE], [summary], status="failed", message="It ran, and gave no rate.", ngpu=ngpu)
    elif summary.perf is None or summary.score is None:
        builder.job(bench, [NODE], [], status="skipped", message="The table has no result for it.")
    else:
        builder.job(bench, [NODE], [summary], ngpu=ngpu)
