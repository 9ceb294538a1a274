"""`workbench report`."""

import gc
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
from click.exceptions import Exit

from workbench import api
from workbench.analysis.checks.site.known_good import expectation_from
from workbench.analysis.results import Formula, Report
from workbench.analysis.sign_off.standing import sign_off
from workbench.cli import options
from workbench.cli.commands.watch import job_option, since_option, until_option
from workbench.cli.output import Printer, gate_exit_code, ignore_broken_pipe, write_file
from workbench.protocol.errors import InputError
from workbench.reports.formats import render, shows_ok_records
from workbench.reports.redaction import redacted
from workbench.session.expectation_file import expectation_text
from workbench.session.gates import Gates
from workbench.session.reading import read_state
from workbench.session.sign_off import is_series, read_runs


@click.command()
@click.argument("recordings", type=options.PATH, nargs=-1, metavar="[REC]...")
@since_option
@until_option
@job_option
@options.report_format
@options.checks
@options.redact
@click.option("-o", "--output", type=options.PATH, metavar="FILE", help="Write it to a file.")
@options.weights
@options.formula
@options.gates
@options.write_expect
@click.option(
    "--margin",
    type=click.FloatRange(0, 0.9),
    default=0.05,
    metavar="SHARE",
    help="What --write-expect takes off (0.05).",
)
@options.connection_options
@options.force
@options.json
def report(
    recordings: Sequence[Path],
    since: str | None,
    until: str | None,
    job: str | None,
    style: str,
    checks: bool,
    redact: bool,
    output: Path | None,
    suite: str | None,
    formula: Formula | None,
    fail_on: Sequence[str],
    expect: Path | None,
    write_expect: Path | None,
    margin: float,
    force: bool,
    json: bool,
    **connection: Any,
) -> None:
    """Print a recording's results and findings.

    Several recordings, or a folder of them, give the sign-off: where each node stands after all of them.

    With --since or --until, only of that stretch: durations count back from its end. Without REC, --since asks the
    agents for what they remember. --job finds that job's nodes and times itself.
    """
    # Numpy would start a thread for each core, and each spins for a while. This command starts no workload.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if math.isnan(margin):
        raise InputError("--margin is not a number: for 5%, give 0.05.")
    if write_expect and redact:
        raise InputError("--write-expect writes no names, so it needs no --redact: give one of them.")
    gates = Gates(fail_on, expect)
    if recordings and any(connection.values()):
        raise InputError("A recording needs no agent: leave out REC, or the options that reach nodes.")
    result: Report
    asked: dict[str, Any] = {"formula": formula, "suite": suite, "expect": gates.expected, "job": job, "redact": redact}
    asked["checks"] = shows_ok_records(style, checks=checks)
    if is_series(recordings):
        of_one = {
            "--since": since,
            "--until": until,
            "--job": job,
            "--suite": suite,
            "--formula": formula,
            "--write-expect": write_expect,
        }
        for name in (name for name, value in of_one.items() if value is not None):
            raise InputError(f"{name} works on one recording: name one, or leave it out.")
        runs = read_runs(recordings)
        result = sign_off(runs, gates.expected)
        result = redacted(result, *(run.state for run in runs)) if redact else result
    elif recordings:
        gc.disable()  # A state has no cycles, and a large one has millions of objects to search for them.
        result = api.read(recordings[0]).report(since=since, until=until, **asked)
    elif since is not None or job is not None:
        from workbench.cli.recall import Past

        make_report = api.reporter(**asked)
        result = make_report(state := Past.of(connection, since, until, job).state())
    else:
        raise InputError("There is nothing to report on: name a recording, or give --nodes with --since or --job.")
    if write_expect is not None:
        known_good = read_state(recordings[0]) if recordings else state
        write_file(write_expect, expectation_text(expectation_from(result, known_good, margin), margin), force=force)
    if output is not None:
        write_file(output, render(result, style, checks=checks), force=force)
    if json or output is None:
        with ignore_broken_pipe():
            Printer(json=json, style=style, checks=checks, quiet=True).report(result)
    raise Exit(gate_exit_code(gates.judge(result)))
