"""milabench's table of results, as CSV or as its report prints it."""

import csv
import re
from typing import Any

from workbench.importers.builder import EventBuilder
from workbench.importers.documents import Document, Unusable, label, number
from workbench.importers.milabench.run import NODE
from workbench.protocol.events import Event, Summary

_NEEDED = ("fail", "n", "perf", "score", "weight")
_COLUMNS = (*_NEEDED, "ngpu", "sem%", "std%", "peak_memory")
_ABSENT = ("", "nan", "nan%", "n/a", "na", "null", "none", "-")
_FOOTER = re.compile(r"(scores?|failure rate|errors?|total)\s*(:|$)|[-=#| :]*$|```", re.IGNORECASE)
_NEXT_SECTION = re.compile(r"\W*(scores|errors)\W*", re.IGNORECASE)


def read(document: Document) -> list[Event] | None:
    lines = document.text.split("\n")
    for at, line in enumerate(lines[:200]):
        if {"perf", "fail"} <= set(re.findall(r"[a-z_]+", line[:1000].lower())):
            separator = next((each for each in ";\t|," if each in line), None)
            return _table(lines, at, separator)
    return None


def _cells(line: str, separator: str | None) -> list[str]:
    if separator is None:
        return line.split()
    try:
        cells = next(csv.reader([line.strip().strip("|") if separator == "|" else line], delimiter=separator), [])
    except csv.Error:
        cells = [line]
    return [cell.strip() for cell in cells]


def _table(lines: list[str], at: int, separator: str | None) -> list[Event]:
    header = [re.sub(r"[ -]", "_", cell.lower()).replace("_%", "%") for cell in _cells(lines[at], separator)]
    if lacking := [name for name in _NEEDED if name not in header]:
        raise Unusable(f"its table has no {lacking[0]} column; copy the whole of milabench's report")
    if header[0] in _COLUMNS and "bench" not in header:  # pandas prints no heading over the names
        header.insert(0, "bench")
    names = header.index("bench") if "bench" in header else 0
    commas = separator != "," and any(re.search(r"\d,(\d{1,2}|\d{4,})\b", line) for line in lines[at + 1 :])
    script, seen = EventBuilder("milabench", "a published table"), set()
    for row, line in enumerate(lines[at + 1 :], at + 2):
        cells = _cells(line, separator)
        if _NEXT_SECTION.fullmatch(line):
            break
        if not any(cells) or cells == _cells(lines[at], separator) or _is_footer(line, cells):
            continue
        if len(cells) < len(header) - header.count("") or any(cells[len(header) :]):
            raise Unusable(f"line {row} has {len(cells)} cells and the header has {len(header)}; mend or remove it")
        values = {
            name: _value(_with_point(cell) if commas else cell, name, row, separator)
            for name, cell in zip(header, cells, strict=False)
            if name in _COLUMNS
        }
        bench = label(cells[names])
        if bench in seen or not bench:
            raise Unusable(f"line {row} has {f'{bench} again' if bench else 'no name'}; give each benchmark one row")
        seen.add(bench)
        _add(script, bench, values)
    if not seen:
        raise Unusable("its table has no rows; copy the whole of milabench's report")
    return script.events()


def _is_footer(line: str, cells: list[str]) -> bool:
    return bool(_FOOTER.match(next(filter(None, cells))) or _FOOTER.match(line.strip()))


def _with_point(cell: str) -> str:
    """In a table with decimal commas, a point parts thousands wherever it could."""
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


def _add(script: EventBuilder, bench: str, values: dict[str, Any]) -> None:
    script.benchmark(bench, weight=values["weight"] or 0.0)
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
        script.job(bench, [NODE], [summary], status="failed", message=f"{failed} of {count} failed.", ngpu=ngpu)
    elif summary.perf is None or summary.score is None:
        script.job(bench, [NODE], [], status="skipped", message="The table has no result for it.")
    else:
        script.job(bench, [NODE], [summary], ngpu=ngpu)
