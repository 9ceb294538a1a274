"""The report's rows: what an event says, without its time and its place in the stream."""

from operator import attrgetter
from typing import TypeVar

import msgspec

from workbench.protocol.events import Event


class Inventory(msgspec.Struct, frozen=True):
    """A node's hardware and software. All is None for a node that never answered."""

    address: str | None = None
    address_given: bool | None = None
    hostname: str | None = None
    os: str | None = None
    kernel: str | None = None
    bios: str | None = None
    boot_id: str | None = None
    booted_at: float | None = None
    cpu_model: str | None = None
    cpu_count: int | None = None
    cpus_online: int | None = None
    cpu_limit: float | None = None
    cpu_slots: int | None = None
    cpu_slots_given: bool | None = None
    mem_total_bytes: int | None = None
    mem_limit_bytes: int | None = None
    gpu_count: int | None = None
    gpu_model: str | None = None
    rdma_devices: tuple[str, ...] | None = None
    rdma_active_ports: tuple[str, ...] | None = None
    locked_memory_limit_bytes: int | None = None
    pci_gpu_count: int | None = None
    nvswitch_count: int | None = None
    pci_adapters: tuple[str, ...] | None = None
    other_accelerators: tuple[str, ...] | None = None
    gpus_hidden: bool | None = None
    kernel_log: bool | None = None
    driver: str | None = None
    cuda: str | None = None
    nccl: str | None = None
    torch: str | None = None
    torchvision: str | None = None
    transformers: str | None = None
    timm: str | None = None
    python: str | None = None
    version: str | None = None
    env: tuple[str, ...] | None = None
    interval_s: float | None = None
    clock_offset_s: float | None = None


class TicksRow(msgspec.Struct, frozen=True, gc=False):
    node: str | None
    bench: str
    gpu: int | None
    B: int
    mode: str
    ticks_per_s: float
    legacy: bool
    device: str | None
    threads: int | None
    K: int | None
    d_model: int | None
    ticks: int | None
    repeat: int | None
    seconds_all: tuple[float, ...] | None
    cpu_seconds_all: tuple[float, ...] | None
    bytes_per_s: float | None
    bytes_per_s_median: float | None
    bytes_per_cpu_s: float | None
    peak_rss_mb: float | None
    cuda_peak_mb: float | None
    compile_s: float | None
    loss: float | None


class CollectiveRow(msgspec.Struct, frozen=True, gc=False):
    node: str | None
    bench: str
    op: str
    bytes: int
    time_us: float
    ranks: int | None
    p99_us: float | None
    rank_time_us: tuple[float, ...] | None
    algbw_gb_s: float | None
    busbw_gb_s: float | None
    wrong: int | None
    iters: int | None
    dtype: str | None
    in_place: bool | None
    backend: str | None
    transport: str | None
    algorithm: str | None
    link_gbit: float | None
    nodes: tuple[str, ...]


class MimicRow(msgspec.Struct, frozen=True, gc=False):
    node: str | None
    bench: str
    model: str
    mimic_us: float
    dataset: str | None
    node_count: int | None
    ranks: int | None
    link_gbit: float | None
    link_limited: bool | None
    framework: str | None
    model_bytes: int | None
    reduced_bytes: float | None
    missed_fraction: float | None
    scaled_mimic_us: float | None
    framework_us: float | None
    overhead: float | None
    batch_size: int | None
    backward_us: float | None
    single_step_us: float | None
    step_us: float | None
    scaling_factor: float | None
    iters: int | None
    backend: str | None
    transport: str | None
    nodes: tuple[str, ...]
    gradient_ready_us: tuple[float, ...] | None
    gradient_bytes: tuple[int, ...] | None
    allreduce_start_us: tuple[float, ...] | None
    allreduce_end_us: tuple[float, ...] | None
    allreduce_bytes: tuple[int, ...] | None


Row = TypeVar("Row", Inventory, TicksRow, CollectiveRow, MimicRow)
_FIELDS_OF = {kind: attrgetter(*kind.__struct_fields__) for kind in (Inventory, TicksRow, CollectiveRow, MimicRow)}


def row_of(event: Event, kind: type[Row]) -> Row:
    return kind(*_FIELDS_OF[kind](event))
