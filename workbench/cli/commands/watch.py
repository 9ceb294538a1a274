"""`workbench` with no command."""

from pathlib import Path
from typing import Any

import click
from click.exceptions import Exit

from workbench.cli import options
from workbench.cli.commands import LazyCommandGroup
from workbench.cli.output import INTERRUPTED
from workbench.protocol import VERSION
from workbench.protocol.errors import InputError


@click.group(cls=LazyCommandGroup, invoke_without_command=True, subcommand_metavar="[COMMAND] [ARGS]...")
@options.reaching
@options.cpu_slots
@options.live
@options.log_file
@click.version_option(VERSION, message="%(version)s", help="Print the version.")
@click.pass_context
def watch(
    context: click.Context,
    /,
    record: Path | None,
    no_record: bool,
    force: bool,
    duration: float | None,
    json: bool,
    **reaching: Any,
) -> None:
    """Benchmark GPU machines, watch them live, and replay every run.

    With no command, it shows the nodes live, and suites can be started from there.
    """
    if context.invoked_subcommand:
        if any(context.params.values()):
            raise InputError(f"Options go after the command: workbench {context.invoked_subcommand} --OPTION.")
        return
    # This function is the entry to every command, and most of them need none of these.
    from workbench.cli.connection import Target, connected
    from workbench.cli.live import destination, run_live_session
    from workbench.session.live import LiveSession

    where = destination(record, no_record, force)
    with connected(Target(**reaching), backlog=True) as fleet:
        fleet.require(everyone=False)
        session = LiveSession(fleet, where, None, duration)
        run_live_session(session, json=json, leave_after_run=False)
    if session.interrupted:
        raise Exit(INTERRUPTED)
