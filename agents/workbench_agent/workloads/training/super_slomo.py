"""Super SloMo: two U-Nets learn the frame between two others, by optical flow."""

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models import vgg

from workbench.catalog.super_slomo import SuperSlomoOptions
from workbench_agent.worker.context import WorkerContext
from workbench_agent.worker.device import TorchDevice
from workbench_agent.worker.memory.check import check_memory
from workbench_agent.worker.memory.estimate import META, JobDevice, MemoryEstimate, estimate_memory
from workbench_agent.worker.step_timing import Step, Steps, measure
from workbench_agent.workloads.training.loop_parts import repeated

_WIDTHS = (32, 64, 128, 256, 512, 512)
_KERNELS = (7, 5, 3, 3, 3, 3)
_UP_TO_CONV4_3 = 22


def run(job: WorkerContext, options: SuperSlomoOptions) -> None:
    device = TorchDevice(job)
    device.use_precision("fp32" if options.no_tf32 else "tf32")
    side, size = options.image_size, options.train_batch_size
    check_memory(job, options, estimate)
    torch.manual_seed(1234)
    job.phase("building Super SloMo")
    model = SuperSlomo(side).to(device.torch).train()
    optimizer = torch.optim.Adam([*model.flow.parameters(), *model.refiner.parameters()], options.init_learning_rate)
    samples = [(*(torch.rand(3, 3, side, side) * 2 - 1), torch.randint(1, 8, ()) / 8) for _ in range(size)]

    def steps() -> Steps:
        for batch in repeated(samples, options.num_workers):
            optimizer.zero_grad()
            loss = model.loss(*(tensor.to(device.torch) for tensor in batch))
            torch.autograd.backward(loss)
            optimizer.step()
            yield Step(size, loss.item())

    measure(job, steps(), device.synchronize)


def estimate(options: SuperSlomoOptions, target: JobDevice) -> MemoryEstimate:
    side, size = options.image_size, options.train_batch_size

    def loss(model: SuperSlomo) -> Tensor:
        frames = torch.empty(size, 3, side, side, device=META)
        return model.loss(frames, frames, frames, torch.empty(size, device=META))

    return estimate_memory(lambda: SuperSlomo(side), loss, copies=4, on_gpu=target.on_gpu)


class SuperSlomo(nn.Module):
    pixels: Tensor

    def __init__(self, side: int) -> None:
        super().__init__()
        self.flow = _UNet(6, 4)
        self.refiner = _UNet(20, 5)
        self.perception = vgg.make_layers(vgg.cfgs["D"])[:_UP_TO_CONV4_3].requires_grad_(False)
        axis = torch.arange(side, dtype=torch.float32)
        self.register_buffer("pixels", torch.stack(torch.meshgrid(axis, axis, indexing="xy")))

    def loss(self, first: Tensor, middle: Tensor, last: Tensor, time: Tensor) -> Tensor:
        """`middle` is the true frame at `time`, which runs from 0 at `first` to 1 at `last`."""
        t = time[:, None, None, None]
        forward_flow, backward_flow = self.flow(torch.cat([first, last], dim=1)).chunk(2, dim=1)
        to_first = t * t * backward_flow - (1 - t) * t * forward_flow
        to_last = (1 - t) * (1 - t) * forward_flow - (1 - t) * t * backward_flow
        from_first, from_last = self._warp(first, to_first), self._warp(last, to_last)
        refiner_input = torch.cat(
            [first, last, forward_flow, backward_flow, to_last, to_first, from_last, from_first], dim=1
        )
        first_change, last_change, visibility = self.refiner(refiner_input).split([2, 2, 1], dim=1)
        visible = visibility.sigmoid()
        first_weight, last_weight = (1 - t) * visible, t * (1 - visible)
        predicted = (
            first_weight * self._warp(first, to_first + first_change)
            + last_weight * self._warp(last, to_last + last_change)
        ) / (first_weight + last_weight)
        warped = (from_first, from_last, self._warp(first, backward_flow), self._warp(last, forward_flow))
        warping = sum(map(functional.l1_loss, warped, (middle, middle, last, first)))
        perceptual = functional.mse_loss(self.perception(predicted), self.perception(middle))
        smoothness = sum(flow.diff(dim=axis).abs().mean() for flow in (forward_flow, backward_flow) for axis in (2, 3))
        return 204 * functional.l1_loss(predicted, middle) + 102 * warping + 0.005 * perceptual + smoothness

    def _warp(self, frames: Tensor, flow: Tensor) -> Tensor:
        grid = 2 * (self.pixels + flow) / frames.shape[-1] - 1
        return functional.grid_sample(frames, grid.permute(0, 2, 3, 1), align_corners=False)


def _convolution(inputs: int, outputs: int, kernel: int = 3) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2), nn.LeakyReLU(0.1))


class _UNet(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.down = nn.ModuleList(
            _convolution(narrow, wide, kernel) + _convolution(wide, wide, kernel)
            for (narrow, wide), kernel in zip(itertools.pairwise((inputs, *_WIDTHS)), _KERNELS, strict=True)
        )
        up_widths = list(itertools.pairwise(reversed(_WIDTHS)))
        self.up = nn.ModuleList(_convolution(wide, narrow) for wide, narrow in up_widths)
        self.join = nn.ModuleList(_convolution(2 * narrow, narrow) for _, narrow in up_widths)
        self.head = _convolution(_WIDTHS[0], outputs)

    def forward(self, features: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for stage in self.down:
            skips.append(stage(functional.avg_pool2d(skips[-1], 2) if skips else features))
        features = skips.pop()
        for up, join in zip(self.up, self.join, strict=True):
            features = up(functional.interpolate(features, scale_factor=2, mode="bilinear"))
            features = join(torch.cat([features, skips.pop()], dim=1))
        outputs: Tensor = self.head(features)
        return outputs
