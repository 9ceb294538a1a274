"""`workbench replay`."""

import time
from collections.abc import Sequence
from pathlib import Path

import click
from click.exceptions import Exit

from workbench.analysis.report import build_report
from workbench.cli import options
from workbench.cli.output import Printer, on_terminal
from workbench.protocol.errors import InputError
from workbench.recording.blocks import Block, in_time_order
from workbench.recording.files import list_recordings, recordings_folder
from workbench.session.reading import read_baseline
from workbench.session.replay.playback import SPEEDS, parse_moment
from workbench.session.replay.timeline import Timeline
from workbench.state.fold import State


@click.command()
@click.argument("recording", type=options.PATH, required=False, metavar="[REC]")
@click.option(
    "--at", default="0", metavar="TIME", help="Start this far in (90, 12:30, 1:02:30), or at a clock time (T17:52)."
)
@click.option("--speed", type=float, metavar="X", help="From 0.25 to 64.")
@options.baseline
@options.json
def replay(recording: Path | None, at: str, speed: float | None, baseline: Path | None, json: bool) -> None:
    """Show a recording in the same screens as a live run. Without REC, you pick one."""
    if speed is not None and not SPEEDS[0] <= speed <= SPEEDS[-1]:
        raise InputError(f"A speed of {speed:g} is out of range: give --speed from {SPEEDS[0]:g} to {SPEEDS[-1]:g}.")
    on_screen = not json and on_terminal()
    recording = recording or _pick(on_screen=on_screen)
    if recording is None:
        return
    timeline, behind = Timeline.of(recording), read_baseline(baseline)
    blocks = timeline.blocks
    start = min(block.start for block in blocks)
    offset_s = parse_moment(at, start, max(block.end for block in blocks)) - start
    if on_screen:
        from workbench.tui.replay_app import play

        raise Exit(play(recording.name, timeline, offset_s=offset_s, speed=speed or 1.0, baseline=behind))
    _print(blocks, Printer(json=json), start + offset_s, speed)


def _pick(*, on_screen: bool) -> Path | None:
    if not on_screen:
        raise InputError("There is no terminal to pick a recording in: name one, as in `workbench replay REC`.")
    if not (found := list_recordings()):
        raise InputError(f"There is no recording in {recordings_folder()}: name one, or make one with `workbench run`.")
    from workbench.tui.recording_picker import pick_recording

    return pick_recording(found)


def _print(blocks: Sequence[Block], printer: Printer, start: float, speed: float | None) -> None:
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
    printer.report(build_report(state))
