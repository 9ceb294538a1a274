"""The JSON report of nccl-tests, or the records that rccl-tests writes. The job's environment in it is not kept."""

from typing import Any

from workbench.importers.documents import Document, Unusable, label, mapping, number, positive, whole
from workbench.importers.nccl.runs import PROGRAM, Sweep, SweepRow, events
from workbench.protocol.events import Event


def read(document: Document) -> list[Event] | None:
    if not any(key in document.text for key in ('"bus_bw"', '"busBw"', '"nccl_version"')):
        return None
    values = [each for _, value in document.json_values() for each in _listed(value) or [value]]
    reports = [value for value in values if "results" in mapping(value) or "config" in mapping(value)]
    problems = [f"It reports: {label(error)}" for report in reports for error in _listed(report.get("errors")) if error]
    sweeps = [_sweep(report, problems) for report in reports] or _rccl_sweeps(values, problems)
    if not any(sweep.rows for sweep in sweeps):
        said = f" ({problems[0]})" if problems else ""
        raise Unusable(f"its JSON is cut off or has no result{said}; run the test again")
    code = whole(reports[0].get("nccl_version")) if reports else None
    version = f"{code // 10000}.{code // 100 % 100}.{code % 100}" if code and code >= 10000 else None
    return events([each for each in sweeps if each.rows], problems, backend="nccl" if reports else "rccl", nccl=version)


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _sweep(report: dict[str, Any], problems: list[str]) -> Sweep:
    config = mapping(report.get("config"))
    program = PROGRAM.search(str(_listed(report.get("args"))[:1]))
    sweep = Sweep(program[1] if program else None, iters=whole(config.get("iterations")))
    for rank, device in enumerate(map(mapping, _listed(config.get("devices")))):
        sweep.devices[rank] = label(device.get("hostname") or "imported"), label(device.get("device_info") or "")
    for result in map(mapping, _listed(report.get("results"))):
        for place in ("out_of_place", "in_place"):
            if half := mapping(result.get(place)):
                figures = half.get("time", half.get("cpu_time")), half.get("alg_bw"), half.get("bus_bw")
                _add(sweep, result, place == "in_place", figures, half.get("nwrong"), problems)
    if str(mapping(report.get("out_of_bounds")).get("okay")).lower() == "false":
        sweep.failure = "nccl-tests found values out of bounds."
    return sweep


def _rccl_sweeps(values: list[Any], problems: list[str]) -> list[Sweep]:
    sweeps: dict[tuple[str, int], Sweep] = {}
    for record in map(mapping, values):
        if "busBw" in record:
            name = label(record.get("name", "")).lower().replace("reducescatter", "reduce_scatter")
            ranks = min(1 << 16, (whole(record.get("ranks")) or 0) * (whole(record.get("gpusPerRank")) or 1))
            if (name, ranks) not in sweeps:
                sweeps[name, ranks] = Sweep(name or None, dict.fromkeys(range(ranks), ("imported", "")))
            figures = record.get("time"), record.get("algBw"), record.get("busBw")
            _add(sweeps[name, ranks], record, record.get("inPlace") in (1, "1"), figures, record.get("wrong"), problems)
    return list(sweeps.values())


def _add(
    sweep: Sweep, result: dict[str, Any], in_place: bool, figures: tuple[Any, ...], wrong: object, problems: list[str]
) -> None:
    size = whole(result.get("size"))
    time_us, algbw, busbw = positive(figures[0]), number(figures[1]), number(figures[2])
    if size and size > 0 and time_us and algbw is not None and busbw is not None:
        reduces = result.get("redop") not in (None, "", "none")
        rooted = whole(result.get("root")) not in (None, -1)
        count = whole(wrong)
        checked = None if count is None or count < 0 else count
        sweep.rows.append(
            SweepRow(
                size,
                label(result.get("type")).strip().lower(),
                reduces,
                rooted,
                in_place,
                time_us,
                algbw,
                busbw,
                checked,
            )
        )
    elif size != 0:
        problems.append(
            f"The result for size {label(result.get('size'))} lacks a time or a bandwidth, so it is left out."
        )
