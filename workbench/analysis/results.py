"""The report. Its field names are public: `--json` prints these records as they are."""

from typing import Literal, TypeAlias

import msgspec

from workbench.analysis.outside_jobs.results import JobSeries, OutsideJob
from workbench.analysis.rows import CollectiveRow, Inventory, MimicRow, TicksRow
from workbench.catalog.base import Component
from workbench.protocol.events import JobStatus

Formula: TypeAlias = Literal["plus-one", "plain", "per-gpu"]
Status: TypeAlias = JobStatus | Literal["pending"]
RunStatus: TypeAlias = Literal["watched", "running", "finished", "interrupted"]
Severity: TypeAlias = Literal["error", "warning", "info"]
Action: TypeAlias = Literal["replace", "fix", "retest"]
Verdict: TypeAlias = Literal["pass", "warn", "fail"]
Source: TypeAlias = Literal["site", "catalogue", "siblings", "peers", "self"]
SubjectKind: TypeAlias = Literal[
    "node", "gpu", "cpu_slot", "port", "adapter", "drive", "bridge", "pci_device", "dimm", "mount"
]
Code: TypeAlias = Literal[
    "slow_gpu",
    "slow_node",
    "thermal_throttle",
    "power_throttle",
    "pcie_degraded",
    "gpu_lost",
    "gpu_stalled",
    "xid",
    "ecc",
    "slow_link",
    "slow_storage",
    "socket_fallback",
    "input_bound",
    "foreign_load",
    "noisy",
    "mismatch",
    "launch_bound",
    "compute_bound",
    "memory_bound",
    "row_remap",
    "nvlink",
    "rdma_port",
    "gpu_missing",
    "node_down",
    "gpu_busy",
    "below_reference",
    "wrong_results",
    "straggler",
    "job_slowdown",
    "job_stalled",
    "fast_gpu",
    "not_checked",
    "gpu_unsupported",
    "pcie_errors",
    "host_memory",
    "kernel_fault",
    "reboot",
    "mount",
    "over_limit",
]
CauseCode: TypeAlias = Code | Literal["job_failed", "expectation", "setup"]
FAILURES: tuple[JobStatus, ...] = ("failed", "oom", "timeout")


class Result(msgspec.Struct, frozen=True, kw_only=True):
    pass


class Score(Result, kw_only=True, frozen=True):
    """`value` counts a weighted benchmark with no result as 1, as milabench does. `value_of_measured` leaves it out."""

    value: float
    formula: Formula
    complete: bool
    weight_covered: float
    weight_total: float
    value_of_measured: float | None
    missing: tuple[str, ...]
    formulas: dict[Formula, float]
    worst_node: str | None
    worst_value: float | None
    broken_nodes: tuple[str, ...] = ()  # lost a GPU or went down; `weight_covered` and `missing` are of the others


class Subject(msgspec.Struct, frozen=True, gc=False):
    """A node or one of its parts, with its identity. A GPU or CPU slot goes by `gpu`, and any other by `name`."""

    kind: SubjectKind
    gpu: int | None = None
    name: str | None = None
    model: str | None = None
    serial: str | None = None
    uuid: str | None = None  # a port's GUID
    pci_bus_id: str | None = None
    firmware: str | None = None


class CheckRecord(msgspec.Struct, frozen=True, gc=False):
    """What one check saw on one subject. A measurement's `check` is its benchmark."""

    check: str
    subject: Subject
    outcome: Literal["ok", "fault", "unchecked"]
    title: str  # as a node's `unchecked` lists it
    reason: str | None
    bench: str | None
    metric: str | None
    partner: str | None  # the other node of a pair
    observed: float | None
    expected: float | None
    unit: str | None
    source: Source | None  # of `expected`
    start: float
    end: float
    ongoing: bool = True
    codes: tuple[CauseCode, ...] = ()  # of its findings
    waived: str | None = None  # the site's reason, for a fault that moves no verdict


class Finding(msgspec.Struct, frozen=True):
    """`message` is the evidence, and `remedy` what to try next. `others` are further nodes that it is about."""

    code: Code
    severity: Severity
    message: str
    remedy: str
    start: float
    end: float
    node: str | None = None
    gpu: int | None = None
    bench: str | None = None
    others: tuple[str, ...] = ()
    action: Action | None = None  # every warning and error has one
    part: Component | None = None  # what was slow
    cause: Code | None = None  # the finding at the same place that explains this one
    check: str | None = None  # None for a remark on the work
    subject: Subject | None = None
    ongoing: bool = True  # it held when it was last looked for
    xid: int | None = None
    job: str | None = None  # the Slurm id or the pod's name of the outside job that it is about
    waived: str | None = None  # the site's reason. A waived finding is `info`, whatever it would have been


class Cause(Result, kw_only=True, frozen=True):
    """One reason that a node does not pass, with all the findings and failures that follow from it."""

    code: CauseCode
    severity: Severity
    action: Action
    gpus: tuple[Subject, ...]
    parts: tuple[Subject, ...] = ()  # those other than GPUs
    evidence: tuple[str, ...]
    remedy: str
    start: float | None = None
    end: float | None = None

    @property
    def summary(self) -> str:
        return " ".join(self.evidence) if self.code == "expectation" else self.evidence[0]


class MetricResult(Result, kw_only=True, frozen=True, gc=False):
    """One quantity at one place. `others` are the further nodes of a job on several, and `std` is a fraction."""

    node: str
    gpu: int | None
    bench: str
    metric: str
    labels: dict[str, str]
    value: float
    unit: str | None
    higher_is_better: bool
    reference: float | None
    std: float | None
    observations: int
    others: tuple[str, ...]
    source: str  # the kind of event that it comes from
    norm: float | None = None  # its reference, raised by peers that do better
    norm_source: Source | None = None
    share: float | None = None  # of `norm`; under 1 is worse
    reference_source: str | None = None


class ScalingResult(Result, kw_only=True, frozen=True):
    """`efficiency` is the rate of each device in `bench` as a fraction of that in `base`, which has fewer."""

    bench: str
    ngpu: int
    base: str
    base_ngpu: int
    efficiency: float


class NodeAcceptance(Result, kw_only=True, frozen=True):
    verdict: Literal["PASS", "FAIL"]
    reasons: tuple[str, ...]


class Acceptance(Result, kw_only=True, frozen=True):
    verdict: Literal["PASS", "FAIL"]
    nodes: dict[str, NodeAcceptance]


class DeviceResult(Result, kw_only=True, frozen=True):
    node: str
    gpu: int | None
    perf: float
    std: float | None
    observations: int
    norm: float | None = None  # what its peers reach
    share: float | None = None  # of `norm`


class BenchmarkResult(Result, kw_only=True, frozen=True):
    """`std`, `sem` and `share` are fractions. `score` is the median over nodes."""

    status: Status
    weight: float
    n: int = 0
    fail: int = 0
    ngpu: int | None = None
    perf: float | None = None
    unit: str | None = None
    std: float | None = None
    sem: float | None = None
    observations: int = 0
    peak_memory_mib: float | None = None
    energy_j: float | None = None
    items_per_j: float | None = None
    score: float | None = None
    share: float | None = None
    worst_node: str | None = None
    worst_score: float | None = None
    comparable: bool = True
    message: str | None = None
    notes: tuple[str, ...] = ()
    devices: tuple[DeviceResult, ...] = ()
    definition: str | None = None  # None for a command or an import
    failed_on: tuple[str, ...] = ()  # broken nodes whose failures do not count in `status`
    failed_pairs: tuple[tuple[str, ...], ...] = ()  # the nodes of each failed job that ran on two
    samples_missing_on: tuple[str, ...] = ()  # nodes for which its peak memory and energy rest on too few samples
    wrong_results: bool = False  # a device computed wrongly in it, in any attempt


class GpuKind(msgspec.Struct, frozen=True, gc=False):
    """`count` usable GPUs of a node that are alike."""

    count: int
    model: str | None
    mem_total_bytes: int | None
    pci_device_id: str | None
    card_pcie_gen: int | None
    card_pcie_width: int | None
    shared_as: str | None  # "MIG" or "vGPU", for a part of a card


class NodeResult(Result, kw_only=True, frozen=True):
    score: float | None
    complete: bool | None
    benchmarks: dict[str, float | None]
    unfinished: tuple[str, ...]  # benchmarks with a job there that failed or was cut short
    inventory: Inventory
    usable_gpus: int | None = None  # those that CUDA_VISIBLE_DEVICES and Slurm leave to benchmarks
    gpu_kinds: tuple[GpuKind, ...] = ()
    verdict: Verdict
    action: Action | None = None
    reasons: tuple[str, ...] = ()  # a line for each of `causes`
    causes: tuple[Cause, ...] = ()
    unchecked: tuple[str, ...] = ()  # what could not be read, or had too little data
    checks: tuple[CheckRecord, ...] = ()  # `--json` prints them only with `--checks`

    def lacks(self, *checks: str) -> bool:
        """Whether one of these checks could not be made."""
        return any(each.outcome == "unchecked" and each.check in checks for each in self.checks)

    @property
    def unseen(self) -> str | None:
        """Why no gate can rest on it: it gave no reading, or a stretch of its events was lost."""
        blind = (each for each in self.checks if each.codes and each.check in ("readings", "whole_time"))
        return next((each.reason for each in blind), None)


class Report(Result, kw_only=True, tag_field="kind", tag="report", frozen=True):
    source: str
    verdict: Verdict | None = None  # the worst node's; None with no node
    simulated: bool
    comparable: bool
    suite: str | None
    purpose: Literal["health", "accept"] | None = None
    status: RunStatus
    smoke: bool
    started: float | None
    duration_s: float
    score: Score | None
    benchmarks: dict[str, BenchmarkResult]
    nodes: dict[str, NodeResult]
    ticks: tuple[TicksRow, ...]
    collectives: tuple[CollectiveRow, ...]
    mimic: tuple[MimicRow, ...] = ()
    metrics: tuple[MetricResult, ...] = ()
    scaling: tuple[ScalingResult, ...] = ()
    outside_jobs: tuple[OutsideJob, ...] = ()  # the most wasteful first
    job_series: JobSeries | None = None  # only with `--job`, which leaves that one in `outside_jobs`
    findings: tuple[Finding, ...] = ()
    problems: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    weights_from: str | None = None  # a suite other than the recording's
    acceptance: Acceptance | None = None  # only when an expectation was given

    @property
    def failed(self) -> bool:
        # In a run that nobody stopped, a cancelled job is one that its agent gave up on.
        bad = (*FAILURES, "cancelled") if self.status == "finished" else FAILURES
        return any(result.status in bad or result.failed_on for result in self.benchmarks.values())

    @property
    def reference_sources(self) -> list[str]:
        """A sentence for each source of reference figures, with the benchmarks that are held against it."""
        benches: dict[str, dict[str, None]] = {}
        for metric in self.metrics:
            if metric.reference_source:
                benches.setdefault(metric.reference_source, {})[metric.bench] = None
        return [f"{', '.join(names)}: {source}." for source, names in benches.items()]

    def failed_nodes(self, cause: CauseCode | None = None) -> list[str]:
        return [
            name
            for name, node in self.nodes.items()
            if node.verdict == "fail" and (cause is None or any(each.code == cause for each in node.causes))
        ]
