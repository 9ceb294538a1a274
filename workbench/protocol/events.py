"""Events: one flat JSON object, one Parquet row and one msgpack map each, with the same names.

Recordings are kept forever. Add kinds and optional fields freely, but never rename or retype a field or change its
default. A field name has one type across all kinds, because it is one column. What is not known is None, never 0.
"""

from collections.abc import Callable, Sequence
from typing import Annotated, Literal, TypeAlias, get_args

import msgspec

from workbench.protocol.codes import AlertCode, GapCode, NoteCode

Int: TypeAlias = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
JobStatus: TypeAlias = Literal["running", "ok", "failed", "oom", "timeout", "skipped", "cancelled"]
Level: TypeAlias = Literal["info", "warning", "error"]


class Event(msgspec.Struct, tag_field="kind", kw_only=True, frozen=True, gc=False, omit_defaults=True):
    """Producers leave these fields alone: the agent stamps them, and the workbench moves `time` onto its clock."""

    time: float = 0.0
    node: str | None = None
    seq: Int | None = None
    simulated: bool = False

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)


class Run(Event, tag="run", kw_only=True, frozen=True):
    """A suite starts or ends. A recording holds at most one run."""

    run: str
    status: Literal["running", "finished", "interrupted"]
    suite: str
    source: str = "workbench"
    nodes: tuple[str, ...] = ()
    smoke: bool = False
    repeat: Int = 1
    version: str | None = None
    message: str | None = None
    purpose: Literal["health", "accept"] | None = None  # each turns on rules of its own
    reference: str | None = None  # the user's reference figures, as JSON
    embedded: bool | None = None  # its agent was the workbench's own child
    fail_on: tuple[str, ...] | None = None  # its gates, which a resumed run keeps
    expect: str | None = None  # the expectation, as JSON
    if_busy: Literal["run", "skip", "fail"] | None = None  # for a node whose GPUs someone else is using
    suite_file: str | None = None  # where a resumed run finds the secrets that were written in it


class Site(Event, tag="site", kw_only=True, frozen=True):
    """The site's file that a watch was given. A run has its own."""

    expect: str


class Benchmark(Event, tag="benchmark", kw_only=True, frozen=True):
    """One entry of the resolved suite, selected or not. `config` is the whole entry as JSON, without secrets."""

    bench: str
    position: Int
    weight: float
    enabled: bool
    selected: bool
    definition: str | None = None
    config: str | None = None
    variables: tuple[str, ...] | None = None  # of the environment, to which `config` refers


class Node(Event, tag="node", kw_only=True, frozen=True):
    """A node's link status. The event that first says `up` for an agent start (`boot`) carries its inventory."""

    status: Literal["up", "stale", "down"]
    message: str | None = None
    address: str | None = None
    address_given: bool | None = None  # by --nodes, so that it leads to the node again
    boot: str | None = None
    hostname: str | None = None
    os: str | None = None
    kernel: str | None = None
    bios: str | None = None
    boot_id: str | None = None  # the kernel's, which changes when the node reboots
    booted_at: float | None = None  # Unix time, on the node's clock
    cpu_model: str | None = None
    cpu_count: Int | None = None
    cpus_online: Int | None = None  # `cpu_count` is of those that the agent may use
    cpu_limit: float | None = None  # the cores' worth of time that a cgroup allows, where that is less
    cpu_slots: Int | None = None
    cpu_slots_given: bool | None = None  # by --cpu-slots, which says that it is meant to have no GPU
    mem_total_bytes: Int | None = None
    mem_limit_bytes: Int | None = None  # what a cgroup allows, where that is less
    gpu_count: Int | None = None
    gpu_model: str | None = None
    rdma_devices: tuple[str, ...] | None = None
    rdma_active_ports: tuple[str, ...] | None = None  # such as mlx5_0:1
    locked_memory_limit_bytes: Int | None = None  # None where nothing limits the workers
    pci_gpu_count: Int | None = None  # GPUs on the PCI bus, whether or not the driver lists them
    nvswitch_count: Int | None = None  # NVSwitches on the PCI bus
    pci_adapters: tuple[str, ...] | None = None  # the PCI addresses of adapters that should have an RDMA device
    other_accelerators: tuple[str, ...] | None = None  # the maker of each on the PCI bus that is not NVIDIA's
    gpus_hidden: bool | None = None  # a cgroup or a container keeps some of the node's GPUs from the agent
    kernel_log: bool | None = None  # whether the agent can read it
    driver: str | None = None
    cuda: str | None = None
    nccl: str | None = None
    torch: str | None = None
    torchvision: str | None = None
    transformers: str | None = None
    timm: str | None = None
    python: str | None = None
    version: str | None = None
    env: tuple[str, ...] | None = None  # NAME=value, of NCCL_* (nccl.conf's too) and CUDA_* only
    interval_s: float | None = None
    clock_offset_s: float | None = None


class Device(Event, tag="device", kw_only=True, frozen=True):
    """One GPU's identity. It is not `usable` when CUDA_VISIBLE_DEVICES or Slurm keeps benchmarks off it."""

    gpu: Int
    uuid: str | None = None
    model: str | None = None
    pci_bus_id: str | None = None
    vbios: str | None = None
    mem_total_bytes: Int | None = None
    power_limit_w: float | None = None
    max_sm_clock_mhz: Int | None = None
    max_pcie_gen: Int | None = None  # the best link that both the card and its slot allow
    max_pcie_width: Int | None = None
    card_pcie_gen: Int | None = None  # the card's own limits
    card_pcie_width: Int | None = None
    pci_device_id: str | None = None  # four hex digits in lower case: 2330
    pci_subsystem_id: str | None = None  # likewise
    path_pcie_gen: Int | None = None  # the slowest link between the card and the CPU; None where that path is hidden
    path_pcie_width: Int | None = None
    c2c: bool | None = None  # it reaches its CPU over NVLink-C2C, and not over PCIe
    virtualization: str | None = None  # "none" on bare metal, "passthrough" or "vgpu" in a guest, "host" of vGPUs
    max_temp_c: float | None = None  # its own limit for operation
    serial: str | None = None
    default_power_limit_w: float | None = None
    cpu_affinity: str | None = None  # the nearest CPUs: 0-19,40-59
    mig: bool | None = None
    mig_instances: Int | None = None
    usable: bool = True


class Host(Event, tag="host", kw_only=True, frozen=True):
    cpu_pct: float | None = None
    io_wait_pct: float | None = None
    core_pct: tuple[float, ...] | None = None  # only where the CPU is the device
    cpu_clock_mhz: Int | None = None
    temp_c: float | None = None
    mem_used_bytes: Int | None = None
    mem_total_bytes: Int | None = None
    swap_used_bytes: Int | None = None
    net_rx_bytes_s: float | None = None
    net_tx_bytes_s: float | None = None
    rdma_rx_bytes_s: float | None = None  # over all ports
    rdma_tx_bytes_s: float | None = None
    disk_read_bytes_s: float | None = None
    disk_write_bytes_s: float | None = None


class Gpu(Event, tag="gpu", kw_only=True, frozen=True):
    """One sample of one GPU. The agent sets `bench` and `job` to what it is running there."""

    gpu: Int
    status: Literal["ok", "lost", "stalled"]
    bench: str | None = None
    job: str | None = None
    stalled_s: float | None = None  # how long a stalled GPU has not answered
    failed_readings: tuple[str, ...] | None = None  # fields that are None because the driver answered with an error
    util_pct: float | None = None
    mem_util_pct: float | None = None
    sm_active_pct: float | None = None
    tensor_active_pct: float | None = None
    mem_used_bytes: Int | None = None
    mem_total_bytes: Int | None = None
    power_w: float | None = None
    power_limit_w: float | None = None
    energy_j: float | None = None  # since the driver loaded
    temp_c: float | None = None
    mem_temp_c: float | None = None
    fan_pct: float | None = None
    sm_clock_mhz: Int | None = None
    mem_clock_mhz: Int | None = None
    # Such as idle, power_cap, hw_slowdown, sw_thermal, hw_thermal and power_brake.
    throttle_reasons: tuple[str, ...] | None = None
    ecc_corrected: Int | None = None  # both since the driver loaded
    ecc_uncorrected: Int | None = None
    pcie_gen: Int | None = None
    pcie_width: Int | None = None
    pcie_replays: Int | None = None
    pcie_rx_bytes_s: float | None = None
    pcie_tx_bytes_s: float | None = None
    nvlink_rx_bytes_s: float | None = None
    nvlink_tx_bytes_s: float | None = None
    # Lists of the same length, with one item for each process.
    process_ids: tuple[Int, ...] | None = None
    process_names: tuple[str | None, ...] | None = None
    process_mem_bytes: tuple[Int | None, ...] | None = None
    process_users: tuple[str | None, ...] | None = None
    process_jobs: tuple[str | None, ...] | None = None  # Slurm's job id
    process_ages_s: tuple[Int | None, ...] | None = None
    process_commands: tuple[str | None, ...] | None = None  # only from an agent with --process-commands


class Diagnostics(Event, tag="diagnostics", kw_only=True, frozen=True):
    """A GPU's slowly changing health signals. They are read every few samples, and when a workbench connects."""

    gpu: Int
    remapped_corrected: Int | None = None  # memory rows, by the kind of error that caused the remapping
    remapped_uncorrected: Int | None = None
    remap_pending: bool | None = None
    remap_failed: bool | None = None
    retired_pages: Int | None = None  # GPUs before Ampere retire pages instead
    retirement_pending: bool | None = None
    sram_threshold_exceeded: bool | None = None  # both outlast a reboot, unlike the counts of ECC errors
    unrepairable_memory: bool | None = None
    repair_pending: bool | None = None  # of a memory channel or a TPC
    recovery_action: str | None = None  # the driver's advice: "none", "reset the GPU", "reboot the node"
    nvlinks_up: Int | None = None  # 0, with none down, on a card that has no NVLink
    nvlinks_down: tuple[Int, ...] | None = None  # their link numbers
    nvlink_errors: Int | None = None
    nvlink_crc_errors: Int | None = None  # those of `nvlink_errors` that are CRC errors; None from NVLink 5 on
    nvlink_recoveries: Int | None = None  # those that are replays and recoveries
    nvlink_peers: Int | None = None  # the node's other GPUs that it can access over NVLink
    fabric: str | None = None  # "none" where there is none, "ok", or a fault: "not started", "failed", "degraded"
    temp_margin_c: float | None = None  # degrees left until the GPU starts to throttle
    # Time spent throttled, since the driver loaded.
    power_cap_s: float | None = None
    sw_thermal_s: float | None = None
    hw_thermal_s: float | None = None
    power_brake_s: float | None = None


class Port(Event, tag="port", kw_only=True, frozen=True):
    """One RDMA port, such as `mlx5_0:1`. Its error counts run from the node's boot."""

    port: str
    status: Literal["up", "down", "unknown"]
    state: str | None = None  # the kernel's logical and physical states: "ACTIVE, LinkUp"
    link_layer: str | None = None
    link_gbit: float | None = None
    rx_bytes_s: float | None = None
    tx_bytes_s: float | None = None
    link_downed: Int | None = None
    link_recoveries: Int | None = None
    symbol_errors: Int | None = None
    receive_errors: Int | None = None
    carrier_changes: Int | None = None  # of an Ethernet port, up and down
    # What an EFA adapter counts instead.
    receive_drops: Int | None = None
    retransmit_timeouts: Int | None = None
    unresponsive_remotes: Int | None = None
    impaired_remotes: Int | None = None
    # Its adapter.
    model: str | None = None  # such as MT4129, or EFA
    guid: str | None = None
    firmware: str | None = None
    pci_bus_id: str | None = None
    virtual_function: bool | None = None
    manages_switches: bool | None = None  # it leads only to the baseboard's NVSwitches


class HostPart(Event, tag="host_part", kw_only=True, frozen=True):
    """A PCIe device, a DIMM or a mount, or the totals of the bus or the memory. Error counts run from the node's boot.

    A GPU, a bridge or a DIMM is reported only once it has had an error or a slow link.
    """

    part: str  # such as mlx5_0, nvme1, a PCI address, a DIMM's label or a path
    role: str  # "bus", "gpu", "adapter", "drive", "bridge", "memory", "dimm" or "mount"
    model: str | None = None  # of a mount, the type of its file system
    serial: str | None = None
    firmware: str | None = None
    pci_bus_id: str | None = None
    errors_corrected: Int | None = None
    errors_rising: Int | None = None  # the corrected ones of its last five readings, if they came in several
    errors_uncorrected: Int | None = None
    errors_fatal: Int | None = None  # of PCIe, which leaves them out of the uncorrected ones
    corrupted_bytes: Int | None = None  # of memory that the kernel has taken out of use
    pcie_gen: Int | None = None
    pcie_width: Int | None = None
    max_pcie_gen: Int | None = None  # the best link that both the device and its slot allow
    max_pcie_width: Int | None = None
    card_pcie_gen: Int | None = None
    card_pcie_width: Int | None = None
    # A mount.
    state: str | None = None  # "ok", "missing", "silent", "failing", "read-only" or "made read-only"
    message: str | None = None
    stalled_s: float | None = None
    requested: bool | None = None  # a reader named it, and it holds none of the agent's own folders
    total_bytes: Int | None = None
    free_bytes: Int | None = None
    total_inodes: Int | None = None
    free_inodes: Int | None = None


class JobEvent(Event, kw_only=True, frozen=True):
    """Something a job said. Workers leave these fields to the agent. `gpu` is None unless the plan is per GPU."""

    bench: str = ""
    job: str = ""
    gpu: Int | None = None


class Job(JobEvent, tag="job", kw_only=True, frozen=True):
    """A job starts or ends on one of its `nodes`. `gpus` are its devices there, and `ngpu` counts them on all."""

    status: JobStatus
    message: str | None = None
    nodes: tuple[str, ...] = ()
    gpus: tuple[Int, ...] = ()
    ngpu: Int | None = None
    config: str | None = None  # the options or the command that really ran, as JSON
    numa_nodes: tuple[Int, ...] | None = None  # where the workers of each of `gpus` are pinned; None if they are not
    signal: int | None = None  # that killed a worker there, which its agent did not send
    round: Int | None = None  # of the groups of nodes that take turns at a benchmark, from 0
    attempt: Int | None = None  # from 1; a resumed run repeats a job that was cut short
    retry_of: str | None = None  # the `job` of the first attempt


class Phase(JobEvent, tag="phase", kw_only=True, frozen=True):
    """What a job is busy with, in a few words: "building the model", "warming up"."""

    message: str


class Note(JobEvent, tag="note", kw_only=True, frozen=True):
    """Something a reader of the result must know. One that `changes_work` makes the run not comparable."""

    message: str
    changes_work: bool = False
    code: NoteCode | None = None


class Rate(JobEvent, tag="rate", kw_only=True, frozen=True):
    """One observation. `progress` runs from 0 to 1 over the job."""

    rate: float
    unit: str = "items/s"
    loss: float | None = None
    progress: float | None = None


class Metric(JobEvent, tag="metric", kw_only=True, frozen=True):
    """One observation of a named quantity. Observations with the same name and labels are pooled."""

    metric: str
    value: float
    unit: str | None = None
    higher_is_better: bool = True
    dtype: str | None = None  # a label
    labels: tuple[str, ...] = ()  # any other labels, as NAME=value
    peer: str | None = None  # the node at the other end of a transfer
    transport: str | None = None  # what NCCL's log calls the network of that transfer
    progress: float | None = None


class Checksum(JobEvent, tag="checksum", kw_only=True, frozen=True):
    """The digest of a deterministic computation. Devices of one model and software must agree on each `check`."""

    check: str
    digest: str


class Collective(JobEvent, tag="collective", kw_only=True, frozen=True):
    """One operation at one size. `time_us` is the median over iterations of the slowest rank's time."""

    op: str
    bytes: Int
    time_us: float
    ranks: Int | None = None
    p99_us: float | None = None
    rank_time_us: tuple[float, ...] | None = None
    algbw_gb_s: float | None = None
    busbw_gb_s: float | None = None
    wrong: Int | None = None
    iters: Int | None = None
    dtype: str | None = None
    in_place: bool | None = None
    backend: str | None = None
    transport: str | None = None  # what NCCL's log calls its network: IB, Socket, Libfabric
    algorithm: str | None = None  # NCCL_ALGO; None where NCCL chose for itself
    link_gbit: float | None = None  # the link limit, if there was one
    nodes: tuple[str, ...] = ()
    progress: float | None = None


class Mimic(JobEvent, tag="mimic", kw_only=True, frozen=True):
    """One setup of the mimic experiment. Its times run from the start of the backward pass."""

    model: str
    mimic_us: float
    dataset: str | None = None
    node_count: Int | None = None
    ranks: Int | None = None
    link_gbit: float | None = None  # the limit, or else the link's own speed where that is known
    link_limited: bool | None = None
    framework: str | None = None
    model_bytes: Int | None = None
    reduced_bytes: float | None = None
    missed_fraction: float | None = None
    scaled_mimic_us: float | None = None
    framework_us: float | None = None
    overhead: float | None = None
    batch_size: Int | None = None
    backward_us: float | None = None  # on one device, with no communication
    single_step_us: float | None = None  # a whole step there
    step_us: float | None = None  # a whole step of the framework
    scaling_factor: float | None = None  # single_step_us / step_us
    iters: Int | None = None
    backend: str | None = None
    transport: str | None = None
    nodes: tuple[str, ...] = ()
    # One mimicked step on rank 0: when each gradient was ready, and when each allreduce ran.
    gradient_ready_us: tuple[float, ...] | None = None
    gradient_bytes: tuple[Int, ...] | None = None
    allreduce_start_us: tuple[float, ...] | None = None
    allreduce_end_us: tuple[float, ...] | None = None
    allreduce_bytes: tuple[Int, ...] | None = None
    progress: float | None = None


class Ticks(JobEvent, tag="ticks", kw_only=True, frozen=True):
    """One point of the ticks sweep."""

    B: Int
    mode: str
    ticks_per_s: float
    legacy: bool = False
    device: str | None = None
    threads: Int | None = None
    K: Int | None = None
    d_model: Int | None = None
    ticks: Int | None = None
    repeat: Int | None = None
    seconds_all: tuple[float, ...] | None = None
    cpu_seconds_all: tuple[float, ...] | None = None
    bytes_per_s: float | None = None
    bytes_per_s_median: float | None = None
    bytes_per_cpu_s: float | None = None
    peak_rss_mb: float | None = None
    cuda_peak_mb: float | None = None
    compile_s: float | None = None
    loss: float | None = None
    progress: float | None = None


class Summary(JobEvent, tag="summary", kw_only=True, frozen=True):
    """A benchmark's figures from a published table, which has no observations. `std` and `sem` are fractions."""

    n: Int
    fail: Int
    perf: float | None = None
    score: float | None = None
    std: float | None = None
    sem: float | None = None
    peak_memory_mib: float | None = None


class Log(JobEvent, tag="log", kw_only=True, frozen=True):
    """A line that a job printed."""

    message: str
    stream: str | None = None


class Alert(Event, tag="alert", kw_only=True, frozen=True):
    """Something went wrong, or is worth knowing, outside any job. `code` is for scripts: `xid`, `no_driver`."""

    message: str
    level: Level = "warning"
    code: AlertCode | None = None
    gpu: Int | None = None
    xid: Int | None = None
    fatal: bool | None = None  # what the kernel log calls an NVLink Xid or an NVSwitch SXid
    port: str | None = None
    part: str | None = None  # the DIMM, drive, PCIe device or program that a line of the kernel log names
    pci_bus_id: str | None = None  # of the device that a line of the kernel log names
    pci_device_id: str | None = None
    recovery_action: str | None = None  # the new one, in Xid 154
    age_s: float | None = None  # set when it happened this long before `time`, while nobody was watching


class Gap(Event, tag="gap", kw_only=True, frozen=True):
    """`count` events of a node were lost; None when the number is not known."""

    message: str
    count: Int | None = None
    code: GapCode | None = None
    unwatched_s: float | None = None  # set where nothing was lost, but its agent has no samples for so long


# Readings that come only every few rounds, and hold until the next of their kind for the same part.
SlowSignal: TypeAlias = Diagnostics | Port | HostPart
Observation: TypeAlias = Rate | Metric | Collective | Mimic | Ticks
AnyEvent: TypeAlias = (
    Run
    | Site
    | Benchmark
    | Node
    | Device
    | Host
    | Gpu
    | Diagnostics
    | Port
    | HostPart
    | Job
    | Phase
    | Note
    | Observation
    | Checksum
    | Summary
    | Log
    | Alert
    | Gap
)
KINDS: dict[str, type[Event]] = {str(kind.__struct_config__.tag): kind for kind in get_args(AnyEvent)}

# Hands events on. It may be called from any thread, and never blocks for long.
Emit: TypeAlias = Callable[[Sequence[Event]], None]


def signal_source(signal: SlowSignal) -> tuple[object, ...]:
    if isinstance(signal, HostPart):
        return signal.node, signal.role, signal.part
    return signal.node, signal.kind, signal.gpu if isinstance(signal, Diagnostics) else signal.port


def as_row(event: Event) -> dict[str, object]:
    """The event with every field spelled out, as `--json` prints it and Parquet stores it."""
    return {"kind": event.kind, **msgspec.structs.asdict(event)}
