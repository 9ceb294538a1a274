"""A node in a dozen lines of Markdown, to paste: what it is, what it reached, and its verdict."""

from collections.abc import Iterator, Sequence

from workbench.analysis.results import GpuKind, MetricResult, NodeResult, Report
from workbench.catalog.reference import find_model
from workbench.protocol.pci import link_gb_s
from workbench.reports import phrases, units, verdict
from workbench.reports.markdown import escaped

_MOST_NODES = 8
_MOST_CAUSES = 3
_TESTS = {
    "gemm_tflops": "Matrix products",
    "burn_tflops": "The same, sustained",
    "memory_gb_s": "Memory, copying",
    "host_to_device_gb_s": "Host to GPU",
    "device_to_host_gb_s": "GPU to host",
    "peer_gb_s": "GPU to GPU",
    "busbw_gb_s": "Allreduce, bus bandwidth",
}
_MAIN_TYPES = ("bf16", "fp16", "fp32")


def render(report: Report) -> str:
    """Of a fleet, the nodes that do not pass come first."""
    names = list(dict.fromkeys([*(row.node for row in verdict.rows(report)), *report.nodes]))
    parts = ["\n".join(_card(report, name)) for name in names[:_MOST_NODES]]
    if len(names) != 1:
        shown = f" The first {_MOST_NODES} follow." if len(names) > _MOST_NODES else ""
        parts.insert(0, f"{escaped(verdict.headline(report))}.{shown}")
    return "\n\n".join(parts) + "\n"


def _card(report: Report, name: str) -> Iterator[str]:
    node = report.nodes[name]
    gpus = " and ".join(map(_gpus, node.gpu_kinds)) or "no GPU"
    flags = "".join(f", {flag}" for flag in phrases.caveats(report))
    yield f"**{node.verdict.upper()}{flags}: {escaped(gpus)}** ({escaped(name)}, {units.date(report.started)})"
    lines = [f"{cause.action.capitalize()}: {cause.summary}" for cause in node.causes[:_MOST_CAUSES]]
    if later := node.causes[_MOST_CAUSES:]:
        lines.append(f"Also: {', '.join(cause.code for cause in later)}")
    lines += ["; ".join(_gpu_setup(node)), "; ".join(_host(node))]
    metrics = [each for each in report.metrics if each.node == name and not each.others]
    lines.append(_sensitivity(metrics, node.gpu_kinds))
    lines.append(f"Not checked: {', '.join(node.unchecked)}" if node.unchecked else "")
    yield from (f"- {escaped(line)}" for line in lines if line)
    rows = [*_tests(metrics, node.gpu_kinds), *_storage(metrics), *_rates(report, name)]
    if rows:
        yield from ("", "| Test | Measured | Of reference | Of datasheet |", "|---|---:|---:|---:|")
        yield from (f"| {escaped(title)} | {' | '.join(figures)} |" for title, *figures in rows)


def _gpus(kind: GpuKind) -> str:
    share = f" ({kind.shared_as}, not a whole card)" if kind.shared_as else ""
    return f"{kind.count} × {kind.model or 'GPU'}{share}, {units.size(kind.mem_total_bytes)}"


def _gpu_setup(node: NodeResult) -> Iterator[str]:
    """The lowest of its GPUs, as the checks saw them."""

    def lowest(check: str, form: str) -> str | None:
        seen = [(each.observed, each.expected) for each in node.checks if each.check == check and each.observed]
        if not seen:
            return None
        observed, expected = min(seen, key=lambda each: each[0])
        return form.format(observed) + (f" (of {form.format(expected)})" if expected and expected > observed else "")

    if not node.gpu_kinds:
        return
    yield f"Driver {node.inventory.driver or units.UNKNOWN}"
    yield f"power limit {lowest('power_limit', '{:.0f} W') or units.UNKNOWN}"
    if link := [each for each in (lowest("pcie_speed", "Gen{:.0f}"), lowest("pcie_link", "×{:.0f}")) if each]:
        yield f"PCIe {' '.join(link)}"


def _host(node: NodeResult) -> Iterator[str]:
    host = node.inventory
    if host.cpu_count:
        cores = (
            f"{host.cpu_limit:g} of {host.cpu_count} cores" if host.cpu_limit else units.counted(host.cpu_count, "core")
        )
        yield f"{cores} ({host.cpu_model})" if host.cpu_model else cores
    if host.mem_total_bytes:
        allowed = f"{units.size(host.mem_limit_bytes)} of " if host.mem_limit_bytes else ""
        yield f"{allowed}{units.size(host.mem_total_bytes)} RAM"
    if host.torch:
        yield f"torch {host.torch}"


def _sensitivity(metrics: Sequence[MetricResult], kinds: Sequence[GpuKind]) -> str:
    """What a pass is worth. Some references were measured in a kinder way, and for some models there is none."""
    model = find_model(kinds[0].model, kinds[0].pci_device_id) if len(kinds) == 1 else None
    used = {each.reference for each in metrics if each.metric == "gemm_tflops"}
    figure = next((each for each in model.figures.values() if each.value in used), None) if model else None
    if figure is None:
        return ""
    if figure.warning_share == 1:
        return f"No healthy figure is known for its matrix products: they warn only under {figure.value:g} TFLOP/s"
    return f"Matrix products warn under {figure.warning_share:.0%} of the reference, from {figure.source}"


def _tests(metrics: Sequence[MetricResult], kinds: Sequence[GpuKind]) -> Iterator[tuple[str, ...]]:
    """The slowest GPU stands for the node."""
    for metric, title in _TESTS.items():
        results = [each for each in metrics if each.metric == metric and each.labels.get("op") in (None, "all_reduce")]
        if metric.endswith("_tflops") and results:
            dtypes = [each.labels.get("dtype") for each in results]
            dtype = next((each for each in _MAIN_TYPES if each in dtypes), dtypes[0])
            results, title = [each for each in results if each.labels.get("dtype") == dtype], f"{title}, {dtype}"
        if not results:
            continue
        slowest = min(results, key=lambda each: each.value)
        if slowest.labels.get("backend") == "gloo":
            title += " between CPU processes"
        where = f", slowest of {len(results)}" if slowest.gpu is not None and len(results) > 1 else ""
        reference, peak = _yardsticks(slowest, kinds[0]) if len(kinds) == 1 else (slowest.reference, None)
        shares = (f"{slowest.value / each:.0%}" if each else units.UNKNOWN for each in (reference, peak))
        yield f"{title}{where}", f"{units.number(slowest.value)} {escaped(slowest.unit or '')}", *shares


def _yardsticks(result: MetricResult, kind: GpuKind) -> tuple[float | None, float | None]:
    """Its reference and its datasheet's peak. A floor under that peak is no figure of a healthy card."""
    if result.metric in ("host_to_device_gb_s", "device_to_host_gb_s"):
        has_pcie = kind.card_pcie_gen and (kind.card_pcie_width or 0) >= 8  # A superchip reports one lane.
        return result.reference, link_gb_s(kind.card_pcie_gen or 0, kind.card_pcie_width or 0) if has_pcie else None
    model = find_model(kind.model, kind.pci_device_id)
    if model is None:
        return result.reference, None
    floors = [figure.value for figure in model.figures.values() if figure.warning_share == 1]
    peak = model.peak_memory_gb_s if result.metric == "memory_gb_s" else None
    if result.metric.endswith("_tflops"):
        peak = model.peak_tflops.get(result.labels.get("dtype", ""))
    return None if result.reference in floors else result.reference, peak


def _storage(metrics: Sequence[MetricResult]) -> Iterator[tuple[str, ...]]:
    read = {each.bench: each.value for each in metrics if each.metric == "storage_read_gb_s"}
    for each in metrics:
        if each.metric == "storage_write_gb_s":
            title = f"{each.bench.capitalize()} on {each.labels.get('fs')}, write / read"
            measured = f"{units.number(each.value)} / {units.number(read.get(each.bench))} GB/s"
            yield title, measured, units.UNKNOWN, units.UNKNOWN


def _rates(report: Report, name: str) -> Iterator[tuple[str, ...]]:
    for bench, result in report.benchmarks.items():
        if rates := [device.perf for device in result.devices if device.node == name]:
            where = f", slowest of {len(rates)}" if len(rates) > 1 else ""
            measured = f"{units.number(min(rates))} {escaped(result.unit or '')}"
            yield f"{bench}{where}", measured, units.UNKNOWN, units.UNKNOWN
