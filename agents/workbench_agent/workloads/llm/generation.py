"""Generates tokens with a KV cache, one batch of requests at a time."""

import itertools
import time
from collections.abc import Iterator
from typing import Any

import torch
import transformers
from torch import Tensor

from workbench.catalog.language_models import BF16_BYTES
from workbench.catalog.llama import LlamaOptions
from workbench.protocol.events import Rate
from workbench_agent.worker.context import Failure, WorkerContext
from workbench_agent.worker.device import TorchDevice
from workbench_agent.worker.memory.check import check_memory
from workbench_agent.worker.memory.estimate import META, JobDevice, MemoryEstimate, estimate_memory
from workbench_agent.worker.step_timing import Step, Steps, measure
from workbench_agent.workloads.llm.model import build_llama, materialize


def run(job: WorkerContext, options: LlamaOptions) -> None:
    device = TorchDevice(job)
    device.require_bf16()
    check_memory(job, options, estimate)
    job.phase(f"building {options.label}")
    torch.manual_seed(options.seed)
    llama = build_llama(options.shape).eval()
    materialize(llama, device.torch)
    times: list[float] = []  # when the last requests were made, and when each of their tokens came

    def steps() -> Steps:
        while True:
            prompts = torch.randint(options.shape.vocabulary, (options.batch_size, options.prompt_tokens))
            times[:] = [time.perf_counter()]
            for tokens, logits in itertools.islice(generate(llama, prompts.to(device.torch)), options.new_tokens):
                tokens.cpu()  # a server sends each token on, so it waits for the device here too
                times.append(time.perf_counter())
                last_logits = logits
            if last_logits.isnan().any():
                raise Failure("The model's output became NaN; check the device.")
            yield Step(options.counted_tokens, None)

    def report_latency(_: Rate) -> None:
        asked, first, *_rest, last = times
        between_s = (last - first) / (options.new_tokens - 1)
        job.metric("time_to_first_token_ms", 1000 * (first - asked), model=options.label, batch=options.batch_size)
        job.metric("time_between_tokens_ms", 1000 * between_s, model=options.label, batch=options.batch_size)

    measure(job, steps(), device.synchronize, unit="tokens/s", on_rate=report_latency)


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
