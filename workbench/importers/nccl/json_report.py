"""The JSON report of nccl-tests. The job's environment in it is not kept."""

from typing import Any

from workbench.importers.documents import Document, label, mapping, number, positive, whole
from workbench.importers.nccl.runs import PROGRAM, NcclFile, NcclRun, Rank, Row

_ROUNDING_GB_S = 0.005  # It has more digits, but a tool in between may have rounded them.
_CHECKS = {
    "out_of_bounds": "nccl-tests found values out of bounds.",
    "average_bus_bandwidth": "nccl-tests found its bus bandwidth below NCCL_TESTS_MIN_BW.",
}


def parse(document: Document) -> NcclFile | None:
    if '"bus_bw"' not in document.text and '"nccl_version"' not in document.text:
        return None
    found = NcclFile([], [])
    broken_at = None
    for line, value in document.json_values():
        if value is None:
            broken_at = broken_at or line
        for report in map(mapping, _listed(value) or [value]):
            if "results" in report or "config" in report:
                found.runs.append(_run(report, found.problems))
    if broken_at:
        # A run that crashes never closes its report.
        found.runs.append(NcclRun(status="failed", message=f"Its JSON is cut off or broken from line {broken_at}."))
    return found if found.runs else None


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _run(report: dict[str, Any], problems: list[str]) -> NcclRun:
    config = mapping(report.get("config"))
    program = PROGRAM.search(str(_listed(report.get("args"))[:1]).rpartition("/")[2])
    run = NcclRun(program[1] if program else None, iters=whole(config.get("iterations")))
    if (code := whole(report.get("nccl_version")) or 0) >= 10000:
        run.version = f"{code // 10000}.{code // 100 % 100}.{code % 100}"
    for rank, device in enumerate(map(mapping, _listed(config.get("devices")))):
        host, model = label(device.get("hostname") or "imported"), label(device.get("device_info") or "")
        run.ranks[rank] = Rank(host, model, whole(device.get("group")) or 0)
    for result in map(mapping, _listed(report.get("results"))):
        for place in ("out_of_place", "in_place"):
            if half := mapping(result.get(place)):
                run.has_gpu_times &= "time" in half
                figures = half.get("time", half.get("cpu_time")), half.get("alg_bw"), half.get("bus_bw")
                add_row(run, result, figures, half.get("nwrong"), problems, in_place=place == "in_place")
    for error in filter(None, _listed(report.get("errors"))):
        run.fail(f"It reports: {label(error)}")
    for check, message in _CHECKS.items():
        if str(mapping(report.get(check)).get("okay")).lower() == "false":
            run.fail(message)
    if not report.get("results"):
        run.fail("Its report has no result.")
    return run


def add_row(
    run: NcclRun,
    result: dict[str, Any],
    figures: tuple[Any, ...],
    wrong: object,
    problems: list[str],
    *,
    in_place: bool,
) -> None:
    """`figures` are the time, algbw and busbw."""
    size = whole(result.get("size"))
    time_us, algbw, busbw = positive(figures[0]), number(figures[1]), number(figures[2])
    if (count := whole(wrong)) and count > 0:  # even if the row is left out
        run.fail("It gave wrong values.")
    if size == 0:
        return
    if size is None or size < 0:
        problems.append(f"The size {label(result.get('size'))!r} is no number of bytes, so its result is left out.")
        return
    if not time_us or algbw is None or busbw is None or min(algbw, busbw) < 0:
        problems.append(f"The time or a bandwidth for size {size} is missing or no number, so that result is left out.")
        return
    checked = count is not None and count >= 0
    run.rows.append(
        Row(
            bytes=size,
            dtype=label(result.get("type")).strip().lower(),
            reduces=result.get("redop") not in (None, "", "none"),
            rooted=whole(result["root"]) not in (None, -1) if "root" in result else None,
            in_place=in_place,
            time_us=time_us,
            algbw_gb_s=algbw,
            busbw_gb_s=busbw,
            checked=checked,
            wrong=count if checked else None,
            rounding_gb_s=_ROUNDING_GB_S,
        )
    )
