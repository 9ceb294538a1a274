"""`workbench run`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
from click.exceptions import Exit

from workbench.cli import options
from workbench.cli.commands.suite import chosen_suite
from workbench.cli.connection import Target, connected
from workbench.cli.live import destination, run_live_session
from workbench.cli.output import INTERRUPTED, gate_exit_code
from workbench.protocol.errors import InputError
from workbench.recording.files import recording_path
from workbench.scheduler.run_plan import DEFAULT_GRACE_S, make_pairwise, plan_run
from workbench.session.gates import Gates
from workbench.session.live import Destination, LiveSession
from workbench.session.reading import read_baseline
from workbench.session.resuming import ResumableRun, read_unfinished


@click.command()
@click.argument("suite", required=False)
@options.choosing
@click.option(
    "--repeat", type=click.IntRange(1, 1000), default=1, metavar="N", help="Run the suite N times, and pool the rates."
)
@options.flag("--smoke", "Shrink everything, to see that it works. Not comparable.")
@options.flag("--pairwise", "Run collectives on every pair of nodes only.")
@options.gates
@options.baseline
@click.option("--resume", type=options.PATH, metavar="REC", help="Run what is left of this recording, into it.")
@options.reaching
@options.flag("--skip-unreachable", "Go on without nodes that are down.")
@click.option(
    "--grace",
    type=float,
    default=DEFAULT_GRACE_S,
    show_default=True,
    metavar="SECONDS",
    callback=options.above_zero,
    help="How long agents go on when they lose the workbench.",
)
@options.cpu_slots
@options.live
def run(
    suite: str | None,
    select: Sequence[str],
    exclude: Sequence[str],
    overrides: Sequence[str],
    repeat: int,
    smoke: bool,
    pairwise: bool,
    fail_on: Sequence[str],
    expect: Path | None,
    baseline: Path | None,
    resume: Path | None,
    nodes: str | None,
    skip_unreachable: bool,
    grace: float,
    cpu_slots: int | None,
    record: Path | None,
    no_record: bool,
    force: bool,
    duration: float | None,
    json: bool,
    **reaching: Any,
) -> None:
    """Run a suite, record it, and print the report.

    SUITE is a YAML file or a bundled name (quick).
    """
    gates, baseline_run, earlier = Gates(fail_on, expect), read_baseline(baseline), None
    if resume is None:
        loaded = chosen_suite(suite or "quick", select, exclude, overrides)
        plan = plan_run(make_pairwise(loaded) if pairwise else loaded, smoke=smoke, repeat=repeat, grace_s=grace)
        where = destination(record, no_record, force)
    elif suite or select or exclude or overrides or smoke or pairwise or repeat > 1 or no_record:
        raise InputError(
            "--resume takes the suite and its settings from the recording: give only how to reach the nodes."
        )
    else:
        earlier = read_unfinished(resume, grace_s=grace)
        plan = earlier.plan
        gates.inherit(plan.run)
        where = destination(record, False, force) if record else Destination(True, recording_path(resume), force=True)
        where = replace(where, earlier=earlier.blocks)
        if nodes is None and reaching["launch"] != "slurm":
            nodes, cpu_slots = _recorded_nodes_and_slots(earlier, cpu_slots)
    plan = replace(plan, run=gates.stored_in(plan.run, plan.benchmarks))
    target = Target(nodes, cpu_slots=cpu_slots, grace_s=grace, **reaching)
    # A node has no position if none of its events had reached the disk. The backlog then covers it.
    with connected(target, backlog=bool(earlier), positions=earlier.positions if earlier else None) as fleet:
        fleet.left_running = earlier is not None  # If this fails, the agents keep their results.
        fleet.require(everyone=not skip_unreachable or all(link.welcome is None for link in fleet.links))
        if earlier:
            earlier.check(fleet)
        session = LiveSession(fleet, where, plan, duration)
        fleet.left_running = False
        report = run_live_session(session, json=json, leave_after_run=True, gates=gates, baseline=baseline_run)
    if session.error:
        raise Exit(session.error.exit_code)
    if session.interrupted:
        raise Exit(INTERRUPTED)
    code = gate_exit_code(gates.judge(report))
    raise Exit(1 if report.failed else code)


def _recorded_nodes_and_slots(earlier: ResumableRun, cpu_slots: int | None) -> tuple[str | None, int | None]:
    inventories = list(earlier.inventories.values())
    if earlier.plan.run.embedded:
        return None, cpu_slots or inventories[0].cpu_slots
    return ",".join(inventory.address or "" for inventory in inventories), cpu_slots
