"""Image classification with any torchvision model. Loading the JPEGs is part of the timed step."""

import difflib
from collections.abc import Iterable, Iterator

import torch
from torchvision import models, transforms

from workbench.catalog.base import Precision
from workbench.catalog.torchvision import TorchvisionOptions
from workbench_agent.worker.context import Failure, WorkerContext
from workbench_agent.worker.device import TorchDevice
from workbench_agent.worker.memory.check import check_memory
from workbench_agent.worker.memory.estimate import META, JobDevice, MemoryEstimate, estimate_memory
from workbench_agent.worker.step_timing import Step, measure
from workbench_agent.workloads.training.images import CLASSES, NoiseImages
from workbench_agent.workloads.training.loop_parts import MixedPrecision, endless_loader, loader

Batch = tuple[torch.Tensor, torch.Tensor]


def run(job: WorkerContext, options: TorchvisionOptions) -> None:
    device = TorchDevice(job)
    precision = MixedPrecision(device, options.precision)
    check_memory(job, options, estimate)
    torch.manual_seed(options.seed)
    job.phase(f"building {options.model}")
    model = build_model(options).to(device.torch).train()
    layout = torch.preserve_format
    if options.optim == "channel_last":
        layout = torch.channels_last
        model.to(memory_format=layout)
    optimizer = torch.optim.SGD(model.parameters(), lr=options.lr)
    batches = image_batches(job, options, device)

    def steps() -> Iterator[Step]:
        for images, labels in batches:
            images, labels = images.to(device.torch, memory_format=layout), labels.to(device.torch)
            optimizer.zero_grad()
            with precision.autocast():
                loss = torch.nn.functional.cross_entropy(model(images), labels)
            # The original reads the loss here, which waits for the forward pass but leaves the backward one queued.
            step = Step(len(images), loss.item())
            precision.update(loss, optimizer)
            yield step

    measure(job, steps(), device.synchronize)
    precision.report_skipped_updates(job)


def estimate(options: TorchvisionOptions, target: JobDevice) -> MemoryEstimate:
    return estimate_classifier(options, target, copies=2, precision=options.precision)


def estimate_classifier(
    options: TorchvisionOptions, target: JobDevice, copies: int, precision: Precision
) -> MemoryEstimate:
    shape = (options.batch_size, 3, options.image_size, options.image_size)
    return estimate_memory(
        lambda: build_model(options),
        lambda model: model(torch.empty(shape, device=META)).sum(),
        copies,
        on_gpu=target.on_gpu,
        precision=precision,
    )


def build_model(options: TorchvisionOptions) -> torch.nn.Module:
    known = models.list_models(module=models)
    if options.model not in known:
        nearest = difflib.get_close_matches(options.model, known, n=1, cutoff=0)[0]
        raise Failure(f"torchvision has no classifier named {options.model!r}; the nearest is {nearest}.")
    arguments: dict[str, object] = {}
    if options.model.startswith("vit_"):
        arguments = {"image_size": options.image_size}
    elif options.model in ("googlenet", "inception_v3"):
        # Their side heads would make the output a tuple, and Inception's needs 299 pixels.
        arguments = {"aux_logits": False, "init_weights": False}
    model: torch.nn.Module = models.get_model(options.model, **arguments)
    return model


def image_batches(job: WorkerContext, options: TorchvisionOptions, device: TorchDevice) -> Iterable[Batch]:
    if options.is_synthetic:
        return _synthetic(options, device)
    transform = transforms.Compose(
        [
            transforms.RandomResizedCrop(options.image_size),
            transforms.RandomHorizontalFlip(),
            transforms.ToTensor(),
            transforms.Normalize(mean=[0.485, 0.456, 0.406], std=[0.229, 0.224, 0.225]),
        ]
    )
    images = NoiseImages(job, options.images, transform)
    if options.loader:
        return endless_loader(images, options.batch_size, options.num_workers, pinned=device.is_cuda)
    epoch = loader(images, options.batch_size, options.num_workers, shuffle=True)
    return (batch for _ in range(options.epochs) for batch in epoch)


def _synthetic(options: TorchvisionOptions, device: TorchDevice) -> Iterator[Batch]:
    shape = (options.batch_size, 3, options.image_size, options.image_size)
    while True:
        batch = torch.randn(shape, device=device.torch), torch.randint(CLASSES, shape[:1], device=device.torch)
        yield batch
        while options.fixed_batch or options.loader == "synthetic_fixed":
            yield batch
