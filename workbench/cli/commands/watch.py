"""`workbench` with no command."""

import time
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource
from click.exceptions import Exit

from workbench.cli import options
from workbench.cli.commands import LazyCommandGroup
from workbench.cli.output import INTERRUPTED
from workbench.protocol import VERSION
from workbench.protocol.errors import InputError

since_option = click.option(
    "--since", metavar="TIME", help="Start this long ago, or at this time: 90s, 10m, 8h, 22:00 or an ISO time."
)
until_option = click.option("--until", metavar="TIME", help="End there, written likewise.")
job_option = click.option(
    "--job", metavar="ID", help="One job that workbench did not start: a Slurm id or a pod's name."
)


@click.group(cls=LazyCommandGroup, invoke_without_command=True, subcommand_metavar="[COMMAND] [ARGS]...")
@options.connection_options
@options.cpu_slots
@options.expect
@options.live
@since_option
@until_option
@options.log_file
@click.version_option(VERSION, message="%(version)s", help="Print the version.")
@click.pass_context
def watch(
    context: click.Context,
    /,
    expect: Path | None,
    record: Path | None,
    no_record: bool,
    force: bool,
    duration: float | None,
    json: bool,
    since: str | None,
    until: str | None,
    **connection: Any,
) -> None:
    """Benchmark GPU machines, watch them live, and replay every run.

    With no command, it shows the nodes live, and suites can be started from there. With --since it starts from what
    their agents remember, and with --until too it replays that time.
    """
    if context.invoked_subcommand:
        if any(context.get_parameter_source(name) is ParameterSource.COMMANDLINE for name in context.params):
            raise InputError(f"Options go after the command: workbench {context.invoked_subcommand} --OPTION.")
        return
    # This function is the entry to every command, and most of them need none of these.
    from workbench.analysis.checks.site.expectation import named_mounts
    from workbench.cli.connection import Target, connected
    from workbench.cli.live import destination, run_live_session
    from workbench.fleet.recall import Window
    from workbench.protocol.times import parse_window
    from workbench.session.expectation_file import read_expectation
    from workbench.session.live import LiveSession

    if until is not None and since is None:
        raise InputError("--until needs a start: add --since.")
    if until is not None and duration is not None:
        raise InputError("--until and --duration both say when to end: give one.")
    window = None if since is None else Window(*parse_window(since, until, time.time()))
    where = destination(record, no_record, force)
    expected = read_expectation(expect).without_figures() if expect else None
    if window and window.until is not None:
        from workbench.cli.commands.replay import replay_past
        from workbench.cli.recall import Past

        replay_past(Past(Target(**connection), window, expected=expected), where, json=json)
        return
    with connected(Target(**connection), backlog=True, window=window) as fleet:
        fleet.require(everyone=False)
        fleet.watch_mounts(named_mounts(expected))
        session = LiveSession(fleet, where, None, duration)
        if expected:
            session.expect(expected, window.since if window else fleet.opened_at)
        run_live_session(session, json=json, leave_after_run=False)
    if session.interrupted:
        raise Exit(INTERRUPTED)
