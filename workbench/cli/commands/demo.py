"""`workbench demo`."""

from collections.abc import Sequence
from pathlib import Path

import click
from click.exceptions import Exit

from workbench.cli import options
from workbench.cli.connection import Target, connected
from workbench.cli.live import destination, run_live_session
from workbench.cli.output import INTERRUPTED
from workbench.protocol.simulated_faults import KINDS, Fault
from workbench.scheduler.run_plan import plan_run
from workbench.session.live import LiveSession
from workbench.suite.loading import bundled_suites, load_suite


@click.command()
@click.argument("suite", default="demo", metavar="[SUITE]")
@click.option("--size", metavar="NODESxGPUS", help="The simulated fleet: 2x8, or 8x8 with --fault.")
@click.option(
    "--fault", "faults", multiple=True, metavar="KIND@sim-3:5", help=f"Repeatable. One of {', '.join(KINDS)}."
)
@options.live
def demo(
    suite: str,
    size: str | None,
    faults: Sequence[str],
    record: Path | None,
    no_record: bool,
    force: bool,
    duration: float | None,
    json: bool,
) -> None:
    """Run a suite on a SIMULATED GPU fleet, to see the views. Nothing is measured.

    SUITE is a YAML file or a bundled name, such as accept.
    """
    plan = plan_run(load_suite(str(bundled_suites().get(suite, suite))))
    where = destination(record, no_record, force, simulated=True)
    nodes = max(8, *(Fault.parse(fault).node for fault in faults)) if faults else 2
    arguments = (f"--simulate={size or f'{nodes}x8'}", *(f"--fault={fault}" for fault in faults))
    with connected(Target(extra_arguments=arguments)) as fleet:
        fleet.require(everyone=True)
        session = LiveSession(fleet, where, plan, duration)
        run_live_session(session, json=json, leave_after_run=True, stay_on_screen=True)
    if session.interrupted:
        raise Exit(INTERRUPTED)
