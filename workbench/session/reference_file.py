"""The file that `--reference` reads: what healthy GPUs of each model should reach."""

import math
import re
from pathlib import Path

import msgspec

from workbench.catalog import WORKLOADS
from workbench.catalog.gemm import DTYPES
from workbench.catalog.reference import GpuModel, ReferenceFigure, name_words
from workbench.protocol.errors import InputError
from workbench.protocol.labels import parse_labels
from workbench.suite.errors import nearest, repr_short
from workbench.suite.reading import read_mapping

_PCI_ID = re.compile(r"pci:([0-9a-f]{4})", re.IGNORECASE)
_LABEL = re.compile(r"[^=/]+=[^=/]+")
_METRICS = {
    "busbw_gb_s",
    *(spec.name for each in WORKLOADS.values() for spec in each.options.metrics if spec.component),
}


def read_reference(path: Path) -> list[GpuModel]:
    models = [_model(str(name), figures, path) for name, figures in read_mapping(path).items()]
    if not models:
        raise InputError(f"{path} has no figures: write a GPU's name, and its metrics indented under it.")
    return models


def _model(name: str, figures: object, path: Path) -> GpuModel:
    if not isinstance(figures, dict) or not figures or not name_words(name):
        raise InputError(f"{path}: {name!r} has no figures; write a GPU's name, and its metrics indented under it.")
    pci_id = _PCI_ID.fullmatch(name)
    return GpuModel(
        name=name,
        pci_ids=(pci_id[1].lower(),) if pci_id else (),
        names=() if pci_id else (name,),
        figures={str(key): _figure(str(key), value, path) for key, value in figures.items()},
    )


def _figure(key: str, value: object, path: Path) -> ReferenceFigure:
    metric, *labels = key.split("/")
    if metric not in _METRICS:
        raise InputError(f"{path}: no test measures {metric!r}; {nearest(metric, _METRICS)}.")
    if not all(map(_LABEL.fullmatch, labels)):
        raise InputError(f"{path}: {key!r} is not understood; write labels as in gemm_tflops/dtype=bf16.")
    dtype = parse_labels(key).get("dtype")
    if metric == "gemm_tflops" and dtype is None:
        raise InputError(f"{path}: {key!r} differs by type; name one, as in gemm_tflops/dtype=bf16.")
    if metric.endswith("_tflops") and dtype is not None and dtype not in DTYPES:
        raise InputError(f"{path}: there is no type {dtype!r}; {nearest(dtype, DTYPES)}.")
    try:
        number = msgspec.convert(value, float, strict=False)
    except msgspec.ValidationError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise InputError(f"{path}: {key} is {repr_short(value)}; give a plain number, or 0 for no reference.")
    return ReferenceFigure(number, path.name, confirmed=True)
