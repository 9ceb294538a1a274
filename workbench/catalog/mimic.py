from typing import ClassVar, Self

from msgspec.structs import replace

from workbench.catalog.base import BatchedOptions, Count, Neutral, Whole


class MimicOptions(BatchedOptions, kw_only=True, frozen=True):
    gives_rate: ClassVar[bool] = False

    model: str = "resnet50"
    batch_size: Count = 32  # on each device
    image_size: Count = 224
    iters: Neutral[Count] = 20
    warmup_iters: Neutral[Count] = 5  # at least one, since DDP's first step reduces with buckets that it then replaces
    dataset: Neutral[str] = "imagenet"  # only a label: the images are noise
    seed: Neutral[Whole] = 1234

    def __post_init__(self) -> None:
        if self.model.startswith("maxvit") and self.image_size != 224:
            raise ValueError(f"{self.model} divides the image into fixed windows; give it --image-size=224")

    def for_smoke(self) -> Self:
        return replace(
            self,
            batch_size=min(self.batch_size, 2),
            image_size=self.image_size if self.model.startswith("maxvit") else min(self.image_size, 96),
            iters=1,
            warmup_iters=1,
        )
