"""`workbench import`."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import click
from msgspec.structs import replace

from workbench.analysis.report import build_report
from workbench.analysis.results import Formula
from workbench.cli import options
from workbench.cli.output import Printer, print_stderr
from workbench.protocol.errors import InputError
from workbench.protocol.events import Alert, Benchmark, Event
from workbench.recording.blocks import blocks_of
from workbench.recording.files import fresh_name
from workbench.recording.recorder import check_destination
from workbench.state.fold import State
from workbench.suite.loading import load_suite
from workbench.suite.model import Suite


@click.command("import")
@click.argument("path", type=options.PATH)
@click.option("-o", "--output", type=options.PATH, metavar="REC", help="The recording to write.")
@options.weights
@options.formula
@options.force
@options.json
def import_(
    path: Path, output: Path | None, suite: str | None, formula: Formula | None, force: bool, json: bool
) -> None:
    """Make a recording of another program's results.

    PATH is a file of milabench, nccl-tests, mimic or ticks results, or a folder or zip of a milabench run
    or of nccl-tests logs.
    The format is told from the content.
    """
    from workbench.importers import import_events
    from workbench.recording.journal import journal_path
    from workbench.recording.parquet import write_parquet

    output = output or fresh_name(path.stem)
    check_destination(output, force=force)
    if output.exists() and path.exists() and output.samefile(path):
        raise InputError(f"{output} is the file to import: write the recording to another name.")
    events = import_events(path)
    if suite is not None:
        events = list(_with_weights(events, load_suite(suite)))
    try:
        write_parquet(blocks_of(events), output)
        journal_path(output).unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {output} ({error.strerror or error}): choose another place.") from None
    state = State()
    state.apply(events)
    Printer(json=json).report(build_report(state, formula=formula or "plus-one"))
    print_stderr(f"Saved {output}")


def _with_weights(events: Sequence[Event], suite: Suite) -> Iterator[Event]:
    """Only the suite's enabled entries count, whether the run has them or not."""
    weights = suite.weights
    present = {event.bench for event in events if isinstance(event, Benchmark)}
    for position, (name, weight) in enumerate(weights.items(), len(present)):
        if name not in present:
            yield Benchmark(
                time=events[0].time, bench=name, position=position, weight=weight, enabled=True, selected=False
            )
    for event in events:
        if isinstance(event, Benchmark):
            yield replace(event, weight=weights.get(event.bench, 0.0), enabled=True)
        elif not (isinstance(event, Alert) and event.code == "unweighed"):
            yield event
