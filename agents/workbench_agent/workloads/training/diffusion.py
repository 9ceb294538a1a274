"""Trains Stable Diffusion 2's UNet, with its VAE and text encoder frozen. On several devices it runs with DDP."""

from collections.abc import Callable
from typing import Any

import diffusers
import torch
import transformers
from torch import Tensor, nn

from workbench.catalog.diffusion import DiffusionOptions
from workbench_agent.worker.context import WorkerContext
from workbench_agent.worker.device import TorchDevice
from workbench_agent.worker.memory.check import check_memory
from workbench_agent.worker.memory.estimate import META, JobDevice, MemoryEstimate, estimate_memory
from workbench_agent.worker.step_timing import Step, Steps, measure
from workbench_agent.workloads.training.loop_parts import MixedPrecision, repeated

_CAPTION_TOKENS = 77
_VOCABULARY = 49_408
_TIMESTEPS = 1000


def run(job: WorkerContext, options: DiffusionOptions) -> None:
    device = TorchDevice(job)
    device.require_bf16()
    precision = MixedPrecision(device, "bf16")
    check_memory(job, options, estimate)
    ranks = job.spec.world_size
    if ranks > 1:
        device.join_ranks()
    torch.manual_seed(options.seed + job.rank)
    job.phase("building Stable Diffusion 2")
    model = StableDiffusion(miniature=options.miniature).to(device.torch)
    optimizer = torch.optim.AdamW(model.unet.parameters(), lr=1e-4)
    replica = device.replicate(model.unet)
    side = options.resolution
    samples = [
        (torch.rand(3, side, side) * 2 - 1, torch.randint(_VOCABULARY, (_CAPTION_TOKENS,)))
        for _ in range(options.batch_size)
    ]

    def denoise(*inputs: Tensor) -> Any:
        with precision.autocast():
            return replica(*inputs)

    def steps() -> Steps:
        for images, captions in repeated(samples, options.num_workers):
            loss = model.loss(images.to(device.torch), captions.to(device.torch), denoise)
            precision.update(loss, optimizer)
            optimizer.zero_grad()
            yield Step(options.batch_size * ranks, loss.item())

    measure(job, steps(), device.synchronize)


def estimate(options: DiffusionOptions, target: JobDevice) -> MemoryEstimate:
    images = torch.empty(options.batch_size, 3, options.resolution, options.resolution, device=META)
    captions = torch.empty(options.batch_size, _CAPTION_TOKENS, dtype=torch.long, device=META)
    return estimate_memory(
        lambda: StableDiffusion(miniature=options.miniature),
        lambda model: model.loss(images.clone(), captions, model.unet),
        copies=4 + target.ddp_copies,
        on_gpu=target.on_gpu,
        precision="bf16",
    )


class StableDiffusion(nn.Module):
    def __init__(self, *, miniature: bool) -> None:
        super().__init__()
        text_width = 64 if miniature else 1024
        channels = (32, 32, 64, 64) if miniature else (320, 640, 1280, 1280)
        library: Any = diffusers
        self.unet = library.UNet2DConditionModel(
            block_out_channels=channels,
            attention_head_dim=(1, 1, 2, 2) if miniature else (5, 10, 20, 20),  # the number of heads, despite its name
            cross_attention_dim=text_width,
            use_linear_projection=True,
        )
        self.vae = library.AutoencoderKL(
            down_block_types=("DownEncoderBlock2D",) * 4,
            up_block_types=("UpDecoderBlock2D",) * 4,
            block_out_channels=(32,) * 4 if miniature else (128, 256, 512, 512),
            layers_per_block=2,
        )
        self.text_encoder = transformers.CLIPTextModel(
            transformers.CLIPTextConfig(
                vocab_size=_VOCABULARY,
                hidden_size=text_width,
                intermediate_size=4 * text_width,
                num_attention_heads=text_width // 64,
                num_hidden_layers=2 if miniature else 23,
                hidden_act="gelu",
            )
        )
        for frozen in (self.vae, self.text_encoder):
            frozen.requires_grad_(False).eval().bfloat16()
        self._scheduler = library.DDPMScheduler(
            _TIMESTEPS, beta_start=0.00085, beta_end=0.012, beta_schedule="scaled_linear"
        )

    def loss(self, images: Tensor, captions: Tensor, denoise: Callable[..., Any]) -> Tensor:
        """`denoise` is the UNet, with whatever wraps it. It learns the noise that was added to the images' latents."""
        latents = self.vae.encode(images.bfloat16()).latent_dist.sample() * self.vae.config.scaling_factor
        text = self.text_encoder(captions).last_hidden_state
        noise = torch.randn_like(latents)
        timesteps = torch.randint(_TIMESTEPS, (len(latents),), device=latents.device)
        noisy = self._scheduler.add_noise(latents, noise, timesteps)
        predicted = denoise(noisy.float(), timesteps, text.float()).sample
        return nn.functional.mse_loss(predicted.float(), noise.float())
