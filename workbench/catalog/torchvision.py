from typing import ClassVar, Literal, Self, TypeAlias

from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from workbench.catalog.base import Count, Neutral, Positive, TrainingOptions

# Updating this many weights takes a CPU many seconds whatever the batch, so a smoke run takes a shallower sibling.
_SMALLER_MODELS = {
    **dict.fromkeys(("regnet_y_128gf", "regnet_y_32gf"), "regnet_y_1_6gf"),
    **dict.fromkeys(("convnext_large", "convnext_base"), "convnext_tiny"),
    **dict.fromkeys(("vit_h_14", "vit_l_16", "vit_l_32"), "vit_b_32"),
}
Loader: TypeAlias = Literal["pytorch", "torch", "synthetic_fixed", "synthetic_random"]  # the first two are the same


class TorchvisionOptions(TrainingOptions, kw_only=True, frozen=True):
    ignored: ClassVar[tuple[str, ...]] = ("data",)

    model: str
    lr: Neutral[Positive] = 0.01
    epochs: Neutral[Count] = 10
    synthetic_data: bool = False
    fixed_batch: bool = False
    no_stdout: Neutral[bool] = False  # silences the original's loss lines; we print none either way
    image_size: Count = 224
    images: Count = 4096
    # From milabench 1.0. Left unset, they are not sent, so that a job's options equal those in earlier recordings.
    loader: Loader | UnsetType = UNSET
    optim: Literal["channel_last"] | UnsetType = UNSET

    @property
    def is_synthetic(self) -> bool:
        return self.synthetic_data or self.fixed_batch or self.loader in ("synthetic_fixed", "synthetic_random")

    def __post_init__(self) -> None:
        if self.batch_size > self.images and not (self.is_synthetic or self.loader):
            raise ValueError(f"a batch of {self.batch_size} is more than the {self.images} images; raise --images")

    def for_smoke(self) -> Self:
        # MaxViT divides the image into windows that do not fit a smaller one.
        size = self.image_size if self.model.startswith("maxvit") else min(self.image_size, 96)
        return replace(
            self,
            model=_SMALLER_MODELS.get(self.model, self.model),
            batch_size=min(self.batch_size, 2),
            num_workers=min(self.num_workers, 1),
            images=min(self.images, 32),
            image_size=size,
        )
