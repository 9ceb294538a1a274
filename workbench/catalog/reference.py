"""What each model of GPU is, and what a healthy one reaches. The table itself is gpu_models.toml."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from functools import lru_cache
from importlib import resources
from typing import Any, Literal

import msgspec

from workbench.protocol.events import Device

_GEMM, _BURN, _MEMORY = "gemm_tflops/dtype=", "burn_tflops/dtype=", "memory_gb_s"
# Shares of a datasheet's peak that no healthy card falls under. One of 70 W sustains under half of its arithmetic.
_COMPUTE_FLOOR, _MEMORY_FLOOR = 0.3, 0.55


class ReferenceFigure(msgspec.Struct, frozen=True):
    value: float
    source: str
    confirmed: bool = False  # by workbench's own test, on this model
    warning_share: float = 0.9  # a result under this share of it is a finding
    error_share: float = 0.75


class GpuModel(msgspec.Struct, frozen=True, kw_only=True):
    """`names` are alternatives: a GPU matches one if its name has every word of it."""

    name: str
    pci_ids: tuple[str, ...] = ()
    subsystem_ids: tuple[str, ...] = ()  # if only these boards are meant
    names: tuple[str, ...] = ()
    form: Literal["card", "baseboard", "superchip"] = "card"  # a superchip's GPU does not reach its CPU over PCIe
    board_gpus: int | None = None  # on its largest board
    nvlinks: int | None = None  # that are up on its board, or with all its bridges
    power_limit_w: float | None = None  # the default limit at which the compute figures hold
    peak_tflops: Mapping[str, float] = {}  # dense, by type
    peak_memory_gb_s: float | None = None
    peak_source: str = "NVIDIA's datasheet"
    figures: Mapping[str, ReferenceFigure] = {}  # by METRIC/LABEL=VALUE


def _read_models() -> tuple[GpuModel, ...]:
    table = tomllib.loads(resources.files(__package__).joinpath("gpu_models.toml").read_text(encoding="utf-8"))
    return tuple(_model(row, table["sources"]) for row in table["models"])


def _model(row: dict[str, Any], sources: dict[str, Any]) -> GpuModel:
    """Where nobody's measurement is known, a floor under the datasheet's peak stands in."""
    model = msgspec.convert(row | {"figures": {}}, GpuModel)

    def floor(peak: float, share: float) -> ReferenceFigure:
        source = f"a floor of {share:.0%} of the peak in {model.peak_source}"
        return ReferenceFigure(round(share * peak, 1), source, warning_share=1)

    figures = {}
    if model.peak_memory_gb_s:
        figures[_MEMORY] = floor(model.peak_memory_gb_s, _MEMORY_FLOOR)
    dtype = next(iter(model.peak_tflops), None)
    if dtype:
        figures[_GEMM + dtype] = floor(model.peak_tflops[dtype], _COMPUTE_FLOOR)
    for key, (value, source) in row.get("figures", {}).items():
        figures[key] = ReferenceFigure(value, **sources[source])
    if dtype:
        figures[_BURN + dtype] = figures[_GEMM + dtype]
    return msgspec.structs.replace(model, figures=figures)


GPU_MODELS = _read_models()
# A name with one of these words is another product than the name without it.
_VARIANTS = {"nvl", "mig", "laptop", "d", "grid"}


def find_model(
    name: str | None,
    pci_id: str | None = None,
    models: Sequence[GpuModel] = GPU_MODELS,
    subsystem_id: str | None = None,
) -> GpuModel | None:
    """By PCI device id (four hex digits), and then by name, since names change with the driver."""
    for model in models:
        if pci_id in model.pci_ids and (not model.subsystem_ids or subsystem_id in model.subsystem_ids):
            return model
    words = name_words(name or "")
    for model in models:
        for wanted in map(name_words, model.names):
            if wanted <= words and not (words - wanted) & _VARIANTS:
                return model
    return None


def model_of(device: Device | None) -> GpuModel | None:
    """The shipped row that says how this GPU is built. A name tells the form better than an id does."""
    return _by_name_or_id(device.model, device.pci_device_id) if device else None


@lru_cache(maxsize=256)
def _by_name_or_id(name: str | None, pci_id: str | None) -> GpuModel | None:
    return find_model(name) or find_model(None, pci_id)


def name_words(name: str) -> set[str]:
    """Whole words, so that A10 does not match A100."""
    return set(re.findall(r"[^\W_]+", name.lower()))
