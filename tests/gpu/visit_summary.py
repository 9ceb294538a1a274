"""What a visit prints: how each step ended, and one table of its figures."""

import statistics
from collections import defaultdict

from benchmarks.llm_targets import target_figures

_HEADINGS = ("step", "benchmark", "figure", "value", "unit", "reference", "share", "bare loop", "share")
_TEXT_COLUMNS = (0, 1, 2, 4)


def summary(steps, bare):
    """`bare` has the bare loops' figures, by benchmark and figure. With several GPUs, a value is their median."""
    lines = [f"{step.name}: {step.outcome}, {step.seconds:.0f} s{_details(step)}" for step in steps]
    rows = []
    for step in (each for each in steps if each.report and not each.report["smoke"]):
        for (bench, figure, unit), pairs in _figures(step.report).items():
            value, reference = statistics.median(value for value, _ in pairs), pairs[0][1]
            loop = bare.get((bench, figure)) if step.name == "accept" else None
            rows.append(
                (
                    step.name,
                    bench,
                    figure,
                    _number(value),
                    unit or "",
                    *_beside(value, reference),
                    *_beside(value, loop),
                )
            )
    return "\n".join([*lines, "", *_aligned([_HEADINGS, *rows]), *_llm_targets(steps)]) + "\n"


def _llm_targets(steps):
    by_name = {step.name: step for step in steps if step.report}
    if "llm" not in by_name:
        return []
    suite, eager = by_name["llm"], by_name.get("llm-eager")
    figures = target_figures(suite.report, eager and eager.report, suite.seconds if suite.outcome == "passed" else None)
    return ["", "| What | Figure | Baseline | Ratio | Target on an H100 | |", *(each.row() for each in figures)]


def _figures(report):
    found = defaultdict(list)
    for row in report["metrics"]:
        figure = " ".join([row["metric"], *map(str, row["labels"].values())])
        found[row["bench"], figure, row["unit"]].append((row["value"], row["reference"]))
    for bench, result in report["benchmarks"].items():
        if result["perf"]:
            found[bench, "rate", result["unit"]].append((result["perf"], None))
    return found


def _details(step):
    """Why a step did not pass, or on what it ran if that was no GPU."""
    if not step.report:
        return f" ({step.last_error})" if step.outcome != "passed" and step.last_error else ""
    said = [reason for node in step.report["nodes"].values() if node["verdict"] != "pass" for reason in node["reasons"]]
    for name, result in step.report["benchmarks"].items():
        if result["status"] != "ok":
            said.append(f"{name} {result['status']}: {result['message'] or ''}".partition("\n")[0])
        said += [f"{name}: {note}" for note in result["notes"] if "CPU processes" in note]
    return "".join(f"\n    {line}" for line in said)


def _beside(value, other):
    return (_number(other), f"{value / other:.0%}") if other else ("", "")


def _number(value):
    return f"{value:,.0f}" if value >= 1000 else f"{value:.3g}"


def _aligned(rows):
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (
            cell.ljust(width) if index in _TEXT_COLUMNS else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        yield "  ".join(cells).rstrip()
