"""`--since` with `--until`: fetches a stretch of the agents' past."""

import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from workbench.analysis.report import build_report
from workbench.cli.connection import Target, connected
from workbench.cli.output import Printer, ignore_broken_pipe, on_terminal, print_stderr
from workbench.fleet.fleet import Fleet
from workbench.fleet.recall import Window
from workbench.protocol.events import Event
from workbench.protocol.steady_clock import steady_time
from workbench.protocol.times import local_time, parse_window
from workbench.session.live import Destination, LiveSession
from workbench.session.replay.timeline import Timeline
from workbench.state.fold import State

_PROGRESS_EVERY_S = 10.0


def fetch(
    target: Target, window: Window, where: Destination, listen: Callable[[list[Event]], None] | None = None
) -> LiveSession:
    """The session has ended: its state is whole, and its recording saved."""
    assert window.until is not None
    with connected(target, window=window) as fleet:
        fleet.require(everyone=not any(link.welcome for link in fleet.links))
        print_stderr(f"Reading {local_time(window.since)} to {local_time(window.until)} from the agents…")
        session = LiveSession(fleet, where, None, None)
        try:
            while not fleet.finished:
                _read_for_a_while(session, fleet, listen)
        finally:
            session.close()
    while not session.notices.empty():
        print_stderr(session.notices.get())
    if session.lost:
        raise session.lost
    return session


def _read_for_a_while(session: LiveSession, fleet: Fleet, listen: Callable[[list[Event]], None] | None) -> None:
    """Then says how far it has come, since a night of a fleet takes minutes."""
    pause_at = time.monotonic() + _PROGRESS_EVERY_S
    session.run(lambda: fleet.finished or time.monotonic() >= pause_at, listen)
    if moments := [moment for link in fleet.links if (moment := link.recalled_until) is not None]:
        print_stderr(f"Read up to {local_time(min(moments))}.")


def replay_window(target: Target, window: Window, where: Destination, *, json: bool) -> None:
    printer = Printer(json=json)
    with ignore_broken_pipe():
        if json:
            session = fetch(target, window, where, printer.events)
        elif on_terminal():
            session = _fetch_and_play(target, window, where)
        else:
            session = fetch(target, window, where)
        printer.report(build_report(session.timeline.head))
    for path in session.saved if where.record else ():
        print_stderr(f"Saved {path}")


def recalled_state(connection: Mapping[str, Any], since: str, until: str | None) -> State:
    """The agents' past, which ends now if there is no `until`."""
    now = steady_time()
    start, end = parse_window(since, until, now)
    return fetch(Target(**connection), Window(start, end or now), Destination(record=False)).timeline.head


@contextmanager
def _temporary() -> Iterator[Destination]:
    with tempfile.TemporaryDirectory() as folder:
        yield Destination(path=Path(folder) / "history.parquet")


def _fetch_and_play(target: Target, window: Window, where: Destination) -> LiveSession:
    from workbench.tui.replay_app import play

    with nullcontext(where) if where.record else _temporary() as kept:
        session = fetch(target, window, kept)
        for path in session.saved:
            play(path.name, Timeline.of(path), offset_s=0.0, speed=1.0, baseline=None)
    return session
