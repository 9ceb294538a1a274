"""A torchvision classifier in bf16 with DDP. milabench has it twice, with a different optimizer."""

from typing import ClassVar, Literal, Self

from msgspec.structs import replace

from workbench.catalog.base import BatchedOptions, Count, Neutral, Whole
from workbench.catalog.torchvision import Loader, TorchvisionOptions


class TorchvisionDdpOptions(BatchedOptions, kw_only=True, frozen=True):
    optimizer: ClassVar[Literal["sgd", "adam"]] = "sgd"
    ignored: ClassVar[tuple[str, ...]] = ("data", "epochs")

    model: str
    batch_size: Count = 16  # on each device
    loader: Loader = "pytorch"
    image_size: Count = 224
    images: Count = 4096
    num_workers: Neutral[Whole] = 8
    seed: Neutral[Whole] = 1234

    @property
    def on_one_device(self) -> TorchvisionOptions:
        """The model and the data of each rank."""
        return TorchvisionOptions(**{name: getattr(self, name) for name in self.__struct_fields__})

    def for_smoke(self) -> Self:
        small = self.on_one_device.for_smoke()
        return replace(self, **{name: getattr(small, name) for name in self.__struct_fields__})


class LightningOptions(TorchvisionDdpOptions, kw_only=True, frozen=True):
    optimizer: ClassVar[Literal["sgd", "adam"]] = "adam"
