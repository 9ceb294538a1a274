"""Each device sends to the same device of another node, so that each uses its nearest network adapter."""

from typing import ClassVar, Self

from msgspec.structs import replace

from workbench.catalog.base import Bytes, Count, MetricSpec, Neutral, Options, Positive


class RailsOptions(Options, kw_only=True, frozen=True):
    gives_rate: ClassVar[bool] = False
    metrics: ClassVar[tuple[MetricSpec, ...]] = (MetricSpec("rail_gb_s", "GB/s", "network", simulated={"": 12.1}),)

    size: Bytes = 128 * 2**20
    seconds: Neutral[Positive] = 2.0  # for each direction
    partners: Neutral[Count] = 3  # rounds, each with another node; read by the scheduler

    @property
    def is_full_size(self) -> bool:
        return self.size >= 64 * 2**20

    def planned_seconds(self, devices: int) -> float:
        return 2.5 * self.seconds

    def for_smoke(self) -> Self:
        return replace(self, size=min(self.size, 2**20), seconds=min(self.seconds, 0.1))

    def lower_memory_flag(self) -> str | None:
        return f"--size={self.size // 2}" if self.size > 8 else None
