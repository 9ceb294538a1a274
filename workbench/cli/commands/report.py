"""`workbench report`."""

import importlib
import sys
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option

from workbench.analysis.acceptance import expectation_from
from workbench.cli import options
from workbench.cli.gates import Gates, expectation_text
from workbench.cli.output import print_json, reader_may_leave, write_file
from workbench.session.reading import read_state
from workbench.suite.loading import load_suite

Style = Literal["text", "csv", "md", "html", "ticks"]
# Each module has `render(report) -> str`. Only the one that is asked for is loaded.
_MODULES = {"text": "text", "csv": "spreadsheet", "md": "markdown", "html": "page", "ticks": "ticks_layout"}


def report(
    recording: Annotated[Path, Argument(metavar="REC", help="A recording.")],
    style: Annotated[Style, Option("--format", help="ticks is the reference sweep's JSON layout.")] = "text",
    output: Annotated[Path | None, Option("-o", "--output", metavar="FILE", help="Write it to a file.")] = None,
    suite: options.Weights = None,
    formula: options.ScoreFormula = None,
    fail_on: options.FailOn = None,
    expect: options.Expect = None,
    write_expect: Annotated[
        Path | None, Option("--write-expect", metavar="FILE", help="Write a file for --expect from this run.")
    ] = None,
    margin: Annotated[float, Option(min=0, max=0.9, metavar="SHARE", help="What --write-expect takes off.")] = 0.05,
    force: options.Force = False,
    json: options.Json = False,
) -> None:
    """Print a recording's results and findings."""
    gates = Gates(fail_on, expect)
    weighing = None if suite is None else load_suite(suite)
    result = gates.report(read_state(recording), formula, weighing)
    if write_expect is not None:
        write_file(write_expect, expectation_text(expectation_from(result, margin), margin), force=force)
    module = f"workbench.reports.{_MODULES[style]}"
    if output is not None:
        write_file(output, importlib.import_module(module).render(result), force=force)
    with reader_may_leave():
        if json:
            print_json([result])
        elif output is None and style == "text":
            importlib.import_module(module).print_report(result, sys.stdout)
        elif output is None:
            sys.stdout.buffer.write(importlib.import_module(module).render(result).encode())
    raise Exit(int(gates.tripped(result)))
