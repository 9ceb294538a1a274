"""`workbench report`."""

import io
import sys
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from workbench.analysis.report import build_report
from workbench.analysis.results import Formula
from workbench.cli import options
from workbench.cli.output import print_json, write_file
from workbench.recording.files import open_recording
from workbench.state.fold import State
from workbench.suite.loading import load_suite


def read_state(recording: Path) -> State:
    state = State()
    for block in open_recording(recording):
        state.apply(block.load())
    return state


def report(
    recording: Annotated[Path, Argument(metavar="REC", help="A recording.")],
    style: Annotated[Literal["text"], Option("--format", help="How to lay it out.")] = "text",
    output: Annotated[Path | None, Option("-o", "--output", metavar="FILE", help="Write it to a file.")] = None,
    suite: Annotated[str | None, Option("--suite", metavar="SUITE", help="Score with this suite's weights.")] = None,
    formula: Annotated[Formula, Option(help="Which of milabench's formulas gives the Score.")] = "plus-one",
    force: options.Force = False,
    json: options.Json = False,
) -> None:
    """Print a recording's results."""
    from workbench.reports.text import print_report

    weights = None if suite is None else {e.name: e.weight for e in load_suite(suite).entries if e.enabled}
    result = build_report(read_state(recording), formula=formula, weights=weights)
    if output is not None:
        text = io.StringIO()
        print_report(result, text)
        write_file(output, text.getvalue(), force=force)
    if json:
        print_json([result])
    elif output is None:
        print_report(result, sys.stdout)
