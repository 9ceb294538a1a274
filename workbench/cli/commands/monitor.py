"""`workbench monitor`."""

import re
import signal
from collections import Counter
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import click
from click.exceptions import Exit

from workbench.analysis.checks.site.expectation import named_mounts
from workbench.cli import options
from workbench.cli.connection import Target, connected
from workbench.cli.output import INTERRUPTED, ignore_broken_pipe, print_json, print_stderr, silence_stdout
from workbench.protocol.errors import InputError
from workbench.protocol.prometheus import serve_metrics
from workbench.protocol.sockets import Address
from workbench.protocol.steady_clock import steady_time
from workbench.protocol.times import duration_s, local_time
from workbench.reports.formats import without_checks
from workbench.session.expectation_file import read_expectation
from workbench.session.monitor.metrics import MonitorMetrics
from workbench.session.monitor.rounds import rounds
from workbench.session.monitor.verdicts import FleetVerdicts, Round

_SHORTEST_ROUND_S, _LONGEST_ROUND_S = 0.1, 86400.0


@click.command()
@options.connection_options
@click.option("--every", default="60s", metavar="DURATION", help="Time between rounds, as in 30s or 5m (60s).")
@options.expect
@click.option("--prometheus", metavar="HOST:PORT", help="Serve verdicts and findings there.")
@click.option(
    "--webhook", envvar="WORKBENCH_WEBHOOK", metavar="URL", help="Post each change. Default: $WORKBENCH_WEBHOOK."
)
@options.duration
@options.json
def monitor(
    every: str,
    expect: Path | None,
    prometheus: str | None,
    webhook: str | None,
    duration: float | None,
    json: bool,
    **connection: Any,
) -> None:
    """Judge the nodes until stopped, and tell of each change of a verdict. Nothing is run or recorded.

    The file of --expect is read again when it changes.
    """
    every_s = duration_s(every)
    if every_s is None or not _SHORTEST_ROUND_S <= every_s <= _LONGEST_ROUND_S:
        raise InputError(f"--every {every[:40]!r} is not a duration from 0.1s to 24h: write 30s or 5m.")
    target, site = Target(**connection), _SiteFile(expect)
    verdicts = FleetVerdicts(site.expected, every_s, steady_time())
    stop, signals = _stop_on_signal()
    with ExitStack() as stack:
        sender = None
        if webhook:
            from workbench.session.monitor.webhook import Webhook  # Its HTTP client is slow to load.

            sender = stack.enter_context(closing(Webhook(webhook, print_stderr)))
        if prometheus:
            served = serve_metrics(MonitorMetrics(verdicts, sender), _metrics_address(prometheus))
            print_stderr(f"Prometheus can scrape http://{served}/metrics")
        fleet = stack.enter_context(connected(target))
        fleet.watch_mounts(named_mounts(site.expected))
        if not any(link.welcome for link in fleet.links):  # One node with a wrong key must not leave all unwatched.
            fleet.require(everyone=False)
        for number, latest in enumerate(rounds(fleet, verdicts, every_s, duration, stop)):
            if sender:
                sender.send(latest.changes)
            if not _print_changes(latest, json=json) and not (sender or prometheus):
                stop.put(None)
            if number == 0:
                print_stderr(f"Judging every {every_s:g} s. {_counts(latest, len(fleet.links))}")
            site.tell(latest)
            if site.read_again() and site.expected:
                verdicts.expect(site.expected)
                fleet.watch_mounts(named_mounts(site.expected))
    print_stderr(f"Stopped. {_counts(verdicts.latest, len(fleet.links))}")
    if json:
        with ignore_broken_pipe():
            print_json([without_checks(verdicts.report())])
    if signal.SIGINT in signals:
        raise Exit(INTERRUPTED)


class _SiteFile:
    """Keeps up with the file of --expect, so that a new waiver needs no restart."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._version = self._version_on_disk()
        self._told: set[str] = set()
        self.expected = read_expectation(path).without_figures() if path else None

    def read_again(self) -> bool:
        version, self._version = self._version, self._version_on_disk()
        if self._path is None or version == self._version:
            return False
        try:
            self.expected = read_expectation(self._path).without_figures()
        except InputError as error:
            print_stderr(f"{error} Until then, its earlier version holds.")
            return False
        print_stderr(f"Read {self._path} again.")
        self._told.clear()
        return True

    def tell(self, latest: Round) -> None:
        for note in latest.notes:
            if note not in self._told:
                self._told.add(note)
                print_stderr(note)

    def _version_on_disk(self) -> tuple[int, ...] | None:
        with suppress(OSError, ValueError):
            if self._path and self._path.is_file():
                status = self._path.stat()
                return status.st_ino, status.st_mtime_ns, status.st_size
        return None


def _metrics_address(text: str) -> Address:
    if not re.search(r":[0-9]+$", text):
        raise InputError(f"--prometheus {text[:80]!r} is not HOST:PORT: write 127.0.0.1:7690, or :7690 for any host.")
    return Address.to_listen_on(text)


def _stop_on_signal() -> tuple[SimpleQueue[None], set[int]]:
    stop, received = SimpleQueue[None](), set[int]()

    def on_signal(number: int, _frame: object) -> None:
        received.add(number)
        stop.put(None)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, on_signal)
    return stop, received


def _print_changes(latest: Round, *, json: bool) -> bool:
    """False if stdout has failed."""
    try:
        if json:
            print_json(latest.changes)
        else:
            for change in latest.changes:
                print(f"{local_time(change.time)} {change.line}", flush=True)
    except OSError as error:
        silence_stdout()
        print_stderr(f"Cannot write to stdout ({error.strerror}).")
        return False
    return True


def _counts(latest: Round, nodes: int) -> str:
    counts = Counter(latest.verdicts.values())
    parts = [f"{counts['pass']:,} of {nodes:,} {'SIMULATED ' if latest.simulated else ''}nodes pass"]
    others = (counts["fail"], "fail"), (counts["warn"], "with warnings"), (nodes - counts.total(), "not judged yet")
    return f"{', '.join([*parts, *(f'{count:,} {words}' for count, words in others if count)])}."
