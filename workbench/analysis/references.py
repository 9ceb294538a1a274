"""The figure that a healthy part should reach, for each measurement that has one."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from operator import itemgetter

import msgspec

from workbench.analysis.cache import BenchmarkAnalysis
from workbench.analysis.hardware import NodeHardware
from workbench.analysis.measurements import Measurement
from workbench.catalog import options_of
from workbench.catalog.reference import GpuModel, ReferenceFigure, find_model, model_of, name_words
from workbench.protocol.events import Device
from workbench.protocol.labels import key_matches
from workbench.protocol.pci import FASTEST_HOST_GEN, link_gb_s

_FULL_COLLECTIVE_BYTES = 1 << 30
_NCCL_SHARE = 0.8  # of its line rate; others have measured 80% to 95% on healthy networks
_RING_NODES = 32  # on more, latency holds back an allreduce of 1 GiB
_PCIE_PAYLOAD_SHARE = 0.8  # healthy A100s and H100s copy at 82% and 81% of their link
_SLOWER_LINK_SHARE = 0.75  # the next slower link carries half as much
_POWER_TOLERANCE = 0.03


class References:
    """A user's figures come before the shipped ones, and one of 0 withdraws the shipped one."""

    def __init__(self, analysis: BenchmarkAnalysis) -> None:
        self._definition, self._hardware = analysis.definition, analysis.hardware
        self._own = _decode(self._hardware.run.reference if self._hardware.run else None)
        self._found: dict[tuple[object, ...], ReferenceFigure | None] = {}

    def of(self, measurement: Measurement) -> ReferenceFigure | None:
        if measurement.kind not in ("metric", "collective"):
            return None
        node = self._hardware.node(measurement.node)
        if node.on_cpu or not self._at_full_size(measurement):
            return None
        if len(measurement.nodes) > 1:
            return self._across_nodes(measurement)
        device = node.devices.get(min(node.devices, default=0) if measurement.gpu is None else measurement.gpu)
        if device is None or device.mig or device.virtualization == "vgpu":
            return None
        if measurement.component == "network":
            if own := self._sites_figure(device, measurement.metric, dict(measurement.labels)):
                return own if own.value else None
            gb_s = round(_NCCL_SHARE * _rail_gb_s(node, device), 1)
            return ReferenceFigure(gb_s, f"{_NCCL_SHARE:.0%} of what one GPU's rails can carry") if gb_s else None
        card = device.model, device.pci_device_id, device.pci_subsystem_id, device.default_power_limit_w, device.c2c
        links = device.max_pcie_gen, device.max_pcie_width, device.path_pcie_gen, device.path_pcie_width
        key = (*card, *links, measurement.metric, measurement.labels)
        if key not in self._found:
            self._found[key] = self._for_model(device, measurement)
        return self._found[key]

    def is_sites(self, figure: ReferenceFigure) -> bool:
        return any(figure in model.figures.values() for model in self._own)

    def _at_full_size(self, measurement: Measurement) -> bool:
        run, start = self._hardware.run, measurement.jobs[0].leader.start
        if not (run and start) or run.smoke:
            return False
        if measurement.kind == "collective":
            labels = dict(measurement.labels)
            if (
                not measurement.headline
                or int(labels["bytes"]) < _FULL_COLLECTIVE_BYTES
                or labels.get("backend") != "nccl"
            ):
                return False
        return _is_full_size(self._definition, start.config)

    def _for_model(self, device: Device, measurement: Measurement) -> ReferenceFigure | None:
        labels = dict(measurement.labels)
        if own := self._sites_figure(device, measurement.metric, labels):
            return own if own.value else None
        model = find_model(device.model, device.pci_device_id, subsystem_id=device.pci_subsystem_id)
        link = _pcie_link(device) if measurement.component == "pcie" else None
        if model and (measurement.component != "compute" or _same_power(model, device)):
            for key, figure in model.figures.items():
                if key_matches(key, measurement.metric, labels):
                    is_behind_a_slower_link = link and link.value < _SLOWER_LINK_SHARE * figure.value
                    return link if is_behind_a_slower_link else figure
        return link

    def _sites_figure(self, device: Device, metric: str, labels: Mapping[str, str]) -> ReferenceFigure | None:
        """Every entry that matches the card counts. The most specific wins, and of equals the highest figure."""
        ranked = [
            ((bool(model.pci_ids), len(name_words(model.name)), key.count("/"), figure.value), figure)
            for model in self._own
            if find_model(device.model, device.pci_device_id, [model])
            for key, figure in model.figures.items()
            if key_matches(key, metric, labels)
        ]
        return max(ranked, key=itemgetter(0))[1] if ranked else None

    def _across_nodes(self, measurement: Measurement) -> ReferenceFigure | None:
        """An allreduce goes at the pace of the node whose rails carry least."""
        job, nodes = measurement.jobs[0], [self._hardware.node(name) for name in measurement.nodes]
        if dict(measurement.labels).get("op") != "all_reduce" or measurement.metric != "busbw_gb_s" or not job.ngpu:
            return None
        if any(row.link_gbit for row in job.leader.collectives):
            return None
        gb_s = min(_node_gb_s(node, job.ngpu // len(nodes)) for node in nodes)
        share = min(1.0, _RING_NODES / len(nodes))
        source = f"{_NCCL_SHARE:.0%} of what one node's rails can carry"
        return ReferenceFigure(round(_NCCL_SHARE * gb_s, 1), source, False, 0.5 * share, 0.35 * share) if gb_s else None


@lru_cache(maxsize=4)
def _decode(text: str | None) -> Sequence[GpuModel]:
    try:
        return msgspec.json.decode(text, type=list[GpuModel]) if text else ()
    except msgspec.DecodeError:
        return ()


@lru_cache(maxsize=64)
def _is_full_size(definition: str | None, config: str | None) -> bool:
    kind = options_of(definition)
    try:
        return kind is not None and config is not None and msgspec.json.decode(config, type=kind).is_full_size
    except msgspec.DecodeError:  # options of another version
        return False


def _same_power(model: GpuModel, device: Device) -> bool:
    """One name covers cards with several default limits, and a lower one computes more slowly."""
    if model.power_limit_w is None or device.default_power_limit_w is None:
        return True
    return abs(device.default_power_limit_w / model.power_limit_w - 1) <= _POWER_TOLERANCE


def _is_on_pcie(device: Device) -> bool:
    model = model_of(device)
    return not (device.c2c or (model and model.form == "superchip"))


def _pcie_link(device: Device) -> ReferenceFigure | None:
    """By the slowest link between the card and the CPU."""
    links = (device.max_pcie_gen, device.max_pcie_width), (device.path_pcie_gen, device.path_pcie_width)
    known = [(min(generation, FASTEST_HOST_GEN), width) for generation, width in links if generation and width]
    # A superchip that the catalogue lacks reports a link of ×1.
    if not known or not _is_on_pcie(device) or (device.max_pcie_width or 0) < 8:
        return None
    generation, width = min(known, key=lambda link: link_gb_s(*link))
    gb_s = round(_PCIE_PAYLOAD_SHARE * link_gb_s(generation, width), 1)
    return ReferenceFigure(gb_s, f"{_PCIE_PAYLOAD_SHARE:.0%} of PCIe Gen{generation} ×{width}")


def _rail_gb_s(node: NodeHardware, device: Device) -> float:
    """One GPU's share of the node's rails, which is no more than its PCIe link carries. 0 where there are none."""
    if node.rails is None or not node.usable_gpus:
        return 0.0
    gbit, ports = node.rails
    gpus = max(len(node.devices), (node.inventory and node.inventory.pci_gpu_count) or 0)
    # Ports beyond a regular set are for storage.
    share = ports // gpus if ports >= gpus else min(1.0, (1 << ports.bit_length() - 1) / node.usable_gpus)
    if device.max_pcie_gen and device.max_pcie_width and _is_on_pcie(device):
        return min(share * gbit / 8, link_gb_s(min(device.max_pcie_gen, FASTEST_HOST_GEN), device.max_pcie_width))
    return share * gbit / 8


def _node_gb_s(node: NodeHardware, gpus: int) -> float:
    device = next(iter(node.devices.values()), None)
    if device is None or node.on_cpu or device.mig:
        return 0.0
    model, gb_s = model_of(device), gpus * _rail_gb_s(node, device)
    if model and model.form != "card":
        return gb_s
    # Between cards, all of the data crosses PCIe in both directions, often through the CPU.
    return min(gb_s, link_gb_s(min(device.max_pcie_gen or 3, FASTEST_HOST_GEN), device.max_pcie_width or 8) / 3)
