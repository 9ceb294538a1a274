"""What one healthy simulated A100 gives in the workloads whose speed follows from their arithmetic."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from workbench.catalog import options_of
from workbench.catalog.diffusion import DiffusionOptions
from workbench.catalog.flops import FlopsOptions
from workbench.catalog.llama import LlamaOptions
from workbench.catalog.llm import LlmOptions
from workbench.protocol.events import Metric
from workbench.protocol.jobs import WorkloadSpec

_PEAK_TFLOPS = 312
_TRAINING_MFU = 0.42
_PREFILL_FLOPS_S = 200e12
_MEMORY_BYTES_S = 1.5e12
_LAUNCH_S_PER_LAYER = 0.7e-3  # eager decoding waits for the host
_GEMM_TFLOPS = {"fp32": 19, "tf32": 125, "bf16": 261, "fp16": 255}
_DIFFUSION_IMAGES_S = 24


class HealthyRate(NamedTuple):
    rate: float  # 0 for what an A100 cannot do
    unit: str
    has_loss: bool = True
    mem_bytes: int | None = None
    metrics: tuple[Metric, ...] = ()


def healthy_rate(work: WorkloadSpec) -> HealthyRate | None:
    kind = options_of(work.definition)
    if kind not in (LlmOptions, LlamaOptions, FlopsOptions, DiffusionOptions):
        return None
    options = msgspec.convert(work.options, kind)
    if isinstance(options, LlmOptions):
        return _training(options)
    if isinstance(options, LlamaOptions):
        return _generation(options)
    if isinstance(options, FlopsOptions):
        return HealthyRate(_GEMM_TFLOPS.get(options.precision, 0), "TFLOP/s", has_loss=False)
    return HealthyRate(_DIFFUSION_IMAGES_S, "items/s")


def at_speed(metric: Metric, speed: float) -> Metric:
    value = metric.value * speed if metric.higher_is_better else metric.value / speed
    return msgspec.structs.replace(metric, value=round(value, 3))


def _training(options: LlmOptions) -> HealthyRate:
    tflops = _TRAINING_MFU * _PEAK_TFLOPS
    metrics = _metrics(options, {"model_tflops": tflops, "mfu": 100 * _TRAINING_MFU})
    return HealthyRate(tflops * 1e12 / options.flops_per_token, "tokens/s", True, options.bytes_on_one_gpu(), metrics)


def _generation(options: LlamaOptions) -> HealthyRate:
    shape = options.shape
    reading_s = options.bytes_read_per_token / _MEMORY_BYTES_S
    between_s = max(reading_s, shape.layers * _LAUNCH_S_PER_LAYER if options.mode == "eager" else 0)
    first_s = max(between_s, 2 * shape.parameters * options.batch_size * options.prompt_tokens / _PREFILL_FLOPS_S)
    values = {"time_to_first_token_ms": 1000 * first_s, "time_between_tokens_ms": 1000 * between_s}
    metrics = _metrics(options, values)
    rate = options.counted_tokens / (first_s + (options.new_tokens - 1) * between_s)
    return HealthyRate(rate, "tokens/s", False, options.bytes_on_one_gpu(), metrics)


def _metrics(options: LlmOptions | LlamaOptions, values: Mapping[str, float]) -> tuple[Metric, ...]:
    labels = tuple(f"{name}={value}" for name, value in options.metric_labels.items())
    return tuple(
        Metric(
            metric=spec.name,
            value=values[spec.name],
            unit=spec.unit,
            higher_is_better=spec.higher_is_better,
            labels=labels,
        )
        for spec in options.metrics
        if spec.name in values
    )
