"""A torchvision classifier under bf16 autocast, with one DDP rank on each device."""

import torch

from workbench.catalog.ddp_classifier import TorchvisionDdpOptions
from workbench_agent.worker.context import WorkerContext
from workbench_agent.worker.device import TorchDevice
from workbench_agent.worker.memory.check import check_memory
from workbench_agent.worker.memory.estimate import JobDevice, MemoryEstimate
from workbench_agent.worker.step_timing import Step, Steps, measure
from workbench_agent.workloads.training.loop_parts import MixedPrecision
from workbench_agent.workloads.training.torchvision import build_model, estimate_classifier, image_batches


def run(job: WorkerContext, options: TorchvisionDdpOptions) -> None:
    device = TorchDevice(job)
    device.require_bf16()
    precision = MixedPrecision(device, "tf32-bf16" if device.is_cuda else "bf16")
    check_memory(job, options, estimate)
    ranks = job.spec.world_size
    if ranks > 1:
        device.join_ranks()
    torch.manual_seed(options.seed + job.rank)
    job.phase(f"building {options.model}")
    model = build_model(options.on_one_device).to(device.torch).train()
    optimizer_type = torch.optim.Adam if options.optimizer == "adam" else torch.optim.SGD
    optimizer = optimizer_type(model.parameters(), lr=1e-3)
    replica = device.replicate(model)
    batches = image_batches(job, options.on_one_device, device)

    def steps() -> Steps:
        for images, labels in batches:
            optimizer.zero_grad()
            with precision.autocast():
                loss = torch.nn.functional.cross_entropy(replica(images.to(device.torch)), labels.to(device.torch))
            precision.update(loss, optimizer)
            yield Step(options.batch_size * ranks, loss.item())

    measure(job, steps(), device.synchronize)


def estimate(options: TorchvisionDdpOptions, target: JobDevice) -> MemoryEstimate:
    copies = (4 if options.optimizer == "adam" else 2) + target.ddp_copies
    return estimate_classifier(options.on_one_device, target, copies=copies, precision="bf16")
