"""`workbench compare`."""

import sys
from pathlib import Path

import click
from click.exceptions import Exit

from workbench import api
from workbench.analysis.gates import ratio_gate
from workbench.analysis.results import Formula
from workbench.cli import options
from workbench.cli.output import gate_exit_code, ignore_broken_pipe, print_json
from workbench.protocol.errors import InputError


@click.command()
@click.argument("base", type=options.PATH)
@click.argument("new", type=options.PATH)
@click.option(
    "--fail-below", type=float, metavar="RATIO", help="Exit 1 on a ratio below this that noise does not explain."
)
@options.formula
@options.json
def compare(base: Path, new: Path, fail_below: float | None, formula: Formula | None, json: bool) -> None:
    """Compare two recordings. It gives ratios with confidence intervals, and what differs between the runs."""
    if fail_below is not None and not 0 < fail_below <= 1:
        raise InputError(f"--fail-below {fail_below:g} is not a ratio up to 1: for a 5% drop, give 0.95.")
    found = api.compare(api.read(base), api.read(new), formula=formula)
    with ignore_broken_pipe():
        if json:
            print_json([found])
        else:
            from workbench.reports.comparison import print_comparison

            print_comparison(found, sys.stdout)
    if fail_below is not None:
        raise Exit(gate_exit_code(ratio_gate(found, fail_below)))
