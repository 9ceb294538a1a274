"""Image classification with timm's default recipe, on one device or with DDP. Waiting for images is not timed."""

import difflib
from typing import Any

import timm
import torch
from timm.data.config import resolve_model_data_config
from timm.data.loader import create_loader, fast_collate
from timm.loss.cross_entropy import LabelSmoothingCrossEntropy
from timm.optim._optim_factory import create_optimizer_v2
from timm.scheduler.scheduler_factory import create_scheduler_v2

from workbench.catalog.timm import TimmOptions
from workbench_agent.worker.context import Failure, WorkerContext
from workbench_agent.worker.device import TorchDevice
from workbench_agent.worker.memory.check import check_memory
from workbench_agent.worker.memory.estimate import META, JobDevice, MemoryEstimate, estimate_memory
from workbench_agent.worker.step_timing import Mark, Step, Steps, measure
from workbench_agent.workloads.training.images import CLASSES, NoiseImages
from workbench_agent.workloads.training.loop_parts import MixedPrecision

# The timm of 2023 gave this model ImageNet-21k's head, and today's gives it none.
_CLASSES_IN_2023 = {"vit_large_patch32_224": 21_843}


def run(job: WorkerContext, options: TimmOptions) -> None:
    device = TorchDevice(job)
    precision = MixedPrecision(device, options.precision)
    device.tune_convolutions()
    ranks = job.spec.world_size
    check_memory(job, options, estimate)
    if ranks > 1:
        device.join_ranks()
    torch.manual_seed(options.seed + job.rank)
    job.phase(f"building {options.model}")
    model = build_model(options).to(device.torch).train()
    global_batch = options.batch_size * ranks
    # To timm, "sgd" is Nesterov's.
    optimizer = create_optimizer_v2(model, "sgd", options.lr_base * global_batch / 256, weight_decay=2e-5, momentum=0.9)
    schedule, _ = create_scheduler_v2(optimizer, "cosine", options.epochs, warmup_epochs=5, warmup_lr=1e-5)
    criterion = LabelSmoothingCrossEntropy(0.1)  # type: ignore[no-untyped-call]
    batches = _loader(job, options, model, device)
    replica = device.replicate(model)

    def steps() -> Steps:
        for epoch in range(options.epochs):
            schedule.step(epoch)
            if ranks > 1:
                batches.sampler.set_epoch(epoch)
            for images, labels in batches:
                yield Mark.START
                with precision.autocast():
                    loss = criterion(replica(images), labels)
                optimizer.zero_grad()
                precision.update(loss, optimizer)
                device.synchronize()  # as the original does after every step
                yield Step(global_batch, loss.item())

    measure(job, steps(), device.synchronize, more=f"--epochs={options.epochs * 10}")
    precision.report_skipped_updates(job)


def estimate(options: TimmOptions, target: JobDevice) -> MemoryEstimate:
    def loss(model: torch.nn.Module) -> torch.Tensor:
        logits: torch.Tensor = model(torch.empty(options.batch_size, *_input_size(model, options), device=META))
        return logits.sum()

    copies = 3 + target.ddp_copies
    return estimate_memory(
        lambda: build_model(options), loss, copies, on_gpu=target.on_gpu, precision=options.precision
    )


def build_model(options: TimmOptions) -> torch.nn.Module:
    # This also keeps out the names that timm would fetch from a hub.
    if ":" in options.model or not timm.is_model(options.model):
        nearest = difflib.get_close_matches(options.model, timm.list_models(), n=1, cutoff=0)[0]
        raise Failure(f"timm has no model named {options.model!r}; the nearest is {nearest}.")
    arguments: dict[str, Any] = {"num_classes": _CLASSES_IN_2023.get(options.model, CLASSES)}
    if options.img_size and getattr(timm.get_pretrained_cfg(options.model), "fixed_input_size", False):
        arguments["img_size"] = options.img_size
    return timm.create_model(options.model, **arguments)


def _input_size(model: torch.nn.Module, options: TimmOptions) -> tuple[int, int, int]:
    channels, height, width = resolve_model_data_config(model)["input_size"]  # type: ignore[no-untyped-call]
    return channels, options.img_size or height, options.img_size or width


def _loader(job: WorkerContext, options: TimmOptions, model: torch.nn.Module, device: TorchDevice) -> Any:
    ranks = job.spec.world_size
    # Partial batches are dropped, so with fewer images than this an epoch would have no step.
    images: Any = NoiseImages(job, max(options.images, options.batch_size * ranks))
    return create_loader(
        images,
        _input_size(model, options),
        options.batch_size,
        is_training=True,
        color_jitter=0.4,
        interpolation="random",
        num_workers=options.workers,
        distributed=ranks > 1,
        device=device.torch,
        collate_fn=_collate_in_shared_memory if options.workers else None,
        persistent_workers=options.workers > 0,
    )


def _collate_in_shared_memory(samples: list[Any]) -> tuple[torch.Tensor, ...]:
    """Left to the queue's own thread, a full /dev/shm loses the batch, and the training waits for it forever."""
    return tuple(tensor.share_memory_() for tensor in fast_collate(samples))  # type: ignore[no-untyped-call]
