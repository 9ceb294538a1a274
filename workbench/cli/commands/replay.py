"""`workbench replay`."""

import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.exceptions import Exit

from workbench.analysis.report import build_report
from workbench.cli import options
from workbench.cli.commands.watch import job_option
from workbench.cli.output import Printer, ignore_broken_pipe, on_terminal
from workbench.protocol.errors import InputError
from workbench.recording.blocks import Block, in_time_order
from workbench.recording.files import list_recordings, recordings_folder
from workbench.session.reading import read_baseline, read_state
from workbench.session.replay.job_span import job_span
from workbench.session.replay.playback import SPEEDS, parse_moment
from workbench.session.replay.timeline import Timeline
from workbench.state.fold import State

if TYPE_CHECKING:
    from workbench.cli.recall import Past
    from workbench.session.live import Destination


@click.command()
@click.argument("recording", type=options.PATH, required=False, metavar="[REC]")
@click.option("--at", metavar="TIME", help="Start this far in (90, 12:30, 1:02:30), or at a clock time (T17:52).")
@job_option
@click.option("--speed", type=float, metavar="X", help="From 0.25 to 64.")
@options.baseline
@options.connection_options
@options.json
def replay(
    recording: Path | None,
    at: str | None,
    job: str | None,
    speed: float | None,
    baseline: Path | None,
    json: bool,
    **connection: Any,
) -> None:
    """Show a recording in the same screens as a live run. Without REC, you pick one.

    With --job and --nodes in place of REC, it first saves that job's time from what the agents remember.
    """
    if speed is not None and not SPEEDS[0] <= speed <= SPEEDS[-1]:
        raise InputError(f"A speed of {speed:g} is out of range: give --speed from {SPEEDS[0]:g} to {SPEEDS[-1]:g}.")
    on_screen = not json and on_terminal()
    source: AbstractContextManager[Path | None]
    if not any(connection.values()):
        source = nullcontext(recording or _pick(on_screen=on_screen))
    elif recording is None and job is not None:
        from workbench.cli.recall import Past
        from workbench.session.live import Destination

        source = Past.of(connection, None, None, job).recording(Destination())
    else:
        raise InputError("The options that reach nodes go with --job and no REC. Else use `workbench --since`.")
    with source as path:
        if path is None:
            return
        timeline, behind = Timeline.of(path), read_baseline(baseline)
        blocks = timeline.blocks
        start, end = min(block.start for block in blocks), max(block.end for block in blocks)
        moment = start if job is None else job_span(path, blocks, job, start, end).start
        moment = moment if at is None else parse_moment(at, start, end)
        if on_screen:
            from workbench.tui.replay_app import play

            raise Exit(play(path.name, timeline, offset_s=moment - start, speed=speed or 1.0, baseline=behind, job=job))
        printer = Printer(json=json)
        state = _print_events(blocks, printer, moment, speed)
        if job is None:
            printer.report(build_report(state))
        else:
            from workbench import api

            printer.report(api.read(path).report(job=job))


def replay_past(past: "Past", where: "Destination", *, json: bool) -> None:
    """`workbench --since T --until T`."""
    if not (json or on_terminal() or where.record):
        with ignore_broken_pipe():
            Printer(json=False).report(build_report(past.state()))
        return
    with past.recording(where) as path, ignore_broken_pipe():
        timeline, printer = Timeline.of(path), Printer(json=json)
        if json:
            state = _print_events(timeline.blocks, printer, 0.0, None)
        else:
            if on_terminal():
                from workbench.tui.replay_app import play

                play(path.name, timeline, offset_s=0.0, speed=1.0, baseline=None)
            state = timeline.head if timeline.is_read else read_state(path)
        printer.report(build_report(state))


def _pick(*, on_screen: bool) -> Path | None:
    if not on_screen:
        raise InputError("There is no terminal to pick a recording in: name one, as in `workbench replay REC`.")
    if not (found := list_recordings()):
        raise InputError(f"There is no recording in {recordings_folder()}: name one, or make one with `workbench run`.")
    from workbench.tui.recording_picker import pick_recording

    return pick_recording(found)


def _print_events(blocks: Sequence[Block], printer: Printer, start: float, speed: float | None) -> State:
    state, begun = State(), time.monotonic()
    for events in in_time_order(blocks):
        state.apply(events)
        shown = [event for event in events if event.time >= start]
        if speed is None:
            printer.events(shown)
            continue
        for event in shown:
            time.sleep(max(0.0, begun + (event.time - start) / speed - time.monotonic()))
            printer.events([event])
    return state
