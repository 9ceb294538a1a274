"""`workbench run`."""

from typing import Annotated

from typer import Argument, Exit, Option

from workbench.cli import options
from workbench.cli.attending import INTERRUPTED, attend, destination
from workbench.cli.commands.suite import chosen_suite
from workbench.cli.connection import Target, connected, cpu_slot_arguments
from workbench.control.runs import plan_run
from workbench.session.live import LiveSession


def run(
    suite: Annotated[str, Argument(metavar="[SUITE]", help="A YAML file or a bundled name.")] = "quick",
    select: options.Select = None,
    exclude: options.Exclude = None,
    overrides: options.Set = None,
    repeat: Annotated[int, Option(metavar="N", min=1, max=1000, help="Run the suite N times, and pool the rates.")] = 1,
    smoke: Annotated[bool, Option("--smoke", help="Shrink everything, to see that it works. Not comparable.")] = False,
    nodes: options.Nodes = None,
    key: options.Key = None,
    cpu_slots: options.CpuSlots = None,
    record: options.Record = None,
    no_record: options.NoRecord = False,
    force: options.Force = False,
    duration: options.Duration = None,
    json: options.Json = False,
) -> None:
    """Run a suite, record it, and print the report."""
    plan = plan_run(chosen_suite(suite, select, exclude, overrides), smoke=smoke, repeat=repeat)
    where = destination(record, no_record, force)
    with connected(Target(nodes, key, cpu_slot_arguments(cpu_slots))) as fleet:
        fleet.require(everyone=True)
        session = LiveSession(fleet, where, plan, duration)
        report = attend(session, json=json, leave_after_run=True)
    if session.error:
        raise Exit(session.error.exit_code)
    raise Exit(INTERRUPTED if session.interrupted else int(report.failed))
