"""The figure that a healthy part should reach, for each measurement that has one."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from operator import itemgetter

import msgspec

from workbench.analysis.cache import BenchmarkAnalysis
from workbench.analysis.measurements import Measurement
from workbench.catalog import options_of
from workbench.catalog.reference import GpuModel, ReferenceFigure, find_model, name_words
from workbench.protocol.events import Device
from workbench.protocol.labels import key_matches

_FULL_COLLECTIVE_BYTES = 1 << 30
_PCIE_LANE_GB_S = {3: 0.985, 4: 1.969, 5: 3.938, 6: 7.563}
_PCIE_PAYLOAD_SHARE = 0.8  # healthy A100s and H100s copy at 82% and 81% of their link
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
        if len(measurement.nodes) > 1 or node.on_cpu or not self._at_full_size(measurement):
            return None
        device = node.devices.get(min(node.devices, default=0) if measurement.gpu is None else measurement.gpu)
        if device is None or device.mig or device.virtualization == "vgpu":
            return None
        if measurement.component == "network":
            return self._port_rate(measurement.node)
        card = device.model, device.pci_device_id, device.default_power_limit_w, device.max_pcie_gen
        key = (*card, device.max_pcie_width, measurement.metric, measurement.labels)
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
        model = find_model(device.model, device.pci_device_id)
        if model and (measurement.component != "compute" or _same_power(model, device)):
            for key, figure in model.figures.items():
                if key_matches(key, measurement.metric, labels):
                    return figure if figure.value else None
        return _pcie_link(device) if measurement.component == "pcie" else None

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

    def _port_rate(self, name: str) -> ReferenceFigure | None:
        """One GPU's share of the node's fastest ports."""
        node = self._hardware.node(name)
        rates = list(node.port_gbit.values())
        fastest = max(rates, default=0)
        if not fastest or not node.usable_gpus:
            return None
        share = min(1.0, rates.count(fastest) / node.usable_gpus)
        return ReferenceFigure(fastest * share / 8, f"its ports' rate of {fastest:g} Gbit/s")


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


def _pcie_link(device: Device) -> ReferenceFigure | None:
    if device.max_pcie_gen not in _PCIE_LANE_GB_S or not device.max_pcie_width:
        return None
    # A Grace superchip reports a link of ×1, and copies over NVLink.
    if device.max_pcie_width < 8:
        return None
    gb_s = _PCIE_PAYLOAD_SHARE * _PCIE_LANE_GB_S[device.max_pcie_gen] * device.max_pcie_width
    link = f"PCIe Gen{device.max_pcie_gen} ×{device.max_pcie_width}"
    return ReferenceFigure(round(gb_s, 1), f"{_PCIE_PAYLOAD_SHARE:.0%} of {link}")
