"""A device's own memory: how fast it copies, and whether it holds what is written."""

from typing import Annotated, ClassVar, Self

import msgspec
from msgspec.structs import replace

from workbench.catalog.base import WRONG_RESULTS, Bytes, MetricSpec, Neutral, Options, Positive

Share = Annotated[float, msgspec.Meta(ge=0, le=0.95, description="a share from 0 to 0.95")]


class MemoryOptions(Options, kw_only=True, frozen=True):
    gives_rate: ClassVar[bool] = False
    metrics: ClassVar[tuple[MetricSpec, ...]] = (
        MetricSpec("memory_gb_s", "GB/s", "memory", simulated={"": 1640}),
        WRONG_RESULTS,
    )

    size: Bytes = 2 * 2**30  # of each of the two buffers; the largest caches hold 256 MiB
    seconds: Neutral[Positive] = 5.0
    fill: Neutral[Share] = 0.9  # how much of a GPU's free memory the patterns cover; a CPU's cover twice `size`

    @property
    def is_full_size(self) -> bool:
        return self.size >= 2**30

    def planned_seconds(self, devices: int) -> float:
        return self.seconds + 5

    def for_smoke(self) -> Self:
        return replace(self, size=min(self.size, 2**22), seconds=min(self.seconds, 0.1), fill=min(self.fill, 0.02))

    def lower_memory_flag(self) -> str | None:
        return f"--size={self.size // 2}" if self.size > 8 else None
