from typing import Annotated, ClassVar, Literal, Self, TypeAlias

import msgspec
from msgspec.structs import replace

from workbench.catalog.base import BatchedOptions, Count, Integer, Neutral, Positive, Whole
from workbench.protocol.jobs import ObservationWindows

Dashed: TypeAlias = Annotated[
    str,
    msgspec.Meta(pattern=r"^[1-9]\d{0,9}(-[1-9]\d{0,9})*$", description="numbers joined by dashes, such as 512-512-64"),
]


def sizes(dashed: str) -> list[int]:
    return [int(size) for size in dashed.split("-")]


class DlrmOptions(BatchedOptions, kw_only=True, frozen=True):
    batch_flag: ClassVar[str] = "--mini-batch-size"
    ignored: ClassVar[tuple[str, ...]] = ("num_workers",)

    mini_batch_size: Count  # on all devices together
    arch_mlp_bot: Dashed
    arch_mlp_top: Dashed
    arch_embedding_size: Dashed
    arch_sparse_feature_size: Count
    num_indices_per_lookup: Count
    num_batches: Neutral[Count] = 1000
    arch_interaction_op: Literal["dot"] = "dot"
    data_generation: Literal["random"] = "random"
    learning_rate: Neutral[Positive] = 0.01
    numpy_rand_seed: Neutral[Whole] = 123
    enable_profiling: bool = False
    use_gpu: Neutral[bool] = False
    # These belong to progress lines and a test pass, which the original leaves out of its timing.
    print_freq: Neutral[Integer] = 1
    test_mini_batch_size: Neutral[Integer] = -1
    test_num_workers: Neutral[Integer] = -1

    def __post_init__(self) -> None:
        if not self.arch_mlp_bot.endswith(f"-{self.arch_sparse_feature_size}"):
            raise ValueError(
                f"--arch-mlp-bot must go from the dense width to --arch-sparse-feature-size "
                f"({self.arch_sparse_feature_size}); change one of them"
            )
        if sizes(self.arch_mlp_top)[-1] != 1:
            raise ValueError("--arch-mlp-top gives one probability; end it with -1")

    def windows(self, asked: ObservationWindows) -> ObservationWindows:
        """The original takes seconds to make a batch, so none of its windows holds two steps."""
        return replace(asked, interval_steps=asked.interval_steps or 1)

    def for_smoke(self) -> Self:
        rows = "-".join(str(min(size, 10_000)) for size in sizes(self.arch_embedding_size))
        return replace(self, mini_batch_size=min(self.mini_batch_size, 128), arch_embedding_size=rows)
