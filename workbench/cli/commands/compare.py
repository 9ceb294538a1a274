"""`workbench compare`."""

import sys
from pathlib import Path

import click
from click.exceptions import Exit

from workbench.analysis.compare import comparison
from workbench.analysis.compare.ratios import Ratio
from workbench.analysis.node_names import join_truncated
from workbench.analysis.results import Formula
from workbench.cli import options
from workbench.cli.output import ignore_broken_pipe, print_json, print_stderr
from workbench.protocol.errors import InputError
from workbench.session.reading import read_state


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
    found = comparison.compare(read_state(base), read_state(new), formula or "plus-one")
    with ignore_broken_pipe():
        if json:
            print_json([found])
        else:
            from workbench.reports.comparison import print_comparison

            print_comparison(found, sys.stdout)
    if fail_below is not None:
        if left_out := [name for name, each in found.benchmarks.items() if each.verdict == "incomparable"]:
            print_stderr(f"--fail-below does not judge what is incomparable: {join_truncated(left_out)}")
        _gate(found.gated(), fail_below)


def _gate(ratios: dict[str, Ratio], least: float) -> None:
    slower = {name: each for name, each in ratios.items() if each.verdict == "slower"}
    if dropped := [name for name, each in slower.items() if (each.ratio or 0) < least or each.lapse == "failed"]:
        print_stderr(f"--fail-below {least:g} tripped: {join_truncated(dropped)}")
        raise Exit(1)
    if short := [name for name, each in ratios.items() if each.lapse]:
        raise InputError(
            f"The new run was cut short in {join_truncated(short)}, so --fail-below cannot judge: finish it."
        )
    if not ratios:
        raise InputError("Nothing in the two runs is comparable, so --fail-below cannot judge: run the same suite.")
