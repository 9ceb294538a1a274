"""Everything known of one host or GPU, a line a fact."""

from collections.abc import Iterator, Sequence

from rich.text import Text

from workbench.analysis.snapshot import GpuView, NodeView
from workbench.protocol.events import Device, Gpu, Host, Node
from workbench.reports import units
from workbench.tui.frame import Frame
from workbench.tui.glyphs import safe_text
from workbench.tui.widgets.devices import trouble
from workbench.tui.widgets.table import Column, Table

Fact = tuple[str, str | None]


def selected_device(frame: Frame) -> tuple[NodeView | None, GpuView | None]:
    node = frame.snapshot.node(frame.place.node)
    gpus = node.gpus if node else ()
    if frame.place.node is None:
        return node, gpus[0] if gpus else None
    return node, next((gpu for gpu in gpus if gpu.index == frame.place.gpu), None)


class DeviceDetails(Table[Fact]):
    headed = False

    def items(self, frame: Frame) -> Sequence[Fact]:
        node, gpu = selected_device(frame)
        if node is None:
            return ()
        self.title(f"GPU {gpu.index}" if gpu else "Host")
        wrong = trouble(node, gpu.sample if gpu else None, frame.snapshot.time)
        status: list[Fact] = [("status", f"✗ {wrong}" if wrong else "ok")]
        if node.status != "up" and node.message:
            status += [("", part) for part in node.message.split("; ")]
        here = (node.name, gpu.index if gpu else None)
        status += [("finding", each.code) for each in frame.report.findings if (each.node, each.gpu) == here]
        own = [*_gpu_facts(gpu), ("", " "), ("HOST", node.name)] if gpu else []
        return [*status, *own, *_host_facts(node)]

    def empty(self, frame: Frame) -> str:
        return "Waiting for the first node to answer."

    def columns(self, frame: Frame, items: Sequence[Fact]) -> Sequence[Column]:
        return [Column("name", "", 9), Column("value", "", 10, grow=1)]

    def cells(self, frame: Frame, item: Fact, widths: dict[str, int]) -> dict[str, Text | str]:
        name, value = item
        colour = (
            frame.palette.status(value or "") if name in ("status", "finding") else "bold" if name == "HOST" else ""
        )
        return {"name": Text(name, frame.palette.muted), "value": safe_text(value or units.UNKNOWN, colour)}


def _traffic(rx: float | None, tx: float | None) -> str | None:
    return None if rx is None and tx is None else f"↓ {units.throughput(rx)}  ↑ {units.throughput(tx)}"


def _gpu_facts(gpu: GpuView) -> Iterator[Fact]:
    now, device, whole = (
        gpu.sample or Gpu(gpu=gpu.index, status="ok"),
        gpu.device or Device(gpu=gpu.index),
        units.format_int,
    )
    yield "model", device.model
    yield "running", now.bench or ("nothing of ours" if device.usable else "not allocated to us")
    yield "util", f"{whole(now.util_pct, '%')}, memory bus {whole(now.mem_util_pct, '%')}"
    yield "activity", f"SM {whole(now.sm_active_pct, '%')}, tensor {whole(now.tensor_active_pct, '%')}"
    yield "memory", units.gibibytes(now.mem_used_bytes, now.mem_total_bytes)
    yield "power", f"{whole(now.power_w, ' W')} of {whole(now.power_limit_w, ' W')}"
    yield "temp", f"{whole(now.temp_c, '°C')}, fan {whole(now.fan_pct, '%')}"
    yield "SM clock", f"{whole(now.sm_clock_mhz)} of {whole(device.max_sm_clock_mhz, ' MHz')}"
    yield "throttle", None if now.throttle_reasons is None else ", ".join(now.throttle_reasons) or "none"
    yield "ECC", f"{whole(now.ecc_corrected)} corrected, {whole(now.ecc_uncorrected)} not"
    link = f"Gen{whole(now.pcie_gen)} ×{whole(now.pcie_width)}"
    yield "PCIe", f"{link} of Gen{whole(device.max_pcie_gen)} ×{whole(device.max_pcie_width)}"
    yield "", _traffic(now.pcie_rx_bytes_s, now.pcie_tx_bytes_s)
    yield "NVLink", _traffic(now.nvlink_rx_bytes_s, now.nvlink_tx_bytes_s)
    processes = list(zip(now.process_ids or (), now.process_names or (), now.process_mem_bytes or (), strict=False))
    if not processes:
        yield "processes", None if now.process_ids is None else "none"
    for index, (pid, name, used) in enumerate(processes):
        yield "" if index else "processes", f"{name or '?'} ({pid}) {units.size(used)}"
    yield "energy", units.energy(now.energy_j)
    yield "mem clock", whole(now.mem_clock_mhz, " MHz")
    yield "replays", whole(now.pcie_replays)
    yield "MIG", None if device.mig is None else "on" if device.mig else "off"
    yield "bus", device.pci_bus_id
    yield "VBIOS", device.vbios
    yield "UUID", device.uuid


def _host_facts(node: NodeView) -> Iterator[Fact]:
    now, known = node.host or Host(), node.inventory or Node(status="down")
    yield "CPU", known.cpu_model
    yield "cores", f"{units.format_int(known.cpu_count)} at {units.format_int(now.cpu_clock_mhz, ' MHz')}"
    yield "util", units.format_int(now.cpu_pct, "%")
    yield (
        "memory",
        f"{units.gibibytes(now.mem_used_bytes, now.mem_total_bytes)}, swap {units.size(now.swap_used_bytes)}",
    )
    yield "network", _traffic(now.net_rx_bytes_s, now.net_tx_bytes_s)
    yield "disk", _traffic(now.disk_read_bytes_s, now.disk_write_bytes_s)
    slots = known.cpu_slots and units.counted(known.cpu_slots, "CPU slot")
    yield "devices", slots or (f"{known.gpu_count} × {known.gpu_model}" if known.gpu_count else None)
    yield "driver", known.driver
    yield "torch", known.torch
    yield "CUDA", known.cuda
    yield "NCCL", known.nccl
    yield "RDMA", None if known.rdma_devices is None else ", ".join(known.rdma_devices) or "none"
    yield "Python", known.python
    yield "system", known.os
    yield "host name", known.hostname
    yield "agent", known.version and f"{known.version} at {known.address}"
    yield "clock", None if known.clock_offset_s is None else f"{known.clock_offset_s:+.3f} s from ours"
    for index, variable in enumerate(known.env or ()):
        yield "" if index else "env", variable
