"""Splits a training step's communication time into what the network must cost and what DDP adds.

After Zhang et al., "Is Network the Bottleneck of Distributed Training?" (arXiv 2006.10103).
"""

import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import NamedTuple

import torch
import torch.distributed as dist
from msgspec.structs import replace
from torch import Tensor
from torch._C._distributed_c10d import GradBucket
from torch.futures import Future
from torch.nn.parallel import DistributedDataParallel

from workbench.catalog.mimic import MimicOptions
from workbench.catalog.torchvision import TorchvisionOptions
from workbench.protocol.events import Mimic
from workbench_agent.worker.context import WorkerContext
from workbench_agent.worker.device import TorchDevice
from workbench_agent.worker.memory.check import check_memory
from workbench_agent.worker.memory.estimate import JobDevice, MemoryEstimate
from workbench_agent.worker.process_group import gather, process_group
from workbench_agent.worker.stopwatch import Moment, elapsed_us, now
from workbench_agent.workloads.mimic.gradient_trace import GradientReady, buckets
from workbench_agent.workloads.training.images import CLASSES
from workbench_agent.workloads.training.torchvision import build_model, estimate_classifier


class _Replay(NamedTuple):
    start_us: tuple[float, ...]
    end_us: tuple[float, ...]


def run(job: WorkerContext, options: MimicOptions) -> None:
    with process_group(job) as group:
        device = group.device
        vision = vision_options(job, options)

        def estimate(changed: MimicOptions, target: JobDevice) -> MemoryEstimate:
            # The weights and their gradients, the mimic's buffers, and DDP's buckets.
            return estimate_classifier(replace(vision, batch_size=changed.batch_size), target, 4, "fp32")

        check_memory(job, options, estimate)
        job.phase(f"building {vision.model}")
        torch.manual_seed(options.seed)
        training = _Training(build_model(vision), options, device)

        job.phase("tracing the backward pass")
        dist.barrier()
        alone_us = [each * 1e6 for each in _timed(lambda: training.step(training.model), options, device)]
        (single_step_us,) = _typical(device, [statistics.median(alone_us)])
        gradients, backward_us = _trace(training, options, device)

        job.phase("mimicking its allreduces")
        plan = buckets(gradients)
        replays = _mimic(plan, options, device)
        mimic_us = _slowest(device, [max(replay.end_us) for replay in replays])

        job.phase("training with DDP")
        framework_us, step_us = _framework(training, options, device)

    model_bytes = sum(weight.nbytes for weight in training.weights)
    reduced_bytes = sum(bucket.size_bytes for bucket in plan)
    scaled_mimic_us = mimic_us * (model_bytes / reduced_bytes)
    shown = min(replays, key=lambda replay: abs(max(replay.end_us) - mimic_us))
    job.emit(
        Mimic(
            model=vision.model,
            dataset=options.dataset,
            node_count=len(job.spec.nodes),
            ranks=job.spec.world_size,
            link_gbit=group.link_gbit,
            link_limited=group.link_gbit is not None,
            framework="ddp",
            model_bytes=model_bytes,
            reduced_bytes=float(reduced_bytes),
            missed_fraction=1 - reduced_bytes / model_bytes,
            mimic_us=mimic_us,
            scaled_mimic_us=scaled_mimic_us,
            framework_us=framework_us,
            overhead=framework_us / scaled_mimic_us - 1,
            batch_size=options.batch_size,
            backward_us=backward_us,
            single_step_us=single_step_us,
            step_us=step_us,
            scaling_factor=single_step_us / step_us,
            iters=options.iters,
            backend=device.backend,
            transport=group.transport,
            nodes=job.spec.nodes,
            gradient_ready_us=tuple(gradient.at_us for gradient in gradients),
            gradient_bytes=tuple(gradient.size_bytes for gradient in gradients),
            allreduce_start_us=shown.start_us,
            allreduce_end_us=shown.end_us,
            allreduce_bytes=tuple(bucket.size_bytes for bucket in plan),
            progress=1.0,
        )
    )


def vision_options(job: WorkerContext, options: MimicOptions) -> TorchvisionOptions:
    model = options.model
    if job.spec.work.smoke:
        # Every VGG holds over 500 MB whatever the batch. AlexNet is the smaller model of the same shape.
        model = "alexnet" if model.startswith("vgg") else TorchvisionOptions(model=model).for_smoke().model
    if model != options.model:
        job.note(f"In a smoke run, {model} stands in for {options.model}.", changes_work=True)
    return TorchvisionOptions(model=model, image_size=options.image_size, fixed_batch=True)


class _Training:
    """SGD on one batch that stays on the device, so that no loader is in any span."""

    def __init__(self, model: torch.nn.Module, options: MimicOptions, device: TorchDevice) -> None:
        device.tune_convolutions()
        self.model = model.to(device.torch).train()
        self.weights = [weight for weight in self.model.parameters() if weight.requires_grad]
        # The rate does not change a step's cost, unless it drives the values to infinity or the gradients to denormals.
        self._optimizer = torch.optim.SGD(self.weights, lr=1e-6)
        self._images = torch.randn(options.batch_size, 3, options.image_size, options.image_size, device=device.torch)
        self._labels = torch.randint(CLASSES, (options.batch_size,), device=device.torch)

    def step(
        self,
        model: torch.nn.Module,
        before_backward: Callable[[], object] = lambda: None,
        after_backward: Callable[[], object] = lambda: None,
    ) -> None:
        self._optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(self._images), self._labels)
        before_backward()
        torch.autograd.backward(loss)
        after_backward()
        self._optimizer.step()


def _trace(training: _Training, options: MimicOptions, device: TorchDevice) -> tuple[list[GradientReady], float]:
    """The gradients in the order that they come, and the length of the pass. Every rank gets the same answer."""
    passes: list[list[Moment]] = []
    sizes: list[int] = []

    def note(weight: Tensor) -> None:
        passes[-1].append(now(device))
        if len(passes) == 1:
            sizes.append(weight.nbytes)

    with ExitStack() as hooks:
        for weight in training.weights:
            hooks.enter_context(weight.register_post_accumulate_grad_hook(note))  # type: ignore[no-untyped-call]
        for _ in range(options.iters):
            training.step(training.model, lambda: passes.append([now(device)]), lambda: passes[-1].append(now(device)))
    device.synchronize()
    offsets = [[elapsed_us(start, moment) for moment in rest] for start, *rest in passes]
    *ready_us, backward_us = _typical(device, [statistics.median(same) for same in zip(*offsets, strict=True)])
    return [GradientReady(*gradient) for gradient in zip(ready_us, sizes, strict=True)], backward_us


def _mimic(plan: Sequence[GradientReady], options: MimicOptions, device: TorchDevice) -> list[_Replay]:
    buffers = [torch.zeros(bucket.size_bytes // 4, dtype=torch.float32, device=device.torch) for bucket in plan]
    replays = []
    for _ in range(options.warmup_iters + options.iters):
        _line_up(device)
        device.synchronize()
        origin, origin_s = now(device), time.perf_counter()
        starts, futures = [], []
        ends: list[list[Moment]] = [[] for _ in plan]
        for bucket, buffer, end in zip(plan, buffers, ends, strict=True):
            # Spinning would take the core from Gloo's threads. Deadlines keep one late waking from delaying the rest.
            time.sleep(max(0, origin_s + bucket.at_us / 1e6 - time.perf_counter()))
            starts.append(now(device))
            futures.append(_all_reduce(buffer, end, device))
        for future in futures:
            future.wait()
        device.synchronize()
        replays.append(
            _Replay(tuple(elapsed_us(origin, at) for at in starts), tuple(elapsed_us(origin, at) for (at,) in ends))
        )
    return replays[options.warmup_iters :]


def _framework(training: _Training, options: MimicOptions, device: TorchDevice) -> tuple[float, float]:
    """DDP's span from the start of the backward pass to the end of its last allreduce, and its whole step."""
    # The ranks built the same weights from one seed, and sending them again would cost a slow link another step.
    model = DistributedDataParallel(
        training.model, device_ids=[device.torch] if device.is_cuda else None, init_sync=False
    )
    passes: list[list[Moment]] = []
    ranks = dist.get_world_size()

    # What DDP does without a hook. Its backward pass returns later than this ends, after copying the buckets back.
    def average(_: None, bucket: GradBucket) -> Future[Tensor]:
        return _all_reduce(bucket.buffer().div_(ranks), passes[-1], device)

    def begin() -> None:
        _line_up(device)
        passes.append([now(device)])

    model.register_comm_hook(None, average)
    seconds = _timed(lambda: training.step(model, begin), options, device)
    spans = [max(elapsed_us(start, end) for end in ends) for start, *ends in passes[options.warmup_iters :]]
    return _slowest(device, spans), _slowest(device, [each * 1e6 for each in seconds])


def _all_reduce(buffer: Tensor, ends: list[Moment], device: TorchDevice) -> Future[Tensor]:
    def finish(_: object) -> Tensor:
        # On CUDA this runs at once, on a stream that waits for the allreduce.
        ends.append(now(device))
        return buffer

    future: Future[Tensor] = dist.all_reduce(buffer, async_op=True).get_future().then(finish)
    return future


def _line_up(device: TorchDevice) -> None:
    """Keeps the wait for a late rank out of a span. Unlike a barrier, it lets the host queue ahead of a GPU."""
    dist.all_reduce(torch.zeros(1, device=device.torch))


def _timed(step: Callable[[], None], options: MimicOptions, device: TorchDevice) -> list[float]:
    return device.time_each(step, options.warmup_iters + options.iters)[options.warmup_iters :]


def _typical(device: TorchDevice, own: Sequence[float]) -> list[float]:
    """The median over the ranks, so that one slow device does not flatter the scaling factor."""
    return [statistics.median_low(same) for same in zip(*gather(device, own), strict=True)]


def _slowest(device: TorchDevice, own: Sequence[float]) -> float:
    """The median over steps of the slowest rank's time."""
    return float(statistics.median(map(max, zip(*gather(device, own), strict=True))))
