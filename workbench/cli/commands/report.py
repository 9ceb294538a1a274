"""`workbench report`."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
from click.exceptions import Exit

from workbench import api
from workbench.analysis.checks.site.known_good import expectation_from
from workbench.analysis.results import Formula
from workbench.cli import options
from workbench.cli.commands.watch import since_option, until_option
from workbench.cli.output import Printer, gate_exit_code, ignore_broken_pipe, write_file
from workbench.protocol.errors import InputError
from workbench.reports.formats import render
from workbench.session.expectation_file import expectation_text
from workbench.session.gates import Gates


@click.command()
@click.argument("recording", type=options.PATH, required=False, metavar="[REC]")
@since_option
@until_option
@options.report_format
@options.checks
@click.option("-o", "--output", type=options.PATH, metavar="FILE", help="Write it to a file.")
@options.weights
@options.formula
@options.gates
@click.option("--write-expect", type=options.PATH, metavar="FILE", help="Write a file for --expect from this run.")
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
    recording: Path | None,
    since: str | None,
    until: str | None,
    style: str,
    checks: bool,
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

    With --since or --until, only of that stretch: durations count back from its end. Without REC, --since asks the
    agents for what they remember.
    """
    if math.isnan(margin):
        raise InputError("--margin is not a number: for 5%, give 0.05.")
    gates = Gates(fail_on, expect)
    if recording is not None:
        if any(connection.values()):
            raise InputError("A recording needs no agent: leave out REC, or the options that reach nodes.")
        result = api.read(recording).report(
            formula=formula, suite=suite, expect=gates.expected, since=since, until=until
        )
    elif since is not None:
        from workbench.cli.recall import recalled_state

        make_report = api.reporter(formula=formula, suite=suite, expect=gates.expected)
        result = make_report(recalled_state(connection, since, until))
    else:
        raise InputError("There is nothing to report on: name a recording, or give --since and --nodes.")
    if write_expect is not None:
        write_file(write_expect, expectation_text(expectation_from(result, margin), margin), force=force)
    if output is not None:
        write_file(output, render(result, style, checks=checks), force=force)
    if json or output is None:
        with ignore_broken_pipe():
            Printer(json=json, style=style, checks=checks, quiet=True).report(result)
    raise Exit(gate_exit_code(gates.judge(result)))
