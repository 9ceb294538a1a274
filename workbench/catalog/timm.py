from typing import ClassVar, Literal, Self

from msgspec.structs import replace

from workbench.catalog.base import BatchedOptions, Count, Neutral, Positive, Precision, Whole

# Updating and exchanging this many weights takes a CPU seconds whatever the batch.
_SMALLER_MODELS = {
    **dict.fromkeys(("davit_large", "davit_huge", "davit_giant"), "davit_tiny"),
    "vit_large_patch32_224": "vit_small_patch32_224",
}


class TimmOptions(BatchedOptions, kw_only=True, frozen=True):
    ignored: ClassVar[tuple[str, ...]] = ("device", "data_dir", "dataset", "val_split")

    model: str
    batch_size: Count = 128  # on each device
    amp: bool = False
    amp_dtype: Literal["float16", "bfloat16"] = "float16"
    lr_base: Neutral[Positive] = 0.1
    epochs: Neutral[Count] = 300
    workers: Neutral[Whole] = 4
    seed: Neutral[Whole] = 42
    img_size: Count | None = None  # None is the model's own
    images: Count = 4096

    @property
    def precision(self) -> Precision:
        if not self.amp:
            return "tf32"
        return "tf32-fp16" if self.amp_dtype == "float16" else "tf32-bf16"

    def for_smoke(self) -> Self:
        return replace(
            self,
            model=_SMALLER_MODELS.get(self.model, self.model),
            batch_size=min(self.batch_size, 2),
            workers=min(self.workers, 1),
            img_size=min(self.img_size or 96, 96),
            images=min(self.images, 32),
        )
