"""Generates tokens with a KV cache, one batch of requests at a time."""

import functools
import itertools
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy
import torch
import transformers
from torch import Tensor

from workbench.catalog.language_models import BF16_BYTES
from workbench.catalog.llama import LlamaOptions
from workbench.protocol.events import Rate
from workbench_agent.worker import stopwatch
from workbench_agent.worker.context import Failure, WorkerContext
from workbench_agent.worker.device import TorchDevice
from workbench_agent.worker.memory.check import check_memory
from workbench_agent.worker.memory.estimate import META, JobDevice, MemoryEstimate, estimate_memory
from workbench_agent.worker.step_timing import Step, Steps, measure
from workbench_agent.worker.sustained import seconds_per_call
from workbench_agent.workloads.llm.fallbacks import prepare_largest_fitting, rate_unit, with_possible_mode
from workbench_agent.workloads.llm.model import build_llama, materialize
from workbench_agent.workloads.llm.static_decoder import StaticDecoder

Generate: TypeAlias = Callable[[Tensor], Iterator[tuple[Tensor, Tensor]]]
_COPY_BYTES = {"cuda": 2**30, "cpu": 2**26}  # of each buffer, to be far larger than a cache
_COPY_S = 0.2


def run(job: WorkerContext, asked: LlamaOptions) -> None:
    device = TorchDevice(job)
    device.require_bf16()
    copy_bytes_s = _copy_bytes_s(job, device)
    possible = with_possible_mode(job, device, asked)
    options, generate_from = prepare_largest_fitting(job, device, possible, lambda each: _prepare(job, device, each))
    job.metric("copy_gb_s", copy_bytes_s / 1e9, **options.metric_labels)
    waits_ms: list[float] = []  # for each token of the last requests

    def steps() -> Steps:
        while True:
            waits_ms[:] = _answer_requests(device, options, generate_from)
            yield Step(options.counted_tokens, None)

    def report_latency(_: Rate) -> None:
        first_ms, *between_ms = waits_ms
        mean_ms = statistics.fmean(between_ms)
        figures = {
            "time_to_first_token_ms": first_ms,
            "time_between_tokens_ms": mean_ms,
            "time_between_tokens_p99_ms": float(numpy.percentile(between_ms, 99)),
            "bandwidth_share": 100 * options.bytes_read_per_token / (mean_ms / 1000) / copy_bytes_s,
        }
        for name, value in figures.items():
            job.metric(name, value, **options.metric_labels)

    measure(job, steps(), device.synchronize, unit=rate_unit(asked, options), on_rate=report_latency)


def _copy_bytes_s(job: WorkerContext, device: TorchDevice) -> float:
    """The bandwidth of the device's memory, as the `memory` test measures it."""
    job.phase("measuring the memory's bandwidth")
    source = torch.randint(256, (_COPY_BYTES[device.kind] // 8,), device=device.torch)
    target = torch.empty_like(source)
    seconds = min(seconds_per_call(device, lambda: target.copy_(source), _COPY_S / 4, _COPY_S, windows=3))
    return 2 * source.nbytes / seconds


def _prepare(job: WorkerContext, device: TorchDevice, options: LlamaOptions) -> Generate:
    check_memory(job, options, estimate)
    job.phase(f"building {options.label}")
    device.reset_peak_memory()  # which returns the copy's buffers to the driver
    torch.manual_seed(options.seed)
    llama = build_llama(options.shape).eval()
    materialize(llama, device.torch)
    if options.mode == "eager":
        generate_from = functools.partial(generate, llama)
        if options.shrink_to_fit:
            _answer_requests(device, options, generate_from)
        return generate_from
    decoder = StaticDecoder(llama, options.batch_size, options.prompt_tokens, options.new_tokens)
    job.phase("compiling")
    started = time.perf_counter()
    decoder.compile(graphed=device.is_cuda)
    job.metric("compile_s", time.perf_counter() - started, **options.metric_labels)
    return decoder.generate


def _answer_requests(device: TorchDevice, options: LlamaOptions, generate_from: Generate) -> list[float]:
    """One batch. Returns the milliseconds that each token took to reach the host's memory after the one before."""
    prompts = torch.randint(options.shape.vocabulary, (options.batch_size, options.prompt_tokens))
    moments = [stopwatch.now(device)]
    for tokens, logits in itertools.islice(generate_from(prompts.to(device.torch)), options.new_tokens):
        # Eager mode waits for each token, as a plain server does. Compiled mode queues the next step meanwhile.
        tokens.to("cpu", non_blocking=options.mode == "compiled")
        moments.append(stopwatch.now(device))
        last_logits = logits
    device.synchronize()
    if last_logits.isnan().any():
        raise Failure("The model's output became NaN; check the device.")
    return [stopwatch.elapsed_us(start, end) / 1000 for start, end in itertools.pairwise(moments)]


@torch.no_grad()
def generate(llama: Any, prompts: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Each next token of every prompt, chosen greedily, with its logits. After the prompt, a pass sees one token."""
    cache = transformers.DynamicCache(config=llama.config)
    tokens = prompts
    while True:
        # By position: transformers is renaming the cache's argument, and it ignores a name that it does not know.
        logits = llama(tokens, None, None, cache, use_cache=True, logits_to_keep=1).logits
        tokens = logits.argmax(dim=-1)
        yield tokens, logits


def estimate(options: LlamaOptions, target: JobDevice) -> MemoryEstimate:
    """The pass over the prompts takes the most. One layer shows it, since none keeps more than its keys and values."""
    prompts = torch.empty(options.batch_size, options.prompt_tokens, dtype=torch.long, device=META)
    prefill = estimate_memory(
        lambda: build_llama(options.shape._replace(layers=1)),
        lambda llama: next(generate(llama, prompts))[1],
        copies=1,
        on_gpu=target.on_gpu,
    )
    return MemoryEstimate(BF16_BYTES * options.shape.parameters + options.cache_bytes, prefill.step_bytes)
