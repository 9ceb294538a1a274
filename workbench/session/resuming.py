"""Reads from a recording what is needed to resume its run."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import msgspec
from msgspec.structs import replace

from workbench.analysis.jobs import job_results
from workbench.fleet.fleet import Fleet
from workbench.fleet.stream import Position
from workbench.protocol.errors import InputError
from workbench.protocol.events import Alert, Benchmark, Job, Node, Run
from workbench.protocol.masking import MASK, Masker
from workbench.protocol.steady_clock import continue_from
from workbench.recording.blocks import Block
from workbench.recording.files import open_recording
from workbench.recording.secrets import VERSION_WITH_SECRETS
from workbench.scheduler.run_plan import RunPlan
from workbench.state.fold import State
from workbench.suite.errors import error_context, repr_short
from workbench.suite.loading import load_suite
from workbench.suite.merging import Tree
from workbench.suite.secrets import Redacted, redact, restore

# Results from different hardware or software must not end up under one node's name.
_MUST_MATCH = ("gpu_model", "gpu_count", "cpu_model", "cpu_slots", "torch")


@dataclass(frozen=True)
class ResumableRun:
    blocks: Sequence[Block]
    plan: RunPlan
    positions: dict[str, Position]
    inventories: dict[str, Node]

    def check(self, fleet: Fleet) -> None:
        found = {link.name: link.welcome.node for link in fleet.links if link.welcome}
        for name, before in self.inventories.items():
            if name not in found:
                raise InputError(f"The run was on {name}, which is not among these nodes: give the same --nodes.")
            for field in _MUST_MATCH:
                if (was := getattr(before, field)) != (now := getattr(found[name], field)):
                    raise InputError(f"The {field} of {name} was {was} and is now {now}: start a new run instead.")


def read_unfinished(path: Path, *, grace_s: float, overrides: Sequence[str] = ()) -> ResumableRun:
    """`overrides` may give again the secrets that --set gave to the run."""
    blocks, state = open_recording(path, masked=False), State()
    boots: dict[str, str] = {}
    positions: dict[str, Position] = {}
    unreported: set[str] = set()
    for block in blocks:
        events = block.load()
        state.apply(events)
        for event in events:
            if isinstance(event, Job) and _failed_without_its_agent(event):
                unreported.add(event.job)
            elif event.node and isinstance(event, Node) and event.boot:
                boots[event.node] = event.boot
            elif event.node in boots and event.node and event.seq is not None:
                positions[event.node] = Position(boots[event.node], event.seq, event.time)
    continue_from(state.time)
    run, entries = state.run, sorted(state.benchmarks.values(), key=lambda entry: entry.position)
    if run and state.simulated:
        raise InputError(f"{path} is of simulated nodes, and such a run cannot be resumed: start it again.")
    if run is None or run.source != "workbench" or any(entry.config is None for entry in entries):
        raise InputError(
            f"{path} was not recorded by `run` or `accept`, so there is nothing to resume: start a new run."
        )
    jobs = [job for each in job_results(state, live=False).values() for job in each]
    lost = [job for job in jobs if job.job in unreported and job.status == "failed"]
    is_finished = state.run_end is not None and state.run_end.status == "finished"
    if is_finished and not lost and not any(job.status == "cancelled" for job in jobs):
        raise InputError(f"{path} is a finished run, so there is nothing to resume: `workbench report` reads it.")
    earlier = {
        job: {node: node_job.status for node, node_job in node_jobs.items()}
        for bench_jobs in state.bench_jobs.values()
        for job, node_jobs in bench_jobs.jobs.items()
    }
    inventories = {name: inventory for name in run.nodes if (inventory := state.nodes[name].inventory)}
    # The repeat replaces the failure in the results, and a node that crashed under load must not pass unremarked.
    repeats = dict.fromkeys(
        Alert(message=f"{job.leader.bench} was repeated, after this failure: {job.message}", code="repeated")
        for job in lost
    )
    with error_context(f"Cannot resume {path}"):
        entries, redacted = _with_secrets(run, entries, overrides)
    plan = RunPlan(
        run,
        tuple(entries),
        tuple(repeats),
        grace_s,
        if_busy=run.if_busy or ("skip" if run.purpose == "accept" else "run"),
        earlier=earlier,
        lost=frozenset(job.job for job in lost),
        redacted=redacted,
    )
    masked = open_recording(path) if run.version == VERSION_WITH_SECRETS else blocks
    return ResumableRun(masked, plan, positions, inventories)


def _with_secrets(
    run: Run, entries: Sequence[Benchmark], overrides: Sequence[str]
) -> tuple[list[Benchmark], dict[str, Redacted]]:
    """The entries as they ran, and what may be recorded of each."""
    if overrides and not any(MASK in (entry.config or "") for entry in entries):
        raise InputError("--resume takes the settings from the recording, and --set only for a secret; leave it out")

    @cache
    def written_entry(name: str) -> Tree:
        written = load_suite(run.suite_file, overrides=overrides).entries if run.suite_file else ()
        return next((entry.config for entry in written if entry.name == name), {})

    restored, redacted = [], {}
    for entry in entries:
        config = recorded = json.loads(entry.config or "{}")
        redacted[entry.bench] = Redacted(Masker({}).settings(recorded), entry.variables or ())
        if entry.selected:
            with error_context(f"entry {repr_short(entry.bench)}"):
                config = restore(recorded, entry.variables or (), partial(written_entry, entry.bench))
            redacted[entry.bench] = redact(config, recorded)
        restored.append(replace(entry, config=msgspec.json.encode(config).decode()))
    return restored, redacted


def _failed_without_its_agent(event: Job) -> bool:
    """Only agents number their events. A job that could not be planned has no devices, and would fail again."""
    return event.status == "failed" and event.seq is None and event.ngpu is not None
