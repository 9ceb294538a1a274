"""A row for each GPU, and for each host a row that takes the GPUs' place where there are none."""

from collections.abc import Callable, Sequence

from rich.cells import cell_len
from rich.text import Text

from workbench.analysis.views.activity import DeviceJob
from workbench.analysis.views.snapshot import LISTED_NODES, GpuView, NodeView
from workbench.protocol.events import Gpu
from workbench.reports import phrases, units
from workbench.tui.frame import DeviceId, Frame, SelectDevice
from workbench.tui.glyphs import level, meter, safe_text, sparkline
from workbench.tui.palette import Palette
from workbench.tui.widgets.table import Column, Table

_WHOLE_NAME = 14  # a user, a job or a process of up to this length is never cut
_WIDTH_FOR_WHOLE_STATUS = 90  # in less, the user and the job come first
Row = tuple[NodeView, GpuView | None]
# A busy GPU sits at its power cap and an idle one says so: neither is worth a warning.
_SLOWDOWNS = {"hw_thermal": "thermal", "sw_thermal": "thermal", "power_brake": "power brake", "hw_slowdown": "slowdown"}


def device_rows(frame: Frame) -> list[Row]:
    return [
        (node, gpu)
        for node in frame.snapshot.nodes
        for gpu in (*node.gpus, None)
        if frame.matches(node.name, _model(node, gpu), "host" if gpu is None else f"gpu {gpu.index}")
    ]


def trouble(node: NodeView, sample: Gpu | None, now: float) -> str | None:
    if node.status != "up":
        return node.status + (f" {units.clock(now - node.host.time)}" if node.host else "")
    if sample is None:
        return None
    if sample.status != "ok":
        return sample.status
    if sample.ecc_uncorrected:
        return "ECC errors"
    return next((word for reason, word in _SLOWDOWNS.items() if reason in (sample.throttle_reasons or ())), None)


class Devices(Table[Row]):
    def items(self, frame: Frame) -> Sequence[Row]:
        if len(frame.snapshot.nodes) > LISTED_NODES:
            return ()
        gpus = sum(len(node.gpus) for node in frame.snapshot.nodes)
        rows, title = device_rows(frame), units.counted(gpus, "GPU") if gpus else "CPU"
        self.title(" · ".join(filter(None, (title, _shared_model(rows)))))
        return rows

    def empty(self, frame: Frame) -> str:
        return frame.hint("nodes") if frame.filter else "Waiting for the first node to answer."

    def columns(self, frame: Frame, items: Sequence[Row]) -> Sequence[Column]:
        nodes = frame.snapshot.nodes
        name_width = min(16, max(cell_len(node.name) for node in nodes))
        status_width = max(_status(frame, *item).cell_len for item in items)
        columns = [Column("node", "node", max(4, name_width))] if len(nodes) > 1 else []
        columns += [Column("gpu", "", 3, right=True)]
        if not _shared_model(items) and (models := _models(items)):
            width = max(map(cell_len, ("model", *models)))
            columns += [Column("model", "model", min(width, 14), rank=2, grow=1, most=width)]
        if status_width:
            least = status_width if self.size.width >= _WIDTH_FOR_WHOLE_STATUS else min(status_width, 9)
            columns += [Column("status", "status", max(6, least), grow=9, most=status_width)]
        columns += [
            Column("util", "util", 4, right=True),
            Column("util history", "", 8, rank=5, grow=2, most=32),
            Column("memory", "memory", max(6, *map(len, map(_memory_text, items))), right=True),
            Column("memory meter", "", 8, rank=6),
        ]
        if any(node.gpus for node in nodes):
            columns += [
                Column("power", "power", 5, right=True),
                Column("power history", "", 8, rank=7, grow=1, most=16),
                Column("temp", "temp", 5, right=True),
                Column("temp history", "", 8, rank=7, grow=1, most=16),
                Column("clock", "clock", 9, right=True, rank=8),
            ]
        else:
            cores = max(len(node.host.core_pct or ()) if node.host else 0 for node in nodes)
            columns += [
                Column("cores", "cores", max(5, min(cores, 32)), rank=3),
                Column("clock", "clock", 9, right=True, rank=7),
                Column("network", "network", 23, right=True, rank=8),
            ]
        # During a run these two keep their width, so that the others do not move between benchmarks.
        if frame.report.status == "running":
            columns += [Column("running", "running", 12, rank=3, grow=1, most=16)]
            columns += [Column("rate", "rate", 7, right=True, rank=1, grow=1, most=9)]
        else:
            owners = [_owner(frame, *item) for item in items]
            for key, rank in (("user", 1), ("job", 1), ("process", 4)):
                if width := max(owner[key].cell_len if key in owner else 0 for owner in owners):
                    least = min(max(len(key), width), _WHOLE_NAME)
                    columns += [Column(key, key, least, rank=rank, grow=4, most=min(width, 40))]
        return columns

    def cells(self, frame: Frame, item: Row, widths: dict[str, int]) -> dict[str, Text | str]:
        (node, gpu), palette = item, frame.palette
        cells = _gpu_cells(gpu, widths, palette) if gpu else _host_cells(node, widths, palette)
        cells |= {"running": _running(frame, node, gpu), "memory": _memory_text(item), **_owner(frame, node, gpu)}
        if rates := [job.rate for job in _jobs(frame, node, gpu) if job.rate is not None]:
            cells["rate"] = Text(units.number(sum(rates)), palette.accent)
        cells["node"] = safe_text(node.name, palette.muted)
        cells["model"] = safe_text(_model(node, gpu), "" if gpu or node.on_cpu else palette.muted)
        if node.status != "up":
            cells = {key: Text(Text.assemble(cell).plain, palette.muted) for key, cell in cells.items()}
        cells["status"] = _status(frame, node, gpu)
        return cells

    def moved(self, item: Row) -> None:
        self.post_message(SelectDevice(DeviceId(item[0].name, item[1].index if item[1] else None)))

    def chosen(self, item: Row) -> None:
        self.post_message(SelectDevice(DeviceId(item[0].name, item[1].index if item[1] else None), enter=True))


def _status(frame: Frame, node: NodeView, gpu: GpuView | None) -> Text:
    """A node's silence, or else a finding, or else what the latest sample shows."""
    palette = frame.palette
    finding = frame.results.marked.get((node.name, gpu.index if gpu else None))
    if finding and node.status == "up":
        mark = phrases.SEVERITY_MARKS[finding.severity]
        return Text(f"{mark} {finding.code}", f"bold {palette.status(finding.severity)}")
    if wrong := trouble(node, gpu.sample if gpu else None, frame.snapshot.time):
        return Text(wrong, f"bold {palette.bad if node.status == 'down' else palette.warn}")
    return Text()


def _jobs(frame: Frame, node: NodeView, gpu: GpuView | None) -> list[DeviceJob]:
    slots = range(node.inventory.cpu_slots or 0) if node.inventory else ()
    held = (frame.snapshot.occupants.get((node.name, index)) for index in ([gpu.index] if gpu else slots))
    return [job for job in held if job]


def _running(frame: Frame, node: NodeView, gpu: GpuView | None) -> Text:
    if jobs := _jobs(frame, node, gpu):
        return safe_text(jobs[0].bench)
    if gpu and (process := gpu.outside_job):
        return safe_text(process.job_label, frame.palette.secondary)
    return Text("not allocated" if gpu and gpu.device and not gpu.device.usable else "", frame.palette.muted)


def _owner(frame: Frame, node: NodeView, gpu: GpuView | None) -> dict[str, Text]:
    """The cells that say whose process it runs."""
    if gpu is None or (process := gpu.outside_job) is None:
        return {"process": _running(frame, node, gpu)}
    return {
        "user": safe_text(process.user or "", "bold"),
        "job": safe_text(process.slurm_job or "", frame.palette.secondary),
        "process": safe_text(process.name or f"process {process.pid}"),
    }


def _models(rows: Sequence[Row]) -> set[str]:
    return {_model(node, gpu) for node, gpu in rows if gpu or node.on_cpu} - {units.UNKNOWN}


def _shared_model(rows: Sequence[Row]) -> str | None:
    """It stands in the title, and takes no column."""
    models = _models(rows)
    return models.pop() if len(models) == 1 else None


def _model(node: NodeView, gpu: GpuView | None) -> str:
    model = gpu.device and gpu.device.model if gpu else node.inventory.cpu_model if node.inventory else None
    for brand in ("NVIDIA ", "Simulated ", "(R)", "(TM)"):
        model = model and model.replace(brand, "")
    return (model or units.UNKNOWN)[:28]


def _memory_text(row: Row) -> str:
    node, gpu = row
    sample = gpu.sample if gpu else node.host
    if sample is None or sample.mem_used_bytes is None:
        return units.UNKNOWN
    used, total = sample.mem_used_bytes / 2**30, (sample.mem_total_bytes or 0) / 2**30
    return f"{used:.{0 if total >= 32 else 1}f}{f'/{total:.0f}' if total else ''} GiB"


def _memory_meter(used: int | None, total: int | None, palette: Palette) -> Text | str:
    return meter(used / total, 8, palette.secondary, palette) if used is not None and total else ""


def _gpu_cells(gpu: GpuView, widths: dict[str, int], palette: Palette) -> dict[str, Text | str]:
    sample, history = gpu.sample or Gpu(gpu=gpu.index, status="ok"), gpu.history

    def spark(key: str, field: str, low: float, high: float, colour: str | Callable[[float], str]) -> Text:
        return sparkline(history[field].values, widths.get(key, 0), low, high, colour)

    heat = palette.temperature(sample.temp_c or 0)
    most_w = sample.power_limit_w or max(filter(None, history["power_w"].values), default=1)
    return {
        "gpu": Text(str(gpu.index), "bold"),
        "util": Text(units.format_int(sample.util_pct, "%"), "bold"),
        "util history": spark("util history", "util_pct", 0, 100, palette.primary),
        "memory meter": _memory_meter(sample.mem_used_bytes, sample.mem_total_bytes, palette),
        "power": units.format_int(sample.power_w, " W"),
        "power history": spark("power history", "power_w", 0, most_w, palette.secondary),
        "temp": Text(units.format_int(sample.temp_c, "°C"), "" if heat == palette.good else f"bold {heat}"),
        "temp history": spark("temp history", "temp_c", 25, 90, palette.temperature),
        "clock": units.format_int(sample.sm_clock_mhz, " MHz"),
    }


def _host_cells(node: NodeView, widths: dict[str, int], palette: Palette) -> dict[str, Text | str]:
    label = Text("CPU", "bold" if node.on_cpu else palette.muted)
    if (host := node.host) is None:
        return {"gpu": label}
    colour = palette.primary if node.on_cpu else palette.muted
    return {
        "gpu": label,
        "util": Text(units.format_int(host.cpu_pct, "%"), "bold"),
        "util history": sparkline(node.history["cpu_pct"].values, widths.get("util history", 0), 0, 100, colour),
        "memory meter": _memory_meter(host.mem_used_bytes, host.mem_total_bytes, palette),
        "cores": Text("".join(level(core / 100) for core in host.core_pct or ()), palette.accent),
        "temp": units.format_int(host.temp_c, "°C"),
        "clock": units.format_int(host.cpu_clock_mhz, " MHz"),
        "network": f"{units.throughput(host.net_rx_bytes_s)} ↓ {units.throughput(host.net_tx_bytes_s):>9} ↑",
    }
