"""`workbench report`."""

import importlib
import math
import sys
from collections.abc import Sequence
from pathlib import Path

import click
from click.exceptions import Exit

from workbench.analysis.acceptance import expectation_from
from workbench.analysis.results import Formula
from workbench.cli import options
from workbench.cli.gates import Gates, expectation_text
from workbench.cli.output import ignore_broken_pipe, print_json, write_file
from workbench.protocol.errors import InputError
from workbench.session.reading import read_state
from workbench.suite.loading import load_suite

# Each module has `render(report) -> str`. Only the one that is asked for is loaded.
_MODULES = {"text": "text", "csv": "csv", "md": "markdown", "html": "html", "ticks": "ticks_layout"}


@click.command()
@click.argument("recording", type=options.PATH, metavar="REC")
@click.option(
    "--format",
    "style",
    type=click.Choice(list(_MODULES)),
    default="text",
    help="ticks is the reference sweep's JSON layout.",
)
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
@options.force
@options.json
def report(
    recording: Path,
    style: str,
    output: Path | None,
    suite: str | None,
    formula: Formula | None,
    fail_on: Sequence[str],
    expect: Path | None,
    write_expect: Path | None,
    margin: float,
    force: bool,
    json: bool,
) -> None:
    """Print a recording's results and findings."""
    if math.isnan(margin):
        raise InputError("--margin is not a number: for 5%, give 0.05.")
    gates = Gates(fail_on, expect)
    weighing = None if suite is None else load_suite(suite)
    result = gates.report(read_state(recording), formula, weighing)
    if write_expect is not None:
        write_file(write_expect, expectation_text(expectation_from(result, margin), margin), force=force)
    module = f"workbench.reports.{_MODULES[style]}"
    if output is not None:
        write_file(output, importlib.import_module(module).render(result), force=force)
    with ignore_broken_pipe():
        if json:
            print_json([result])
        elif output is None and style == "text":
            importlib.import_module(module).print_report(result, sys.stdout)
        elif output is None:
            sys.stdout.buffer.write(importlib.import_module(module).render(result).encode())
    raise Exit(int(gates.tripped(result)))
