from typing import ClassVar, Self

from msgspec.structs import replace

from workbench.catalog.base import Count, Counts, Neutral, Options, Whole
from workbench.catalog.choices import chosen

_MODES = ("eager", "compiled")


class TicksOptions(Options, kw_only=True, frozen=True):
    gives_rate: ClassVar[bool] = False

    batch_sizes: Neutral[Counts] = (64, 256, 1024)
    modes: Neutral[str] = "eager"  # one name or a comma list
    grow: Neutral[bool] = False
    d_model: Count = 32
    ticks: Count = 256
    window: Count = 128  # K: ticks per backward pass and optimizer step
    repeat: Neutral[Count] = 3
    threads: Neutral[Whole] = 4  # 0 is the job's share of the cores
    seed: Neutral[Whole] = 1234

    def __post_init__(self) -> None:
        if self.ticks % self.window:
            raise ValueError(f"{self.ticks} ticks are not whole windows of {self.window}; change --ticks or --window")
        _ = self.mode_names  # it refuses unknown ones

    @property
    def mode_names(self) -> tuple[str, ...]:
        """Eager comes first, so that the compiler's memory is never in its peaks."""
        return tuple(sorted(chosen("--modes", self.modes, _MODES, {}), key=_MODES.index))

    def for_smoke(self) -> Self:
        sizes = tuple(sorted({min(size, 8) for size in self.batch_sizes} | {2}))
        return replace(self, batch_sizes=sizes, grow=False, d_model=min(self.d_model, 32), ticks=8, window=4, repeat=2)

    def lower_memory_flag(self) -> str | None:
        smallest = min(self.batch_sizes)
        return f"--batch-sizes={smallest // 2}" if smallest > 1 else None
