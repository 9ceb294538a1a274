"""Trains a language model on random tokens, with LoRA or in full. On several devices it is sharded with FSDP."""

import torch

from workbench.catalog.language_models import BF16_BYTES
from workbench.catalog.llm import LlmOptions
from workbench.catalog.reference import find_model
from workbench.protocol.events import Rate
from workbench_agent.worker.context import WorkerContext
from workbench_agent.worker.device import TorchDevice
from workbench_agent.worker.memory.check import check_memory
from workbench_agent.worker.memory.estimate import META, JobDevice, MemoryEstimate, estimate_memory
from workbench_agent.worker.process_group import gather
from workbench_agent.worker.step_timing import Step, Steps, measure
from workbench_agent.workloads.llm.model import NextTokenLoss, build_llama, materialize

_LEARNING_RATES = {"lora": 3e-4, "full": 2e-5}


def run(job: WorkerContext, options: LlmOptions) -> None:
    device = TorchDevice(job)
    device.require_bf16()
    check_memory(job, options, estimate)
    ranks = job.spec.world_size
    if ranks > 1:
        device.join_ranks()
    peak_tflops = _peak_tflops(job, device)
    job.phase(f"building {options.label}")
    torch.manual_seed(options.seed + job.rank)
    model = build_model(options, device, sharded=ranks > 1)
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=_LEARNING_RATES[options.method], fused=True)
    accumulation = options.gradient_accumulation_steps
    batch_shape = (options.batch_size, options.sequence_length + 1)

    def steps() -> Steps:
        while True:
            for _ in range(accumulation):
                loss = model(torch.randint(options.shape.vocabulary, batch_shape, device=device.torch))
                torch.autograd.backward(loss / accumulation)
            optimizer.step()
            optimizer.zero_grad()
            yield Step(ranks * accumulation * options.batch_size * options.sequence_length, loss.item())

    def report_flops(rate: Rate) -> None:
        tflops = rate.rate * options.flops_per_token / 1e12
        job.metric("model_tflops", tflops / ranks, model=options.label)
        if peak_tflops:
            job.metric("mfu", 100 * tflops / peak_tflops, model=options.label)

    measure(job, steps(), device.synchronize, unit="tokens/s", on_rate=report_flops)


def build_model(options: LlmOptions, device: TorchDevice, *, sharded: bool) -> NextTokenLoss:
    llama = build_llama(options.shape, options.adapter_rank)
    model = NextTokenLoss(llama).train()
    if sharded:
        device.shard(model, llama.model.layers, keep_gathered=False)
    materialize(llama, device.torch)
    return model


def estimate(options: LlmOptions, target: JobDevice) -> MemoryEstimate:
    shape = options.shape
    tokens = torch.empty(options.batch_size, options.sequence_length + 1, dtype=torch.long, device=META)
    # Each layer is recomputed in turn, so one of them shows the peak. The others only keep their input.
    # It is counted together with the loss, which errs on the high side.
    one_layer = estimate_memory(
        lambda: NextTokenLoss(build_llama(shape._replace(layers=1), options.adapter_rank), recompute=False),
        lambda model: model(tokens),
        copies=1,
        on_gpu=target.on_gpu,
    )
    inputs_bytes = BF16_BYTES * (shape.layers - 1) * options.batch_size * options.sequence_length * shape.width
    gathered_bytes = 0
    if target.ranks > 1:
        # FSDP keeps the embeddings whole, and one layer, with the buffers that it and the next are gathered into.
        # Their gradients are whole too until they are reduced.
        gathered_bytes = BF16_BYTES * (shape.embedding_weights + 3 * shape.layer_weights)
        if options.method == "full":
            gathered_bytes += BF16_BYTES * (shape.embedding_weights + 2 * shape.layer_weights)
    return MemoryEstimate(options.state_bytes // target.ranks, one_layer.step_bytes + inputs_bytes + gathered_bytes)


def _peak_tflops(job: WorkerContext, device: TorchDevice) -> float | None:
    """The datasheets' dense bf16 peak of all the job's GPUs together. None unless the reference table has each."""
    if not device.is_cuda:
        return None
    name = torch.cuda.get_device_name(device.torch)
    model = find_model(name)
    own = model.peak_tflops.get("bf16", 0.0) if model else 0.0
    peaks = [peak for (peak,) in gather(device, [own])] if job.spec.world_size > 1 else [own]
    if all(peaks):
        return sum(peaks)
    job.note(f"There is no MFU, since the reference table has no bf16 peak for {'one of its GPUs' if own else name}.")
    return None
