"""A report as one HTML page that needs no script, font or other file."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import jinja2

from workbench.analysis.results import Report
from workbench.analysis.sign_off.summary import Summary
from workbench.analysis.sweeps import collective_sweeps, mimic_sweeps, ticks_sweeps
from workbench.protocol import VERSION
from workbench.protocol.text import plain
from workbench.reports import outside_jobs, phrases, plots, report_page, sign_off, verdict
from workbench.reports.checks import grouped_checks_table
from workbench.reports.page import Page
from workbench.reports.scales import Axis
from workbench.reports.strips import percent_across, strips
from workbench.reports.tables import inventory_table, report_tables

# The plot's area within a chart's view box.
_LEFT, _TOP, _WIDTH, _HEIGHT = 64, 12, 400, 200
_MOST_CHARTS = 12
_MOST_NODES = 100
_TONES = {"error": "fail", "warning": "warn"}


def fill(template: str, charts: Iterable[plots.Plot], **values: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: plain(value) if type(value) is str else value,
    )
    drawn = [_drawn(plot) for plot in charts if plot.drawable()]
    return environment.get_template(template).render(
        values, charts=drawn, area=(_LEFT, _TOP, _WIDTH, _HEIGHT), version=VERSION
    )


def render_page(page: Page) -> str:
    return fill("page.html", page.plots, page=page)


def render(report: Report) -> str:
    if isinstance(report, Summary):
        return fill(
            "sign_off.html",
            (),
            **_verdict_values(report),
            during=lambda _: "",
            heading=sign_off.heading(report),
            history=sign_off.history_tables(report),
            runs=sign_off.runs_table(report),
        )
    at_the_top = "Findings", report_page.JOB_FINDINGS
    return fill(
        "report.html",
        _plots(report),
        **_verdict_values(report),
        passing=verdict.passing(report),
        during=lambda cause: phrases.during(cause, report),
        heading=report_page.heading(report),
        score=report_page.score_lines(report),
        caveats=phrases.caveats(report),
        details=report_page.score_details(report),
        remarks={title: lines for title, lines in report_page.remarks(report).items() if title not in at_the_top},
        job=outside_jobs.conclusions(report),
        job_findings=[each for each in report.findings if each.code in outside_jobs.CODES],
        tables=[*report_tables(report), *filter(lambda table: table.rows, [inventory_table(report)])],
        checks=grouped_checks_table(report),
        strips=strips(report),
        marks=[(percent_across(share / 100), share) for share in range(20, 121, 20)],
    )


def _verdict_values(report: Report) -> dict[str, Any]:
    rows = verdict.rows(report)
    return {
        "report": report,
        "headline": verdict.headline(report),
        "rows": rows[:_MOST_NODES],
        "further_rows": verdict.further_rows(rows[_MOST_NODES:]),
        "unchecked": verdict.unchecked(report),
        "no_proof": verdict.NO_PROOF,
    }


def _plots(report: Report) -> Iterator[plots.Plot]:
    if report.job_series:
        [job] = report.outside_jobs
        yield from outside_jobs.job_plots(job, report.job_series, outside_jobs.findings_of(job, report))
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
        "dots": not plot.x.seconds,
        "marks": [
            (mark.label, _TONES[mark.severity], x_of(mark.start), round(max(2, x_of(mark.end) - x_of(mark.start)), 1))
            for mark in plot.marks_between(left, right)
        ],
        "across": [(x_of(mark), plot.x.label(mark)) for mark in across],
        "up": [(y_of(mark), plot.y.label(mark)) for mark in up],
        "lines": [
            (
                line.label,
                ((line.colour or 0) if plot.keeps_colours else index) % 5,
                [(x_of(x), y_of(y)) for x, y in line.points],
            )
            for index, line in enumerate(lines)
        ],
    }
