"""Everything that is known about one host or GPU. What is not known has no row."""

from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest

from msgspec.structs import replace
from rich.text import Text

from workbench.analysis.snapshot import GpuView, NodeView
from workbench.protocol import readings
from workbench.protocol.events import Device, Diagnostics, Event, Gpu, Node
from workbench.protocol.readings import Group, Reading, Unit
from workbench.protocol.times import spoken_duration
from workbench.reports import units
from workbench.tui.frame import Frame
from workbench.tui.glyphs import safe_text
from workbench.tui.widgets.devices import trouble
from workbench.tui.widgets.table import Column, Table

Fact = tuple[str, str | None]

_FORMATS: dict[Unit, Callable[[float], str]] = {
    "%": lambda value: units.format_int(value, "%"),
    "°C": lambda value: units.format_int(value, "°C"),
    "bytes": units.size,
    "bytes/s": units.throughput,
    "J": units.energy,
    "Gbit/s": units.gigabits,
    "s": spoken_duration,
    "": units.format_int,
}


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
        return [fact for fact in (*status, *own, *_host_facts(node)) if fact[1]]

    def empty(self, frame: Frame) -> str:
        return "Waiting for the first node to answer."

    def columns(self, frame: Frame, items: Sequence[Fact]) -> Sequence[Column]:
        return [Column("name", "", 10), Column("value", "", 10, grow=1)]

    def cells(self, frame: Frame, item: Fact, widths: dict[str, int]) -> dict[str, Text | str]:
        name, value = item
        style = "bold" if name == "HOST" else ""
        if name in ("status", "finding"):
            style = frame.palette.status(value or "")
        return {"name": Text(name, frame.palette.muted), "value": safe_text(value or "", style)}


def _reading_rows(groups: Sequence[Group], event: Event | None) -> Iterator[Fact]:
    if event is not None:
        for group in groups:
            yield (
                group.label,
                _joined(*(_worded(reading, event) for reading in group.readings)).replace(", of ", " of "),
            )


def _worded(reading: Reading, event: Event) -> str | None:
    value = readings.value_of(event, reading)
    if value is None:
        return None
    if isinstance(value, bool):
        text = "yes" if value else "no"
    elif reading.unit in _FORMATS:
        text = _FORMATS[reading.unit](value)
    else:
        text = units.format_int(value, f" {reading.unit}")
    return reading.caption.format(text)


def _joined(*parts: str | None) -> str:
    return ", ".join(part for part in parts if part)


def _link(generation: int | None, width: int | None) -> str | None:
    return f"Gen{generation} ×{width}" if generation and width else None


def _gpu_facts(gpu: GpuView) -> Iterator[Fact]:
    now, device = gpu.sample or Gpu(gpu=gpu.index, status="ok"), gpu.device or Device(gpu=gpu.index)
    yield "model", device.model
    yield "running", now.bench or ("no benchmark" if device.usable else "not allocated to us")
    yield from _process_rows(now)
    yield "throttle", None if now.throttle_reasons is None else ", ".join(now.throttle_reasons) or "none"
    yield from _reading_rows(readings.GPU, now)
    if gpu.diagnostics:
        yield from _diagnostic_rows(gpu.diagnostics)
    allowed = _link(device.max_pcie_gen, device.max_pcie_width)
    card = _link(device.card_pcie_gen or device.max_pcie_gen, device.card_pcie_width or device.max_pcie_width)
    yield "PCIe max", allowed if card == allowed else _joined(allowed, card and f"the card's own {card}")
    yield "max clock", None if device.max_sm_clock_mhz is None else units.format_int(device.max_sm_clock_mhz, " MHz")
    yield "TDP", None if device.default_power_limit_w is None else units.format_int(device.default_power_limit_w, " W")
    yield "MIG", None if device.mig is None else "on" if device.mig else "off"
    yield "bus", _joined(device.pci_bus_id, device.pci_device_id and f"id {device.pci_device_id}")
    yield "near CPUs", device.cpu_affinity
    yield "VBIOS", device.vbios
    yield "serial", device.serial
    yield "UUID", device.uuid


def _diagnostic_rows(diagnostics: Diagnostics) -> Iterator[Fact]:
    if diagnostics.nvlinks_up == 0 and not diagnostics.nvlinks_down:
        diagnostics = replace(diagnostics, nvlinks_up=None, nvlinks_down=None)
    yield from _reading_rows(readings.DIAGNOSTICS, diagnostics)
    yield "fabric", None if diagnostics.fabric == "none" else diagnostics.fabric
    yield "recovery", "none needed" if diagnostics.recovery_action == "none" else diagnostics.recovery_action


def _process_rows(sample: Gpu) -> Iterator[Fact]:
    if sample.process_ids == ():
        yield "processes", "none"
    columns = (sample.process_ids, sample.process_names, sample.process_mem_bytes, sample.process_users)
    for index, (pid, name, used, user) in enumerate(zip_longest(*(column or () for column in columns))):
        size = None if used is None else units.size(int(used))
        yield "" if index else "processes", _joined(f"{name or '?'} ({pid})", size, None if user is None else str(user))


def _port_rows(node: NodeView) -> Iterator[Fact]:
    for port in node.ports:
        rows = [text for _, text in _reading_rows(readings.PORT, port)]
        state = port.status if port.status == "up" else _joined(port.status, port.state)
        yield "port", _joined(f"{port.port} {state}", rows[0])
        yield from (("", text) for text in rows[1:])


def _host_facts(node: NodeView) -> Iterator[Fact]:
    known = node.inventory or Node(status="down")
    yield "CPU", known.cpu_model
    yield "cores", None if known.cpu_count is None else str(known.cpu_count)
    yield from _reading_rows(readings.HOST, node.host)
    if known.cpu_slots:
        yield "devices", units.counted(known.cpu_slots, "CPU slot")
    elif known.gpu_count:
        yield "devices", f"{known.gpu_count} × {known.gpu_model or 'GPU'}"
    yield from _port_rows(node)
    if not node.ports and known.rdma_devices is not None:
        yield "RDMA", ", ".join(known.rdma_devices) or "none"
    yield "kernel log", None if known.kernel_log is None else "watched" if known.kernel_log else "not readable"
    yield "driver", known.driver
    yield "torch", known.torch
    yield "CUDA", known.cuda
    yield "NCCL", known.nccl
    yield "Python", known.python
    yield "system", known.os
    yield "host name", known.hostname
    yield "agent", known.version and f"{known.version} at {known.address}"
    yield "clock", None if known.clock_offset_s is None else f"{known.clock_offset_s:+.3f} s from ours"
    for index, variable in enumerate(known.env or ()):
        yield "" if index else "env", variable
