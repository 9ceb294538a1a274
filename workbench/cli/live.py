"""Runs a live session, in the TUI or headless, and ends it with the report."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from workbench.analysis.compare.baseline import Baseline
from workbench.analysis.report import build_report
from workbench.analysis.results import Report
from workbench.cli.output import Printer, ignore_broken_pipe, on_terminal, print_stderr, silence_stdout
from workbench.protocol.errors import InputError, WorkbenchError
from workbench.protocol.events import Event
from workbench.recording.progress import progress_on_stderr
from workbench.recording.recorder import check_destination
from workbench.reports.formats import shows_ok_records
from workbench.reports.redaction import redacted
from workbench.session.finding_feed import FindingFeed
from workbench.session.gates import Gates
from workbench.session.live import Destination, LiveSession


class ScreenError(WorkbenchError):
    exit_code = 1


def destination(record: Path | None, no_record: bool, force: bool, *, simulated: bool = False) -> Destination:
    if record is not None:
        if no_record:
            raise InputError("--record and --no-record contradict each other: give one.")
        check_destination(record, force=force)
    return Destination(not no_record, record, force, simulated=simulated)


def run_live_session(
    session: LiveSession,
    *,
    json: bool,
    leave_after_run: bool,
    stay_on_screen: bool = False,
    gates: Gates | None = None,
    baseline: Baseline | None = None,
    style: str = "text",
    checks: bool = False,
    redact: bool = False,
) -> Report:
    printer = Printer(json=json, style=style, checks=checks, report_only=redact)
    with _signals(session):
        try:
            if json or not on_terminal():
                _headless(session, printer, leave_after_run=leave_after_run)
            elif not _on_screen(session, baseline, leave_after_run=leave_after_run and not stay_on_screen):
                if not session.running:
                    raise ScreenError("The screen failed, as shown above: use --json or a pipe until that is fixed.")
                print_stderr("The screen failed, as shown above. The run goes on without it.")
                _headless(session, printer, leave_after_run=True)
        finally:
            with progress_on_stderr(f"Finishing {session.recorder.path}") as on_progress:
                session.close(on_progress)
            _print_notices(session)
        # A run's caller may write its report as a page too.
        is_shown = gates is not None or shows_ok_records(style, checks=checks)
        expected = gates.expected if gates else None
        report = build_report(session.timeline.head, expected=expected, ok_records_of=None if is_shown else ())
        report = redacted(report, session.timeline.head) if redact else report
        try:
            with ignore_broken_pipe():
                printer.report(report)
        except OSError as error:
            printer.give_up(error)
        for path in session.saved:
            print_stderr(f"Saved {path}")
    if session.lost:
        raise session.lost
    if printer.failure and not session.detached:  # A terminal that has hung up gives an I/O error.
        raise printer.failure
    return report


def _headless(session: LiveSession, printer: Printer, *, leave_after_run: bool) -> None:
    feed = None if leave_after_run else FindingFeed()

    def listen(events: list[Event]) -> None:
        _print_notices(session)
        try:
            printer.events(events)
            if feed and (changes := feed.changes(session.timeline.head)):
                printer.findings(changes)
        except BrokenPipeError:
            silence_stdout()
            session.finish(interrupted=session.running)
        except OSError as error:
            printer.give_up(error)
            if session.running and session.recorder.path:
                print_stderr(f"Cannot write to stdout ({error.strerror}). The run goes on, and is recorded.")
            else:
                session.finish(interrupted=session.running)

    if session.recorder.path:
        print_stderr(f"Recording to {session.recorder.path}")
    while True:
        listen(session.step())  # with no events too, since a node's silence is a finding
        if session.ended or (leave_after_run and not session.running):
            return


def _on_screen(session: LiveSession, baseline: Baseline | None, *, leave_after_run: bool) -> bool:
    """False if the screen failed, in which case the session has not ended."""
    crashes: list[BaseException] = []
    failed = threading.Event()

    def run_session() -> None:
        try:
            session.run(failed.is_set)
        except BaseException as error:
            crashes.append(error)
            session.detach()

    session.is_attended = True
    thread = threading.Thread(target=run_session, name="session")
    thread.start()
    try:
        from workbench.tui.live_app import LiveApp

        app = LiveApp(session, leave_after_run=leave_after_run, baseline=baseline)
        app.show()
        if app.return_code and on_terminal():
            failed.set()
    finally:
        if not on_terminal():  # It has hung up, and the app noticed before the signal came.
            session.detach()
        if not failed.is_set():
            session.finish(interrupted=session.running)
        thread.join()
    if crashes:
        raise crashes[0]
    return not failed.is_set()


def _print_notices(session: LiveSession) -> None:
    while not session.notices.empty():
        print_stderr(session.notices.get())


@contextmanager
def _signals(session: LiveSession) -> Iterator[None]:
    """Ctrl+C stops the run, and a second one stops waiting for it. A hang-up leaves remote agents to finish."""

    def interrupt(*_: object) -> None:
        if session.interrupted:
            session.detach()
        session.finish(interrupted=True)

    handlers = {signal.SIGINT: interrupt, signal.SIGTERM: interrupt}
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
        handlers[signal.SIGHUP] = lambda *_: session.detach()
    before = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
