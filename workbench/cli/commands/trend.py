"""`workbench trend`."""

from pathlib import Path

import click
from click.exceptions import Exit

from workbench.analysis.results import Formula
from workbench.analysis.trend.gate import trend_gate
from workbench.cli import options, ratio_output
from workbench.cli.output import gate_exit_code
from workbench.reports import trend as formats
from workbench.session.nightly import read_trend


@click.command()
@click.argument("recordings", type=options.PATH, nargs=-1, required=True, metavar="REC...")
@ratio_output.fail_below
@ratio_output.style
@ratio_output.output
@options.formula
@options.force
@options.json
def trend(
    recordings: tuple[Path, ...],
    fail_below: float | None,
    style: str,
    output: Path | None,
    formula: Formula | None,
    force: bool,
    json: bool,
) -> None:
    """Show each figure over time, and the run at which one changed.

    REC is a recording, or a folder of them. --fail-below judges the last against those before it.
    """
    found = read_trend(recordings, formula or "plus-one")
    ratio_output.show(found, formats, style, output, fail_below, force=force, json=json)
    if fail_below is not None:
        raise Exit(gate_exit_code(trend_gate(found, fail_below)))
