"""`workbench compare`."""

from pathlib import Path

import click
from click.exceptions import Exit

from workbench import api
from workbench.analysis.gates import comparison_gate
from workbench.analysis.results import Formula
from workbench.cli import options, ratio_output
from workbench.cli.output import gate_exit_code
from workbench.reports import comparison as formats


@click.command()
@click.argument("base", type=options.PATH)
@click.argument("new", type=options.PATH, nargs=-1, required=True)
@click.option(
    "--price",
    "prices",
    multiple=True,
    metavar="N[/h]",
    help="The price of one node, once for each recording. By the hour, it gives the cost of a million tokens or items.",
)
@ratio_output.fail_below
@ratio_output.style
@ratio_output.output
@options.formula
@options.force
@options.json
def compare(
    base: Path,
    new: tuple[Path, ...],
    prices: tuple[str, ...],
    fail_below: float | None,
    style: str,
    output: Path | None,
    formula: Formula | None,
    force: bool,
    json: bool,
) -> None:
    """Compare recordings against the first. It gives ratios with confidence intervals, and what differs."""
    found = api.compare(api.read(base), *map(api.read, new), formula=formula, prices=prices)
    ratio_output.show(found, formats, style, output, fail_below, force=force, json=json)
    if fail_below is not None:
        raise Exit(gate_exit_code(comparison_gate(found, fail_below)))
