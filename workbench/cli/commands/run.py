"""`workbench run`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from workbench.cli import options
from workbench.cli.attending import INTERRUPTED, attend, destination
from workbench.cli.commands.suite import chosen_suite
from workbench.cli.connection import Target, connected
from workbench.cli.gates import Gates
from workbench.control.runs import DEFAULT_GRACE_S, paired, plan_run
from workbench.protocol.errors import InputError
from workbench.recording.files import recording_path
from workbench.session.live import Destination, LiveSession
from workbench.session.reading import read_baseline
from workbench.session.resuming import Unfinished, read_unfinished


def run(
    suite: Annotated[str | None, Argument(metavar="[SUITE]", help="A YAML file or a bundled name (quick).")] = None,
    select: options.Select = None,
    exclude: options.Exclude = None,
    overrides: options.Set = None,
    repeat: Annotated[int, Option(metavar="N", min=1, max=1000, help="Run the suite N times, and pool the rates.")] = 1,
    smoke: Annotated[bool, Option("--smoke", help="Shrink everything, to see that it works. Not comparable.")] = False,
    pairwise: Annotated[bool, Option("--pairwise", help="Run collectives on every pair of nodes only.")] = False,
    fail_on: options.FailOn = None,
    expect: options.Expect = None,
    baseline: options.BaselinePath = None,
    resume: Annotated[Path | None, Option(metavar="REC", help="Run what is left of this recording, into it.")] = None,
    nodes: options.Nodes = None,
    key: options.Key = None,
    launch: options.Launch = None,
    agent_command: options.AgentCommand = None,
    ssh: options.Ssh = None,
    tunnel: options.Tunnel = False,
    skip_unreachable: Annotated[bool, Option("--skip-unreachable", help="Go on without nodes that are down.")] = False,
    grace: options.Grace = DEFAULT_GRACE_S,
    cpu_slots: options.CpuSlots = None,
    record: options.Record = None,
    no_record: options.NoRecord = False,
    force: options.Force = False,
    duration: options.Duration = None,
    json: options.Json = False,
) -> None:
    """Run a suite, record it, and print the report."""
    gates, behind, earlier = Gates(fail_on, expect), read_baseline(baseline), None
    if resume is None:
        loaded = chosen_suite(suite or "quick", select, exclude, overrides)
        plan = plan_run(paired(loaded) if pairwise else loaded, smoke=smoke, repeat=repeat, grace_s=grace)
        where = destination(record, no_record, force)
    elif suite or select or exclude or overrides or smoke or pairwise or repeat > 1 or no_record:
        raise InputError(
            "--resume takes the suite and its settings from the recording: give only how to reach the nodes."
        )
    else:
        earlier = read_unfinished(resume, grace_s=grace)
        plan = earlier.plan
        where = destination(record, False, force) if record else Destination(True, recording_path(resume), force=True)
        where = replace(where, earlier=earlier.blocks)
        if nodes is None and launch != "slurm":
            nodes, cpu_slots = _as_before(earlier, cpu_slots)
    target = Target(nodes, key, launch, agent_command, ssh, tunnel, cpu_slots, grace)
    # A node has no position if none of its events had reached the disk. The backlog then covers it.
    with connected(target, backlog=bool(earlier), positions=earlier.positions if earlier else None) as fleet:
        fleet.left_running = earlier is not None  # If we get no further, they still hold what was to be collected.
        fleet.require(everyone=not skip_unreachable or all(link.welcome is None for link in fleet.links))
        if earlier:
            earlier.check(fleet)
        session = LiveSession(fleet, where, plan, duration)
        fleet.left_running = False
        report = attend(session, json=json, leave_after_run=True, gates=gates, baseline=behind)
    if session.error:
        raise Exit(session.error.exit_code)
    raise Exit(INTERRUPTED if session.interrupted else int(gates.tripped(report) or report.failed))


def _as_before(earlier: Unfinished, cpu_slots: int | None) -> tuple[str | None, int | None]:
    """The nodes and the CPU slots."""
    inventories = list(earlier.inventories.values())
    if earlier.plan.run.embedded:
        return None, cpu_slots or inventories[0].cpu_slots
    return ",".join(inventory.address or "" for inventory in inventories), cpu_slots
