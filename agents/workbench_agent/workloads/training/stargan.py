"""StarGAN: a critic that is updated every step, with a gradient penalty, and a generator every fifth."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from workbench.catalog.stargan import StarganOptions
from workbench_agent.worker.context import WorkerContext
from workbench_agent.worker.device import TorchDevice
from workbench_agent.worker.memory.check import check_memory
from workbench_agent.worker.memory.estimate import META, JobDevice, MemoryEstimate, estimate_memory
from workbench_agent.worker.step_timing import Step, Steps, measure
from workbench_agent.workloads.training.loop_parts import repeated

_CRITIC_STAGES = 6


def run(job: WorkerContext, options: StarganOptions) -> None:
    device = TorchDevice(job)
    device.use_precision("fp32")
    device.tune_convolutions()
    side = options.image_size
    check_memory(job, options, estimate)
    torch.manual_seed(1234)
    job.phase("building StarGAN")
    gan = StarGan(options).to(device.torch).train()
    critic_adam, generator_adam = (
        torch.optim.Adam(network.parameters(), lr=1e-4, betas=(0.5, 0.999)) for network in (gan.critic, gan.generator)
    )
    samples = [
        (torch.rand(3, side, side) * 2 - 1, torch.randint(2, (options.c_dim,)).float())
        for _ in range(options.batch_size)
    ]

    def update(loss: Tensor, optimizer: torch.optim.Optimizer) -> float:
        gan.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        return loss.item()

    def steps() -> Steps:
        for number, (images, labels) in enumerate(repeated(samples, options.num_workers), 1):
            batch = [tensor.to(device.torch) for tensor in (images, labels, labels[torch.randperm(len(labels))])]
            loss = update(gan.critic_loss(*batch), critic_adam)
            if number % options.n_critic == 0:
                # A NaN here reaches the critic's loss on the next step.
                update(gan.generator_loss(*batch), generator_adam)
            yield Step(options.batch_size, loss)

    measure(job, steps(), device.synchronize)


def estimate(options: StarganOptions, target: JobDevice) -> MemoryEstimate:
    def both_losses(gan: StarGan) -> Tensor:
        images = torch.empty(options.batch_size, 3, options.image_size, options.image_size, device=META)
        labels = torch.empty(options.batch_size, options.c_dim, device=META)
        torch.autograd.backward(gan.critic_loss(images, labels, labels))
        return gan.generator_loss(images, labels, labels)

    return estimate_memory(lambda: StarGan(options), both_losses, copies=4, on_gpu=target.on_gpu)


class StarGan(nn.Module):
    def __init__(self, options: StarganOptions) -> None:
        super().__init__()
        self.generator = _Generator(options.g_conv_dim, options.c_dim)
        self.critic = _Critic(options.d_conv_dim, options.c_dim, options.image_size)

    def critic_loss(self, real: Tensor, labels: Tensor, targets: Tensor) -> Tensor:
        real_score, logits = self.critic(real)
        fake = self.generator(real, targets).detach()
        fake_score, _ = self.critic(fake)
        blend = torch.rand(len(real), 1, 1, 1, device=real.device)
        interpolated = (blend * real + (1 - blend) * fake).requires_grad_()
        (gradient,) = torch.autograd.grad(self.critic(interpolated)[0].sum(), interpolated, create_graph=True)
        penalty = (gradient.flatten(1).norm(dim=1) - 1).square().mean()
        loss: Tensor = fake_score.mean() - real_score.mean() + _label_loss(logits, labels) + 10 * penalty
        return loss

    def generator_loss(self, real: Tensor, labels: Tensor, targets: Tensor) -> Tensor:
        fake = self.generator(real, targets)
        score, logits = self.critic(fake)
        cycle = functional.l1_loss(self.generator(fake, labels), real)
        loss: Tensor = -score.mean() + _label_loss(logits, targets) + 10 * cycle
        return loss


def _label_loss(logits: Tensor, labels: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(logits, labels, reduction="sum") / len(labels)


def _normalised(convolution: nn.Conv2d | nn.ConvTranspose2d) -> list[nn.Module]:
    norm = nn.InstanceNorm2d(convolution.out_channels, affine=True, track_running_stats=True)
    return [convolution, norm, nn.ReLU(inplace=True)]


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        first, second = (_normalised(nn.Conv2d(width, width, 3, padding=1, bias=False)) for _ in range(2))
        self.branch = nn.Sequential(*first, *second[:-1])

    def forward(self, features: Tensor) -> Tensor:
        return features.add(self.branch(features))


class _Generator(nn.Module):
    def __init__(self, width: int, labels: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *_normalised(nn.Conv2d(3 + labels, width, 7, padding=3, bias=False)),
            *_normalised(nn.Conv2d(width, 2 * width, 4, 2, 1, bias=False)),
            *_normalised(nn.Conv2d(2 * width, 4 * width, 4, 2, 1, bias=False)),
            *(_Residual(4 * width) for _ in range(6)),
            *_normalised(nn.ConvTranspose2d(4 * width, 2 * width, 4, 2, 1, bias=False)),
            *_normalised(nn.ConvTranspose2d(2 * width, width, 4, 2, 1, bias=False)),
            nn.Conv2d(width, 3, 7, padding=3, bias=False),
        )

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        planes = labels[:, :, None, None].expand(-1, -1, *images.shape[2:])
        return torch.tanh(self.layers(torch.cat([images, planes], dim=1)))


class _Critic(nn.Module):
    def __init__(self, width: int, labels: int, side: int) -> None:
        super().__init__()
        self.trunk = nn.Sequential()
        channels = 3
        for stage in range(_CRITIC_STAGES):
            self.trunk.extend([nn.Conv2d(channels, width << stage, 4, 2, 1), nn.LeakyReLU(0.01)])
            channels = width << stage
        self.realism = nn.Conv2d(channels, 1, 3, padding=1, bias=False)
        self.classifier = nn.Conv2d(channels, labels, side >> _CRITIC_STAGES, bias=False)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        features = self.trunk(images)
        return self.realism(features), self.classifier(features).flatten(1)
