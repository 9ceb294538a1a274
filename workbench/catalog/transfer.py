"""Copies between the host and each GPU, and between neighbouring GPUs."""

from typing import ClassVar, Self

from msgspec.structs import replace

from workbench.catalog.base import WRONG_RESULTS, Bytes, MetricSpec, Neutral, Options, Positive


class TransferOptions(Options, kw_only=True, frozen=True):
    gives_rate: ClassVar[bool] = False
    metrics: ClassVar[tuple[MetricSpec, ...]] = (
        MetricSpec("host_to_device_gb_s", "GB/s", "pcie", simulated={"": 25.9}),
        MetricSpec("device_to_host_gb_s", "GB/s", "pcie", simulated={"": 25.5}),
        MetricSpec("peer_gb_s", "GB/s", "nvlink", simulated={"": 270}),
        WRONG_RESULTS,
    )

    size: Bytes = 512 * 2**20
    seconds: Neutral[Positive] = 0.6  # for each direction of each GPU

    @property
    def is_full_size(self) -> bool:
        return self.size >= 64 * 2**20

    def planned_seconds(self, devices: int) -> float:
        return devices * 4 * (1.2 * self.seconds + 0.2)

    def for_smoke(self) -> Self:
        return replace(self, size=min(self.size, 2**22), seconds=min(self.seconds, 0.05))

    def lower_memory_flag(self) -> str | None:
        return f"--size={self.size // 2}" if self.size > 8 else None
