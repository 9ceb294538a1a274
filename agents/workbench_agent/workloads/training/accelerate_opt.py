"""OPT on random tokens, over all ranks: DDP, or FSDP where the suite asks for DeepSpeed's ZeRO stage 2."""

import math
from typing import Any

import torch
import transformers

from workbench.catalog.opt import OptOptions
from workbench_agent.worker.context import Failure, WorkerContext
from workbench_agent.worker.device import TorchDevice
from workbench_agent.worker.memory.check import check_memory
from workbench_agent.worker.memory.estimate import META, JobDevice, MemoryEstimate, estimate_memory
from workbench_agent.worker.step_timing import Step, Steps, measure
from workbench_agent.workloads.training.loop_parts import MixedPrecision

# The original resizes the embeddings from the config's 50,272 to its tokenizer's length.
VOCABULARY = 50_265
_SHAPES = {  # layers, width, heads
    "facebook/opt-125m": (12, 768, 12),
    "facebook/opt-350m": (24, 1024, 16),
    "facebook/opt-1.3b": (24, 2048, 32),
    "facebook/opt-2.7b": (32, 2560, 32),
    "facebook/opt-6.7b": (32, 4096, 32),
}
_MOST_OVERFLOWS = 40  # in a row; by then the scaler has gone from 65,536 to less than fp16 can hold


def run(job: WorkerContext, options: OptOptions) -> None:
    device = TorchDevice(job)
    precision = MixedPrecision(device, "fp16")
    if not job.spec.on_cpu:
        torch.set_num_threads(options.cpus_per_gpu)
    ranks = job.spec.world_size
    accumulation = options.gradient_accumulation_steps if options.use_deepspeed else 1
    if accumulation != options.gradient_accumulation_steps:
        job.note("Without use_deepspeed, gradient_accumulation_steps has no effect, as in milabench.")
    shape = (options.per_gpu_batch_size, options.sequence_length)
    check_memory(job, options, estimate)
    if ranks > 1 or options.use_deepspeed:
        device.join_ranks()
    job.phase(f"building {options.model_name}")
    torch.manual_seed(1234)  # the same on every rank, since each keeps its shard of its own copy
    with device.torch:
        model = build_model(options).train()
    if options.use_deepspeed:
        device.shard(model, model.model.decoder.layers, keep_gathered=True, half=precision.half)
    else:
        model = device.replicate(model)
    torch.manual_seed(1234 + job.rank)
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5, weight_decay=0)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, options.max_train_steps)

    def attempt() -> tuple[float, bool]:
        for _ in range(accumulation):
            tokens = torch.randint(VOCABULARY, shape).to(device.torch)
            # A sharded model is wholly in half precision, as DeepSpeed's is.
            with precision.autocast(enabled=not options.use_deepspeed):
                loss = _loss(model, tokens)
            value = loss.item()
            precision.backward(loss / accumulation)
        updated = precision.step(optimizer)
        optimizer.zero_grad()
        return value, updated

    def step() -> Step:
        # An update that the scaler skips takes its time and counts for nothing. All ranks skip the same ones.
        for _ in range(_MOST_OVERFLOWS):
            loss, updated = attempt()
            if updated:
                schedule.step()
            if updated or math.isnan(loss):
                return Step(options.per_gpu_batch_size * accumulation * ranks, loss)
        raise Failure(f"fp16 gradients overflowed {_MOST_OVERFLOWS} times in a row; check the devices.")

    steps: Steps = (step() for _ in range(options.max_train_steps))
    measure(job, steps, device.synchronize, more=f"--max_train_steps={options.max_train_steps * 10}")


def estimate(options: OptOptions, target: JobDevice) -> MemoryEstimate:
    # Weights, gradients and Adam's two moments. Shards come with the gathered weights, which on a GPU are in fp16.
    gathered = 0.5 if target.on_gpu else 1
    copies = gathered + 4 / target.ranks if options.use_deepspeed else 4 + target.ddp_copies
    tokens = torch.zeros(options.per_gpu_batch_size, options.sequence_length, dtype=torch.long, device=META)
    return estimate_memory(
        lambda: build_model(options), lambda model: _loss(model, tokens), copies, on_gpu=target.on_gpu, precision="fp16"
    )


def build_model(options: OptOptions) -> Any:
    layers, width, heads = _SHAPES[options.model_name]
    if options.width:
        width, heads = options.width, options.width // 64
    # This size alone normalises after each block, and has narrower embeddings.
    is_350m = options.model_name.endswith("350m")
    config = transformers.OPTConfig(
        vocab_size=VOCABULARY,
        num_hidden_layers=options.layers or layers,
        hidden_size=width,
        ffn_dim=4 * width,
        num_attention_heads=heads,
        word_embed_proj_dim=width // 2 if is_350m else width,
        do_layer_norm_before=not is_350m,
        use_cache=True,  # as in the original; without it, transformers waits for the device to look for packed texts
    )
    return transformers.OPTForCausalLM(config)


def _loss(model: torch.nn.Module, tokens: torch.Tensor) -> torch.Tensor:
    loss: torch.Tensor = model(input_ids=tokens, labels=tokens).loss
    return loss
