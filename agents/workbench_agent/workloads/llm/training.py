"""Trains a language model on random tokens, with LoRA or in full. On several devices it is sharded with FSDP."""

import time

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
from workbench_agent.workloads.llm.fallbacks import prepare_largest_fitting, rate_unit, with_possible_mode
from workbench_agent.workloads.llm.model import NextTokenLoss, build_llama, materialize
from workbench_agent.workloads.llm.recomputation import recompute_least

_LEARNING_RATES = {"lora": 3e-4, "full": 2e-5}


class Trainer:
    def __init__(self, options: LlmOptions, device: TorchDevice, *, sharded: bool) -> None:
        self._options, self._device = options, device
        self.model = build_model(options, device, sharded=sharded)
        trained = [weight for weight in self.model.parameters() if weight.requires_grad]
        self._optimizer = torch.optim.AdamW(trained, lr=_LEARNING_RATES[options.method], fused=True)

    def step(self) -> float:
        """Returns the last batch's loss."""
        options = self._options
        batch_shape = (options.batch_size, options.sequence_length + 1)
        for _ in range(options.gradient_accumulation_steps):
            loss = self.model(torch.randint(options.shape.vocabulary, batch_shape, device=self._device.torch))
            torch.autograd.backward(loss / options.gradient_accumulation_steps)
        self._optimizer.step()
        self._optimizer.zero_grad()
        return float(loss.item())


def run(job: WorkerContext, asked: LlmOptions) -> None:
    device = TorchDevice(job)
    device.require_bf16()
    ranks = job.spec.world_size
    if ranks > 1:
        device.join_ranks()
    peak_tflops = _peak_tflops(job, device)
    possible = with_possible_mode(job, device, asked)
    options, trainer = prepare_largest_fitting(job, device, possible, lambda each: _prepare(job, device, each))
    tokens = ranks * options.gradient_accumulation_steps * options.batch_size * options.sequence_length

    def steps() -> Steps:
        while True:
            yield Step(tokens, trainer.step())

    def report_flops(rate: Rate) -> None:
        tflops = rate.rate * options.flops_per_token / 1e12
        job.metric("model_tflops", tflops / ranks, **options.metric_labels)
        if peak_tflops:
            job.metric("mfu", 100 * tflops / peak_tflops, **options.metric_labels)

    measure(job, steps(), device.synchronize, unit=rate_unit(asked, options), on_rate=report_flops)


def _prepare(job: WorkerContext, device: TorchDevice, options: LlmOptions) -> Trainer:
    check_memory(job, options, estimate)
    job.phase(f"building {options.label}")
    torch.manual_seed(options.seed + job.rank)
    trainer = Trainer(options, device, sharded=job.spec.world_size > 1)
    if options.mode == "compiled":
        job.phase("compiling")
        started = time.perf_counter()
        trainer.model.compile_parts()
        trainer.step()
        compile_s = time.perf_counter() - started
        if options.recomputed_layers is None:
            job.phase("choosing the layers to recompute")
            recompute_least(job, device, trainer.model, trainer.step)
        job.metric("compile_s", compile_s, **options.metric_labels)
        job.metric("recomputed_layers", trainer.model.recomputed_layers, **options.metric_labels)
    elif options.shrink_to_fit:
        for _ in range(2):  # The second is the first with the optimizer's state.
            trainer.step()
    return trainer


def build_model(options: LlmOptions, device: TorchDevice, *, sharded: bool) -> NextTokenLoss:
    llama = build_llama(options.shape, options.adapter_rank)
    model = NextTokenLoss(llama, options.most_recomputed_layers).train()
    if sharded:
        device.shard(model, llama.model.layers, keep_gathered=False)
    materialize(llama, device.torch)
    return model


def estimate(options: LlmOptions, target: JobDevice) -> MemoryEstimate:
    """Of eager mode, which keeps more than compiled mode does."""
    shape = options.shape
    tokens = torch.empty(options.batch_size, options.sequence_length + 1, dtype=torch.long, device=META)

    def step_bytes(layers: int) -> int:
        def build() -> NextTokenLoss:
            llama = build_llama(shape._replace(layers=layers), options.adapter_rank)
            # Under LoRA the first layer finds no gradient for its input, and keeps less than the others do.
            llama.enable_input_require_grads()
            return NextTokenLoss(llama, recomputed_layers=0)

        return estimate_memory(build, lambda model: model(tokens), copies=1, on_gpu=target.on_gpu).step_bytes

    # Layers are recomputed in turn, so one of them shows the peak. The others only keep their input.
    # It is counted together with the loss, which errs on the high side.
    one_layer_bytes = step_bytes(1)
    recomputed = min(options.most_recomputed_layers, shape.layers - 1)
    kept_bytes = BF16_BYTES * recomputed * options.batch_size * options.sequence_length * shape.width
    if kept := shape.layers - 1 - recomputed:
        kept_bytes += kept * (step_bytes(2) - one_layer_bytes)
    gathered_bytes = 0
    if target.ranks > 1:
        # FSDP keeps the embeddings whole, and one layer, with the buffers that it and the next are gathered into.
        # Their gradients are whole too until they are reduced.
        gathered_bytes = BF16_BYTES * (shape.embedding_weights + 3 * shape.layer_weights)
        if options.method == "full":
            gathered_bytes += BF16_BYTES * (shape.embedding_weights + 2 * shape.layer_weights)
    return MemoryEstimate(options.state_bytes // target.ranks, one_layer_bytes + kept_bytes + gathered_bytes)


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
