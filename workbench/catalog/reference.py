"""What healthy GPUs reach, by model. Other tools measured these figures, and each names its source."""

import re
from collections.abc import Mapping, Sequence

import msgspec

_SUPERBENCH = "microsoft/superbench-results"
_AZURE = "Azure/AI-benchmarking-guide"
_FRYER = "huggingface/gpu-fryer"
_DCGM = "NVIDIA/DCGM"
_BOOK = "stas00/ml-engineering"

_GEMM, _BURN = "gemm_tflops/dtype=bf16", "burn_tflops/dtype=bf16"
_MEMORY, _HOST = "memory_gb_s", "host_to_device_gb_s"
_BUSBW = "busbw_gb_s/op=all_reduce/ranks=8"  # inside one node


class ReferenceFigure(msgspec.Struct, frozen=True):
    value: float
    source: str
    confirmed: bool = False  # by workbench's own test, on this model


class GpuModel(msgspec.Struct, frozen=True, kw_only=True):
    """`names` are alternatives: a GPU matches one if its name has every word of it."""

    name: str
    pci_ids: tuple[str, ...] = ()
    names: tuple[str, ...] = ()
    power_limit_w: float | None = None  # the default limit at which the compute figures hold
    peak_tflops: Mapping[str, float] = {}  # the datasheet's dense peak, by type
    figures: Mapping[str, ReferenceFigure] = {}  # by METRIC/LABEL=VALUE


def _figures(*rows: tuple[str, float, str]) -> dict[str, ReferenceFigure]:
    figures = {key: ReferenceFigure(value, source) for key, value, source in rows}
    if _GEMM in figures:
        figures[_BURN] = figures[_GEMM]
    return figures


def _half(tflops: float) -> dict[str, float]:
    return {"bf16": tflops, "fp16": tflops}


# The datasheet peaks are as stas00/ml-engineering lists them.
GPU_MODELS = (
    GpuModel(
        name="V100 SXM2",
        pci_ids=("1db1", "1db5"),
        names=("V100 SXM2",),
        power_limit_w=300,
        peak_tflops={"fp16": 125},
        figures=_figures((_MEMORY, 810, _DCGM)),
    ),
    GpuModel(
        name="A100 SXM 40GB",
        pci_ids=("20b0",),
        names=("A100 SXM4 40GB",),
        power_limit_w=400,
        peak_tflops=_half(312),
        figures=_figures((_GEMM, 266, _SUPERBENCH), (_HOST, 25.9, _SUPERBENCH), (_BUSBW, 235, _SUPERBENCH)),
    ),
    GpuModel(
        name="A100 SXM 80GB",
        pci_ids=("20b2",),
        names=("A100 SXM4 80GB",),
        power_limit_w=400,
        peak_tflops=_half(312),
        figures=_figures(
            (_GEMM, 261, _SUPERBENCH), (_MEMORY, 1610, _AZURE), (_HOST, 25.9, _SUPERBENCH), (_BUSBW, 236, _SUPERBENCH)
        ),
    ),
    GpuModel(
        name="A100 PCIe 40GB",
        pci_ids=("20f1",),
        names=("A100 PCIe 40GB",),
        peak_tflops=_half(312),
        figures=_figures((_GEMM, 224, _FRYER), (_MEMORY, 1293, _DCGM)),
    ),
    GpuModel(
        name="A100 PCIe 80GB",
        pci_ids=("20b5",),
        names=("A100 PCIe 80GB",),
        power_limit_w=300,
        peak_tflops=_half(312),
        figures=_figures((_MEMORY, 1495, _DCGM)),
    ),
    # With NVLS these two reach a busbw of 479 and 480. Running without it is no fault, so the bar is the lower figure.
    GpuModel(
        name="H100 SXM",
        pci_ids=("2330",),
        names=("H100 80GB HBM3", "H100 SXM", "H100 SXM5"),
        power_limit_w=700,
        peak_tflops=_half(989),
        figures=_figures((_GEMM, 730, _FRYER), (_MEMORY, 2900, _AZURE), (_HOST, 51, _AZURE), (_BUSBW, 367, _BOOK)),
    ),
    GpuModel(
        name="H200",
        pci_ids=("2335",),
        names=("H200",),
        power_limit_w=700,
        peak_tflops=_half(989),
        figures=_figures((_GEMM, 730, _FRYER), (_MEMORY, 4010, _AZURE), (_HOST, 52, _AZURE), (_BUSBW, 367, _BOOK)),
    ),
    GpuModel(
        name="H100 PCIe",
        pci_ids=("2331",),
        names=("H100 PCIe",),
        power_limit_w=350,
        peak_tflops=_half(756),
        figures=_figures((_MEMORY, 1639, _DCGM)),
    ),
    GpuModel(
        name="B200",
        pci_ids=("2901",),
        names=("B200",),
        power_limit_w=1000,
        peak_tflops=_half(2250),
        figures=_figures((_MEMORY, 5430, _DCGM), (_BUSBW, 838, _BOOK)),
    ),
    GpuModel(
        name="L40S",
        pci_ids=("26b9",),
        names=("L40S",),
        power_limit_w=350,
        peak_tflops=_half(362),
        figures=_figures((_MEMORY, 700, _DCGM)),
    ),
)
# A name with one of these words is another product than the name without it.
_VARIANTS = {"nvl", "mig"}


def find_model(name: str | None, pci_id: str | None = None, models: Sequence[GpuModel] = GPU_MODELS) -> GpuModel | None:
    """By PCI device id (four hex digits), and then by name, since names change with the driver."""
    if by_id := next((model for model in models if pci_id in model.pci_ids), None):
        return by_id
    words = name_words(name or "")
    for model in models:
        for wanted in map(name_words, model.names):
            if wanted <= words and not (words - wanted) & _VARIANTS:
                return model
    return None


def name_words(name: str) -> set[str]:
    """Whole words, so that A10 does not match A100."""
    return set(re.findall(r"[^\W_]+", name.lower()))
