"""What `run` and `accept` share: their options, and a suite's way from those to its report."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import click
import msgspec
from click.exceptions import Exit

from workbench.analysis.checks.site.expectation import named_mounts
from workbench.analysis.results import Report
from workbench.catalog.reference import GpuModel, find_model
from workbench.cli import options
from workbench.cli.commands.suite import chosen_suite
from workbench.cli.connection import Launcher, Target, connected
from workbench.cli.live import destination, run_live_session
from workbench.cli.output import INTERRUPTED, gate_exit_code, on_terminal, print_stderr
from workbench.fleet.fleet import Fleet
from workbench.protocol.errors import InputError, WorkbenchError
from workbench.protocol.events import Device
from workbench.protocol.times import spoken_duration
from workbench.recording.files import recording_path
from workbench.scheduler.duration import expected_seconds
from workbench.scheduler.run_plan import DEFAULT_GRACE_S, IfBusy, RunPlan, make_pairwise, plan_run
from workbench.scheduler.runner import node_resources
from workbench.session.gates import Gates
from workbench.session.live import Destination, LiveSession
from workbench.session.reading import read_baseline
from workbench.session.resuming import ResumableRun, read_unfinished
from workbench.suite.model import Suite

run_options = options.together(
    click.argument("suite", required=False),
    options.selection_options,
    click.option(
        "--repeat", type=click.IntRange(1, 1000), default=1, metavar="N", help="Run the suite N times, and pool rates."
    ),
    options.flag("--smoke", "Shrink everything, to see that it works. Not comparable."),
    options.flag("--pairwise", "Run collectives on every pair of nodes only."),
    options.gates,
    options.checks,
    options.redact,
    options.baseline,
    click.option("--resume", type=options.PATH, metavar="REC", help="Run what is left of this recording, into it."),
    options.connection_options,
    options.flag("--skip-unreachable", "Go on without nodes that are down. accept always does."),
    click.option(
        "--if-busy",
        type=click.Choice(["run", "skip", "fail"]),
        help="For a node whose GPUs someone else is using. Default: run for `run`, and skip for `accept`.",
    ),
    click.option(
        "--grace",
        type=float,
        default=DEFAULT_GRACE_S,
        show_default=True,
        metavar="SECONDS",
        callback=options.above_zero,
        help="How long agents go on when they lose the workbench.",
    ),
    options.cpu_slots,
    options.live,
)


@dataclass(frozen=True, kw_only=True)
class RunRequest:
    """The values of `run_options`."""

    suite: str | None
    select: Sequence[str]
    exclude: Sequence[str]
    overrides: Sequence[str]
    repeat: int
    smoke: bool
    pairwise: bool
    fail_on: Sequence[str]
    expect: Path | None
    checks: bool
    redact: bool
    baseline: Path | None
    resume: Path | None
    nodes: str | None
    key: Path | None
    launch: Launcher | None
    agent_command: str | None
    ssh: str | None
    tunnel: bool
    image: str | None
    selector: str | None
    namespace: str | None
    pod_patch: Path | None
    skip_unreachable: bool
    if_busy: IfBusy | None
    grace: float
    cpu_slots: int | None
    record: Path | None
    no_record: bool
    force: bool
    duration: float | None
    json: bool
    storage: Sequence[str] = ()  # the folders of `accept --storage`

    def load_suite(self, default: str) -> Suite:
        return chosen_suite(self.suite or default, self.select, self.exclude, self.overrides, storage=self.storage)

    def plan(self, suite: Suite) -> RunPlan:
        suite = make_pairwise(suite) if self.pairwise else suite
        plan = plan_run(suite, smoke=self.smoke, repeat=self.repeat, grace_s=self.grace)
        return replace(plan, if_busy=self.if_busy or "run")

    def unfinished_run(self, recording: Path) -> ResumableRun:
        changes_suite = self.suite or self.select or self.exclude or self.smoke or self.pairwise
        if changes_suite or self.repeat > 1 or self.no_record:
            raise InputError(
                "--resume takes the suite and its settings from the recording: give only how to reach the nodes."
            )
        earlier = read_unfinished(recording, grace_s=self.grace, overrides=self.overrides)
        return replace(earlier, plan=replace(earlier.plan, if_busy=self.if_busy or earlier.plan.if_busy))


@dataclass(frozen=True)
class RunOutcome:
    report: Report
    gates: Gates
    error: WorkbenchError | None
    interrupted: bool

    def exit(self, *, failed: bool) -> Exit:
        if self.error:
            return Exit(self.error.exit_code)
        if self.interrupted:
            return Exit(INTERRUPTED)
        code = gate_exit_code(self.gates.judge(self.report))
        return Exit(1 if failed else code)


def run_suite(request: RunRequest, work: RunPlan | ResumableRun, *, style: str = "text") -> RunOutcome:
    gates, baseline = Gates(request.fail_on, request.expect), read_baseline(request.baseline)
    earlier, plan = (work, work.plan) if isinstance(work, ResumableRun) else (None, work)
    if earlier:
        gates.inherit(plan.run)
    where = _destination(request, earlier)
    plan = replace(plan, run=gates.stored_in(plan.run, plan.benchmarks))
    # A node has no position if none of its events had reached the disk. The backlog then covers it.
    positions = earlier.positions if earlier else None
    with connected(_target(request, earlier), backlog=bool(earlier), positions=positions) as fleet:
        fleet.watch_mounts(named_mounts(gates.expected))
        fleet.left_running = earlier is not None  # If this fails, the agents keep their results.
        fleet.require(everyone=not request.skip_unreachable or all(link.welcome is None for link in fleet.links))
        estimate = None
        if earlier:
            earlier.check(fleet)
        elif plan.run.purpose == "accept":
            _check_reference(plan, fleet)
            estimate = _estimate(plan, fleet)
        session = LiveSession(fleet, where, plan, request.duration)
        fleet.left_running = False
        if estimate:  # now that the run has not been refused
            print_stderr(estimate)
        if estimate and on_terminal() and not request.json:  # where the screen is about to cover it
            session.notices.put(estimate)
        report = run_live_session(
            session,
            json=request.json,
            leave_after_run=True,
            gates=gates,
            baseline=baseline,
            style=style,
            checks=request.checks,
            redact=request.redact,
        )
    return RunOutcome(report, gates, session.error, session.interrupted)


def _destination(request: RunRequest, earlier: ResumableRun | None) -> Destination:
    if earlier and request.resume and not request.record:
        where = Destination(True, recording_path(request.resume), force=True)
    else:
        where = destination(request.record, request.no_record, request.force)
    return replace(where, earlier=earlier.blocks) if earlier else where


def _target(request: RunRequest, earlier: ResumableRun | None) -> Target:
    nodes, cpu_slots = request.nodes, request.cpu_slots
    if earlier and nodes is None and request.selector is None and request.launch != "slurm":
        inventories = list(earlier.inventories.values())
        if earlier.plan.run.embedded:
            slots, was_given = inventories[0].cpu_slots or 0, inventories[0].cpu_slots_given
            cpu_slots = cpu_slots or (slots if was_given or slots > 1 else None)
        else:
            nodes = ",".join(inventory.address or "" for inventory in inventories)
    return Target(
        nodes=nodes,
        key=request.key,
        launch=request.launch,
        agent_command=request.agent_command,
        ssh=request.ssh,
        tunnel=request.tunnel,
        image=request.image,
        selector=request.selector,
        namespace=request.namespace,
        pod_patch=request.pod_patch,
        cpu_slots=cpu_slots,
        grace_s=request.grace,
    )


def _estimate(plan: RunPlan, fleet: Fleet) -> str:
    nodes = [node_resources(link) for link in fleet.links if link.status == "up"]
    return f"{plan.run.suite} is expected to take about {spoken_duration(expected_seconds(plan, nodes))}."


def _check_reference(plan: RunPlan, fleet: Fleet) -> None:
    """A misspelt model would leave the user's figures unused, and the nodes would pass without them."""
    if plan.run.reference is None:
        return
    models = msgspec.json.decode(plan.run.reference, type=list[GpuModel])
    details = (each for link in fleet.links if link.welcome for each in link.welcome.details)
    cards = {(each.model, each.pci_device_id) for each in details if isinstance(each, Device)}
    if cards and not any(find_model(name, pci_id, models) for name, pci_id in cards):
        found = ", ".join(sorted({str(name) for name, _ in cards}))
        raise InputError(f"--reference has no figures for these nodes' GPUs: name the model with words of {found}.")
