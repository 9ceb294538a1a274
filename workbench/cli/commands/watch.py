"""`workbench` with no command."""

from typer import Context, Exit

from workbench.cli import options
from workbench.cli.attending import INTERRUPTED, attend, destination
from workbench.cli.connection import Target, connected
from workbench.protocol.errors import InputError
from workbench.session.live import LiveSession


def watch(
    context: Context,
    nodes: options.Nodes = None,
    key: options.Key = None,
    launch: options.Launch = None,
    agent_command: options.AgentCommand = None,
    ssh: options.Ssh = None,
    tunnel: options.Tunnel = False,
    cpu_slots: options.CpuSlots = None,
    record: options.Record = None,
    no_record: options.NoRecord = False,
    force: options.Force = False,
    duration: options.Duration = None,
    json: options.Json = False,
    version: options.Version = False,
) -> None:
    """Benchmark GPU machines, watch them live, and replay every run.

    With no command, it shows the nodes live, and suites can be started from there.
    """
    if context.invoked_subcommand:
        if any(context.params.values()):
            raise InputError(f"Options go after the command: workbench {context.invoked_subcommand} --OPTION.")
        return
    where = destination(record, no_record, force)
    with connected(Target(nodes, key, launch, agent_command, ssh, tunnel, cpu_slots), backlog=True) as fleet:
        fleet.require(everyone=False)
        session = LiveSession(fleet, where, None, duration)
        attend(session, json=json, leave_after_run=False)
    if session.interrupted:
        raise Exit(INTERRUPTED)
