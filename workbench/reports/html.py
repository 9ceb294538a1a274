"""A report as one HTML page that needs no script, font or other file."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import jinja2

from workbench.analysis.results import Report
from workbench.analysis.sweeps import collective_sweeps, mimic_sweeps, ticks_sweeps
from workbench.protocol import VERSION
from workbench.protocol.text import plain
from workbench.reports import phrases, plots, summary, units
from workbench.reports.scales import Axis
from workbench.reports.tables import inventory_table, report_tables

# The plot's area within a chart's view box.
_LEFT, _TOP, _WIDTH, _HEIGHT = 64, 12, 400, 200
_MOST_CHARTS = 12
_MOST_DOTS = 64


def render(report: Report) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: plain(value) if type(value) is str else value,
    )
    return environment.get_template("report.html").render(
        report=report,
        verdict=summary.verdict(report),
        outlook=summary.overall_status(report),
        heading=summary.heading(report),
        score=summary.score_line(report),
        caveats=phrases.caveats(report),
        details=summary.score_details(report),
        findings=[(finding, phrases.during(finding, report)) for finding in report.findings],
        remarks={title: lines for title, lines in summary.remarks(report).items() if title != "Findings"},
        tables=[*report_tables(report), *filter(lambda table: table.rows, [inventory_table(report)])],
        devices=list(_devices(report)),
        charts=[_drawn(plot) for plot in _plots(report) if plot.drawable()],
        area=(_LEFT, _TOP, _WIDTH, _HEIGHT),
        version=VERSION,
    )


def _plots(report: Report) -> Iterator[plots.Plot]:
    ticks = ticks_sweeps(report.ticks)
    yield plots.ticks("Ticks/s", "ticks_per_s", ticks)
    yield plots.ticks("Bytes/s", "bytes_per_s", ticks)
    sweeps = collective_sweeps(report.collectives)
    for bench, dtype in list(dict.fromkeys((sweep.bench, sweep.dtype) for sweep in sweeps))[:_MOST_CHARTS]:
        own = [sweep for sweep in sweeps if (sweep.bench, sweep.dtype) == (bench, dtype)]
        yield plots.collectives(f"{bench}, {dtype}: bus bandwidth in GB/s", "busbw_gb_s", Axis(), own)
    for sweep in mimic_sweeps(report.mimic)[:_MOST_CHARTS]:
        yield from (replace(plot, title=f"{sweep.name}: {plot.title.lower()}") for plot in plots.mimic(sweep))


def _drawn(plot: plots.Plot) -> dict[str, Any]:
    lines = plot.drawable()
    left, right, across = plot.x.scale([x for line in lines for x, _ in line.points], 5)
    bottom, top, up = plot.y.scale([y for line in lines for _, y in line.points], 5)

    def x_of(value: float) -> float:
        return round(_LEFT + _WIDTH * (plot.x.position(value) - left) / (right - left), 1)

    def y_of(value: float) -> float:
        return round(_TOP + _HEIGHT * (top - plot.y.position(value)) / (top - bottom), 1)

    return {
        "title": plot.title,
        "across": [(x_of(mark), plot.x.label(mark)) for mark in across],
        "up": [(y_of(mark), plot.y.label(mark)) for mark in up],
        "lines": [
            (line.label, index % 5, [(x_of(x), y_of(y)) for x, y in line.points]) for index, line in enumerate(lines)
        ],
    }


def _devices(report: Report) -> Iterator[tuple[str, list[tuple[float, str, bool]]]]:
    """For each benchmark, its devices as places from 0 to 100 on a scale of ±20% around its rate."""
    marked = {(finding.node, finding.gpu) for finding in report.findings if finding.code in ("slow_gpu", "slow_node")}
    for name, result in report.benchmarks.items():
        if len(result.devices) > 1 and result.perf:
            ranked = sorted(result.devices, key=lambda device: device.perf)
            # Of many, the slowest and an even sample of the rest.
            step = max(1, len(ranked) // _MOST_DOTS)
            shown = ranked[:_MOST_DOTS] + ranked[_MOST_DOTS::step]
            yield (
                name,
                [
                    (
                        round(min(100, max(0, 50 + 250 * (device.perf / result.perf - 1))), 1),
                        f"{device.node}{'' if device.gpu is None else f':{device.gpu}'} {units.number(device.perf)}",
                        bool({(device.node, device.gpu), (device.node, None)} & marked),
                    )
                    for device in reversed(shown)
                ],
            )
