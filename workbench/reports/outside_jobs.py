"""Other people's jobs as a table, and one of them in words and charts."""

import math
import time
from collections.abc import Sequence

from workbench.analysis.job_titles import job_title
from workbench.analysis.node_names import fold_names
from workbench.analysis.outside_jobs.results import AFTERMATH_S, JobSeries, OutsideJob, Series
from workbench.analysis.results import Finding, Report
from workbench.protocol.throttling import LOADED_PCT
from workbench.protocol.times import spoken_duration
from workbench.reports import phrases, units
from workbench.reports.plots import Line, Plot, Points, finding_marks
from workbench.reports.scales import Axis, time_axis
from workbench.reports.text_charts import level_line

HEADINGS = (
    *("job", "user", "nodes", "findings", "start", "time", "GPUs"),
    *("util", "power", "memory", "GPU-hours", "wasted"),
)
LABELS = 5
CODES = ("job_slowdown", "job_stalled")  # of the findings that are about a whole job, and about no node
_MOST_LINES = 8
_TEXT_CELLS = 48


def job_cells(job: OutsideJob) -> tuple[str, ...]:
    return (
        job.job or job.process or units.UNKNOWN,
        job.user or units.UNKNOWN,
        fold_names(job.nodes),
        ", ".join(job.codes) or units.UNKNOWN,
        time.strftime("%b %d %H:%M", time.localtime(job.start)),
        spoken_duration(job.end - job.start),
        f"{job.gpus:,}",
        units.format_int(job.util_pct, "%"),
        units.format_int(job.power_w, " W"),
        _gibibytes(job.peak_memory_mib),
        f"{job.gpu_hours:,.1f}",
        f"{job.wasted_gpu_hours:,.1f}",
    )


def title(job: OutsideJob) -> str:
    """Such as "Slurm job 4711 (ana's python)"."""
    whose = f"{job.user}'s {job.process}" if job.user and job.process else job.user or job.process or ""
    if job.job is None:
        return whose
    name = job_title(job.job)
    return name[0].upper() + name[1:] + (f" ({whose})" if whose else "")


def is_about(finding: Finding, job: OutsideJob) -> bool:
    is_of_whole_job = finding.node is None and finding.code in job.codes and job.start <= finding.start <= job.end
    return is_of_whole_job and (finding.job, finding.others) == (job.job, job.nodes)


def findings_of(job: OutsideJob, report: Report) -> list[Finding]:
    """Those about the job, and then the faults on its nodes while it ran."""

    def concerns(finding: Finding) -> bool:
        is_meanwhile = finding.start <= job.end + AFTERMATH_S and finding.end >= job.start
        return is_about(finding, job) or (finding.node in job.nodes and finding.severity != "info" and is_meanwhile)

    return sorted(filter(concerns, report.findings), key=lambda finding: (finding.node is not None, finding.start))


def description(job: OutsideJob) -> list[str]:
    """What it used, and its slowest GPU."""
    start, end = (time.strftime("%b %d %H:%M:%S", time.localtime(each)) for each in (job.start, job.end))
    figures = [f"{job.util_pct:.0f}% busy"]
    if job.power_w is not None:
        figures.append(f"drew {job.power_w:.0f} W")
    if job.peak_memory_mib is not None:
        figures.append(f"held up to {_gibibytes(job.peak_memory_mib)}")
    used = f"{', '.join(figures[:-1])} and {figures[-1]}" if figures[1:] else figures[0]
    lines = [
        f"It was seen on {units.counted(job.gpus, 'GPU')} of {fold_names(job.nodes)}, from {start} to {end}.",
        f"Its mean GPU was {used}. "
        f"Of {job.gpu_hours:,.1f} GPU-hours, {job.wasted_gpu_hours:,.1f} were idle or stalled.",
    ]
    if (slowest := job.slowest) and slowest.behind >= 0.005:
        reading = {"clock": "clock", "util": "utilization"}[slowest.reading]
        when = "while it lagged" if slowest.straggler else "on average"
        lines.append(
            f"Its slowest GPU was {slowest.node} GPU {slowest.gpu}, "
            f"whose {reading} was {slowest.behind:.0%} behind the others' {when}."
        )
    elif slowest:
        lines.append("Its GPUs' clocks were level.")
    return lines


def all_clear(job: OutsideJob) -> list[str]:
    """For a job with no finding of its own. One that was slow from its start has nothing to fall from."""
    if job.codes:
        return []
    if job.util_pct < LOADED_PCT:
        return ["No slowdown or stall was found, but its GPUs were mostly idle: check its data loading and batch size."]
    return ["No slowdown, stall or straggler was found in it."]


def conclusions(report: Report) -> list[str]:
    """Of a report on one job: its title, and then sentences."""
    if report.job_series is None:
        return []
    [job] = report.outside_jobs
    return [title(job), *description(job), *all_clear(job)]


def verdict_lines(report: Report) -> list[str]:
    """Beside the nodes' verdicts, in which these findings do not count."""
    found = [each for each in report.findings if each.code in CODES and each.severity != "info"]
    lines = [f"JOB  {each.code} ({phrases.during(each, report)}): {each.message}" for each in found[:_MOST_LINES]]
    return lines + ([f"JOB  And {len(found) - _MOST_LINES:,} more."] if found[_MOST_LINES:] else [])


def text_charts(report: Report) -> dict[str, list[str]]:
    series = report.job_series
    return {f"{title(report.outside_jobs[0])} over time": _text_chart(series)} if series else {}


def _text_chart(series: JobSeries) -> list[str]:
    """Each line runs from the job's start to its end, and from zero to the figure beside it."""
    rows = (
        ("utilization", series.util_pct, 100.0, "{:.0f}%"),
        ("power", series.power_w, None, "{:.0f} W"),
        ("memory", _scaled(series.memory_mib, 1 / 1024), None, "{:.0f} GiB"),
        ("host CPU", series.cpu_pct, 100.0, "{:.0f}%"),
        ("I/O wait", series.io_wait_pct, 100.0, "{:.0f}%"),
    )
    lines = []
    for label, values, top, pattern in rows:
        if known := [value for value in values if value is not None]:
            bars = level_line(values, _TEXT_CELLS, top or max(known))
            lines.append(f"{label:<12}{bars}  {pattern.format(min(known))} to {pattern.format(max(known))}")
    start, end = (time.strftime("%H:%M:%S", time.localtime(each)) for each in (series.times[0], series.times[-1]))
    return [*lines, f"{'':<12}{start}{end:>{_TEXT_CELLS - len(start)}}"]


def job_plots(job: OutsideJob, series: JobSeries, findings: Sequence[Finding]) -> list[Plot]:
    """Those that have readings, the most telling first."""
    axis, marks = time_axis(math.floor(job.start), math.ceil(job.end)), finding_marks(findings)
    slowest = f"{job.slowest.node}:{job.slowest.gpu}" if job.slowest else ""

    def plot(name: str, *lines: tuple[str, Series], high: float | None = None) -> Plot:
        known = [(label, points) for label, values in lines if (points := _points(series, values))]
        drawn = (Line(points, label, colour) for colour, (label, points) in enumerate(known))
        return Plot(name, tuple(drawn), axis, Axis(high=high), marks=marks)

    def with_slowest(values: Series, own: Series) -> tuple[tuple[str, Series], ...]:
        return ("all GPUs" if own else "", values), (slowest, own)

    hosts = ("CPU", series.cpu_pct), ("I/O wait", series.io_wait_pct), ("memory", series.host_memory_pct)
    plots = [
        plot("Utilization, %", *with_slowest(series.util_pct, series.slowest_util_pct), high=100),
        plot("Power per GPU, W", ("", series.power_w)),
        plot("Hosts, %", *hosts, high=100),
        plot("Memory per GPU, GiB", ("", _scaled(series.memory_mib, 1 / 1024))),
        plot("SM clock under load, MHz", *with_slowest(series.clock_mhz, series.slowest_clock_mhz)),
        plot("Traffic into each host, B/s", ("network", series.net_rx_bytes_s), ("RDMA", series.rdma_rx_bytes_s)),
    ]
    if job.codes == ("straggler",) and job.slowest and job.slowest.reading == "clock":
        plots.insert(0, plots.pop(4))
    return [each for each in plots if each.lines]


def _points(series: JobSeries, values: Series) -> Points:
    return tuple((moment, value) for moment, value in zip(series.times, values, strict=False) if value is not None)


def _scaled(values: Series, factor: float) -> Series:
    return tuple(None if value is None else value * factor for value in values)


def _gibibytes(mebibytes: float | None) -> str:
    return units.format_int(None if mebibytes is None else mebibytes / 1024, " GiB")
