"""Everything that is known about one host or GPU. What is not known has no row."""

import textwrap
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace
from rich.text import Text

from workbench.analysis.views.processes import processes_of
from workbench.analysis.views.snapshot import GpuView, NodeView
from workbench.protocol import readings
from workbench.protocol.events import Device, Diagnostics, Event, Gpu, Node
from workbench.protocol.readings import Group, Reading, Unit
from workbench.protocol.times import spoken_duration
from workbench.reports import units
from workbench.tui.frame import Frame
from workbench.tui.glyphs import VERDICT_MARKS, safe_text
from workbench.tui.widgets.devices import trouble
from workbench.tui.widgets.table import Column, Table

Fact = tuple[str, str | None]
_TOTALS = {"bus": "bus errors", "memory": "RAM errors"}
_PARTS = {"dimm": "DIMM", "gpu": "GPU"}
Row = tuple[str, str, str]  # a name, one line of its value, and the style of that
_NAME_WIDTH = 10
_MARGINS = 6  # the border, the cursor and the gaps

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


def details_width(screen_width: int) -> int:
    return 58 if screen_width >= 130 else 42


class DeviceDetails(Table[Row]):
    headed = False

    def items(self, frame: Frame) -> Sequence[Row]:
        node, gpu = selected_device(frame)
        if node is None:
            return ()
        self.title(f"GPU {gpu.index}" if gpu else "Host")
        own = [*_gpu_facts(gpu), ("", " "), ("HOST", node.name)] if gpu else []
        styled = [
            *_verdict_rows(frame, node, gpu, in_full=self.screen.size.height >= 36),
            *((name, value, "bold" if name == "HOST" else "") for name, value in (*own, *_host_facts(node)) if value),
        ]
        width = details_width(self.screen.size.width) - _NAME_WIDTH - _MARGINS
        return [
            ("" if index else name, line, style)
            for name, value, style in styled
            for index, line in enumerate(_wrapped(value, width))
        ]

    def empty(self, frame: Frame) -> str:
        return "Waiting for the first node to answer."

    def columns(self, frame: Frame, items: Sequence[Row]) -> Sequence[Column]:
        return [Column("name", "", _NAME_WIDTH), Column("value", "", 10, grow=1)]

    def cells(self, frame: Frame, item: Row, widths: dict[str, int]) -> dict[str, Text | str]:
        name, value, style = item
        return {"name": Text(name, frame.palette.muted), "value": safe_text(value, style)}


def _wrapped(value: str, width: int) -> list[str]:
    """A list is broken at its commas, so that a number stays with its unit."""
    if len(value) <= width:
        return [value]
    first, *others = parts = value.replace(", ", ",\n").split("\n")
    if any(len(part) > width for part in parts):
        return textwrap.wrap(value, width)
    lines = [first]
    for part in others:
        if len(lines[-1]) + 1 + len(part) <= width:
            lines[-1] += f" {part}"
        else:
            lines.append(part)
    return lines


def _verdict_rows(frame: Frame, node: NodeView, gpu: GpuView | None, *, in_full: bool) -> Iterator[Row]:
    """The node's verdict, the causes that concern this device, and what is wrong with it at the moment."""
    palette, result = frame.palette, frame.report.nodes.get(node.name)
    if wrong := trouble(node, gpu.sample if gpu else None, frame.snapshot.time):
        yield "now", wrong, f"bold {palette.warn}"
    if node.status != "up" and node.message:
        yield "", node.message, ""
    if result is None or frame.loading is not None:
        return
    if result.verdict == "pass" and (frame.report.status == "running" or wrong):
        yield "node", "no fault so far", ""
    else:
        words = f"{VERDICT_MARKS[result.verdict]} {result.verdict.upper()}"
        yield "node", f"{words}: {result.action}" if result.action else words, f"bold {palette.status(result.verdict)}"
    for cause in result.causes:
        indexes = [each.gpu for each in cause.gpus]
        if gpu is None or not indexes or gpu.index in indexes:
            yield "finding", cause.code, palette.status(cause.severity)
            if in_full:
                yield "", cause.summary.removeprefix(f"{node.name} "), ""
        else:
            yield "elsewhere", f"{cause.code} on GPU {', '.join(map(str, indexes))}", palette.muted
    if result.unchecked:
        listed = ", ".join(result.unchecked)
        yield (
            "unchecked",
            listed if in_full or len(listed) < 24 else f"{len(result.unchecked)}, listed in view 7",
            palette.muted,
        )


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
    yield "stalled", None if now.stalled_s is None else f"for {spoken_duration(now.stalled_s)}"
    yield from _process_rows(gpu.node, now)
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


def _process_rows(node: str, sample: Gpu) -> Iterator[Fact]:
    if sample.process_ids == ():
        yield "processes", "none"
    for index, row in enumerate(processes_of(node, sample)):
        size = None if row.mem_bytes is None else units.size(row.mem_bytes)
        yield "" if index else "processes", _joined(row.job_label, row.name and f"PID {row.pid}", size)


def _port_rows(node: NodeView) -> Iterator[Fact]:
    for port in node.ports:
        rows = [text for _, text in _reading_rows(readings.PORT, port)]
        state = port.status if port.status == "up" else _joined(port.status, port.state)
        yield "port", _joined(f"{port.port} {state}", rows[0], port.link_layer)
        yield from (("", text) for text in rows[1:])


def _part_rows(node: NodeView) -> Iterator[Fact]:
    """The totals of the bus and of the memory stand for each part that has had no error."""
    for part in node.parts:
        rows = dict(_reading_rows(readings.HOST_PART, part))
        if part.role in _TOTALS:
            yield _TOTALS[part.role], rows.get("errors") or "not counted"
            continue
        has_errors = part.errors_corrected or part.errors_uncorrected or part.errors_fatal
        state = None if part.state == "ok" else part.state
        yield _PARTS.get(part.role, part.role), _joined(part.part, state, rows.get("link"))
        yield from (("", rows.get(label)) for label in (["errors"] if has_errors else ["room"]))


def _host_facts(node: NodeView) -> Iterator[Fact]:
    known = node.inventory or Node(status="down")
    yield "CPU", known.cpu_model
    yield "cores", None if known.cpu_count is None else str(known.cpu_count)
    yield from _reading_rows(readings.HOST, node.host)
    if known.cpu_slots:
        yield "devices", units.counted(known.cpu_slots, "CPU slot")
    elif known.gpu_count:
        yield "devices", f"{known.gpu_count} × {known.gpu_model or 'GPU'}"
    if known.pci_gpu_count and known.pci_gpu_count != known.gpu_count:
        yield (
            "PCI bus",
            units.counted(known.pci_gpu_count, "GPU") + (", some hidden from us" if known.gpus_hidden else ""),
        )
    yield from _port_rows(node)
    yield from _part_rows(node)
    yield "memlock", None if known.locked_memory_limit_bytes is None else units.size(known.locked_memory_limit_bytes)
    if not node.ports and known.rdma_devices is not None:
        yield "RDMA", ", ".join(known.rdma_devices) or "none"
    yield "kernel log", None if known.kernel_log is None else "watched" if known.kernel_log else "not readable"
    yield "driver", known.driver
    yield "torch", known.torch
    yield "CUDA", known.cuda
    yield "NCCL", known.nccl
    yield "Python", known.python
    yield "system", known.os
    yield "BIOS", known.bios
    yield "host name", known.hostname
    yield "agent", known.version and f"{known.version} at {known.address}"
    yield "clock", None if known.clock_offset_s is None else f"{known.clock_offset_s:+.3f} s from ours"
    for index, variable in enumerate(known.env or ()):
        yield "" if index else "env", variable
