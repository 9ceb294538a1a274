"""`workbench health`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
from click.exceptions import Exit

from workbench.analysis.checks.site.known_good import expectation_from
from workbench.analysis.report import build_report
from workbench.analysis.results import Report
from workbench.cli import options
from workbench.cli.connection import Target, connected
from workbench.cli.output import Printer, check_writable, gate_exit_code, ignore_broken_pipe, print_stderr, write_file
from workbench.protocol.errors import LinkError
from workbench.recording.recorder import Recorder, check_destination
from workbench.reports.redaction import redacted
from workbench.session.expectation_file import expectation_text
from workbench.session.gates import Gates
from workbench.session.health import read_health

_FAST_SAMPLES = ("--interval", "0.25")  # for an agent that we start


@click.command()
@options.connection_options
@options.report_format
@options.checks
@options.redact
@options.gates
@options.write_expect
@click.option("--record", type=options.PATH, metavar="PATH", help="Save what was read as a recording.")
@options.force
@options.json
def health(
    style: str,
    checks: bool,
    redact: bool,
    fail_on: Sequence[str],
    expect: Path | None,
    write_expect: Path | None,
    record: Path | None,
    force: bool,
    json: bool,
    **connection: Any,
) -> None:
    """Give each node a verdict within seconds, from what its hardware reports. Nothing is run.

    Exits 1 if a node fails, and 3 if one is unreachable and none fails otherwise.
    """
    gates = Gates(fail_on, expect)
    if write_expect:
        check_writable(write_expect, force=force)
    if record:
        check_destination(record, force=force)
    with connected(Target(extra_arguments=_FAST_SAMPLES, **connection)) as fleet:
        events, state = read_health(fleet, gates.expected)
    report = build_report(state)
    shown = redacted(report, state) if redact else report
    with ignore_broken_pipe():
        Printer(json=json, style=style, checks=checks, quiet=True).report(shown)
    if record:
        recorder = Recorder(record, force=force)
        recorder.add(events)
        finished = recorder.finish()
        print_stderr(finished.warning or f"Saved {finished.path}")
    if write_expect and report.verdict == "fail":
        print_stderr(f"{write_expect} was not written, since a node fails: name only known-good nodes.")
    elif write_expect:
        write_file(write_expect, expectation_text(expectation_from(report, state)), force=force)
    raise Exit(_exit_code(report) or gate_exit_code(gates.judge(shown)))


def _exit_code(report: Report) -> int:
    errors = {cause.code for node in report.nodes.values() for cause in node.causes if cause.severity == "error"}
    if errors - {"node_down"}:
        return 1
    return LinkError.exit_code if errors else 0
