"""`workbench demo`."""

from typing import Annotated

from typer import Exit, Option

from workbench.cli import options
from workbench.cli.attending import INTERRUPTED, attend, destination
from workbench.cli.connection import Target, connected
from workbench.control.runs import plan_run
from workbench.protocol.faults import KINDS, Fault
from workbench.session.live import LiveSession
from workbench.suite.loading import bundled_suites, load_suite


def demo(
    size: Annotated[
        str | None, Option(metavar="NODESxGPUS", help="The simulated fleet: 2x8, or 8x8 with --fault.")
    ] = None,
    faults: Annotated[
        list[str] | None, Option("--fault", metavar="KIND@sim-3:5", help=f"Repeatable. One of {', '.join(KINDS)}.")
    ] = None,
    record: options.Record = None,
    no_record: options.NoRecord = False,
    force: options.Force = False,
    duration: options.Duration = None,
    json: options.Json = False,
) -> None:
    """Run a suite on a SIMULATED GPU fleet, to see the views. Nothing is measured."""
    plan = plan_run(load_suite(str(bundled_suites()["demo"])))
    where = destination(record, no_record, force, simulated=True)
    nodes = max(8, *(Fault.parse(fault).node for fault in faults)) if faults else 2
    arguments = (f"--simulate={size or f'{nodes}x8'}", *(f"--fault={fault}" for fault in faults or ()))
    with connected(Target(extra_arguments=arguments)) as fleet:
        fleet.require(everyone=True)
        session = LiveSession(fleet, where, plan, duration)
        attend(session, json=json, leave_after_run=True, stay_on_screen=True)
    if session.interrupted:
        raise Exit(INTERRUPTED)
