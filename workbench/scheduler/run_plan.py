"""What a run is to do. It is all in the run's first events, but for secrets, so a recording can resume it."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import msgspec
from msgspec.structs import replace

from workbench.protocol import VERSION
from workbench.protocol.errors import InputError
from workbench.protocol.events import Alert, Benchmark, JobStatus, Note, Run
from workbench.suite.argv import render_argv
from workbench.suite.merging import Tree
from workbench.suite.model import Entry, Suite
from workbench.suite.secrets import Redacted

DEFAULT_GRACE_S = 600.0
IfBusy: TypeAlias = Literal["run", "skip", "fail"]


@dataclass(frozen=True)
class RunPlan:
    run: Run
    benchmarks: tuple[Benchmark, ...]  # with their secrets
    remarks: tuple[Note | Alert, ...] = ()
    grace_s: float = DEFAULT_GRACE_S
    if_busy: IfBusy = "run"  # for a node whose GPUs someone else is using
    earlier: Mapping[str, Mapping[str, JobStatus]] | None = None  # when resuming: statuses by job, then node
    lost: frozenset[str] = frozenset()  # when resuming: the jobs that were lost with their agents
    redacted: Mapping[str, Redacted] = field(default_factory=dict)  # by benchmark

    def recorded_benchmarks(self) -> list[Benchmark]:
        pairs = ((entry, self.redacted[entry.bench]) for entry in self.benchmarks)
        return [
            replace(entry, config=msgspec.json.encode(redacted.config).decode(), variables=redacted.variables or None)
            for entry, redacted in pairs
        ]


def plan_run(suite: Suite, *, smoke: bool = False, repeat: int = 1, grace_s: float = DEFAULT_GRACE_S) -> RunPlan:
    if not any(entry.selected for entry in suite.entries):
        raise InputError(
            f"Nothing in {suite.name} would run: check --select and --exclude, and note that selecting does not "
            "enable a disabled benchmark (--set NAME.enabled=true does)."
        )
    run = Run(
        run=secrets.token_hex(4),
        status="running",
        suite=suite.name,
        smoke=smoke,
        repeat=repeat,
        version=VERSION,
        suite_file=suite.path,
        purpose="accept" if suite.accepts else None,
    )
    return RunPlan(
        run,
        tuple(
            Benchmark(
                bench=entry.name,
                position=position,
                weight=entry.weight,
                enabled=entry.enabled,
                selected=entry.selected,
                definition=entry.definition,
                config=msgspec.json.encode(entry.config).decode(),
            )
            for position, entry in enumerate(suite.entries)
        ),
        (
            *(Note(bench=e.name, message=change, changes_work=True) for e in suite.entries for change in e.changes),
            *(Alert(message=warning, code="suite") for warning in suite.warnings),
        ),
        grace_s,
        redacted={entry.name: entry.redacted for entry in suite.entries},
    )


def make_pairwise(suite: Suite) -> Suite:
    """Of the collectives entries, only pairwise ones run. Where the suite has none, all of them become so."""
    sweeps = [entry for entry in suite.entries if entry.selected and entry.definition == "collectives"]
    if not sweeps:
        raise InputError(f"{suite.name} has no collectives entry for --pairwise: try `workbench run collectives`.")
    already = [entry for entry in sweeps if "--pairwise" in render_argv(entry.config.get("argv"))]

    def changed(entry: Entry) -> Entry:
        if already:
            return replace(entry, selected=entry in already)
        redacted = replace(entry.redacted, config=_with_pairwise(entry.redacted.config))
        return replace(entry, config=_with_pairwise(entry.config), redacted=redacted)

    return replace(suite, entries=tuple(changed(entry) if entry in sweeps else entry for entry in suite.entries))


def _with_pairwise(config: Tree) -> Tree:
    argv = config.get("argv") or {}
    return config | {"argv": [*argv, "--pairwise"] if isinstance(argv, list) else argv | {"--pairwise": True}}
