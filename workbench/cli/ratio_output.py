"""The options and the output that `compare` and `trend` share."""

import sys
from pathlib import Path
from typing import Protocol, TypeVar

import click

from workbench.cli import options
from workbench.cli.output import ignore_broken_pipe, print_json, write_file
from workbench.protocol.errors import InputError
from workbench.reports.formats import render_page
from workbench.reports.page import Page
from workbench.reports.text import print_page

Result = TypeVar("Result", contravariant=True)


class Formats(Protocol[Result]):
    """A module of `workbench.reports`."""

    def page_of(self, result: Result, /) -> Page: ...
    def as_csv(self, result: Result, /) -> str: ...
    def as_junit(self, result: Result, least: float, /) -> str: ...


style = click.option(
    "--format",
    "style",
    type=click.Choice(["text", "csv", "md", "html", "junit"]),
    default="text",
    help="junit is for CI.",
)
output = click.option("-o", "--output", type=options.PATH, metavar="FILE", help="Write it to a file.")


def _check_ratio(_context: click.Context, _option: click.Parameter, ratio: float | None) -> float | None:
    if ratio is not None and not 0 < ratio <= 1:
        raise InputError(f"--fail-below {ratio:g} is not a ratio up to 1: for a 5% drop, give 0.95.")
    return ratio


fail_below = click.option(
    "--fail-below",
    type=float,
    metavar="RATIO",
    callback=_check_ratio,
    help="Exit 1 on a ratio below this that noise does not explain.",
)


def show(
    result: Result,
    formats: Formats[Result],
    style: str,
    output: Path | None,
    least: float | None,
    *,
    force: bool,
    json: bool,
) -> None:
    """Without `--fail-below`, a JUnit case fails on any drop that noise does not explain."""

    def text() -> str:
        if style == "junit":
            return formats.as_junit(result, least or 1.0)
        return formats.as_csv(result) if style == "csv" else render_page(formats.page_of(result), style)

    if output is not None:
        write_file(output, text(), force=force)
    with ignore_broken_pipe():
        if json:
            print_json([result])
        elif output is None and style == "text":
            print_page(formats.page_of(result), sys.stdout)
        elif output is None:
            sys.stdout.buffer.write(text().encode(errors="replace"))
