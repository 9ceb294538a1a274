"""A long full load in which every result is checked."""

from typing import ClassVar, Self

from msgspec.structs import replace

from workbench.catalog.base import WRONG_RESULTS, MetricSpec, Neutral, Options, Positive, Whole
from workbench.catalog.gemm import MatrixSize


class BurnOptions(Options, kw_only=True, frozen=True):
    gives_rate: ClassVar[bool] = False
    metrics: ClassVar[tuple[MetricSpec, ...]] = (
        MetricSpec("burn_tflops", "TFLOP/s", "compute", simulated={"dtype=bf16": 258}, steady=True),
        WRONG_RESULTS,
    )

    size: MatrixSize = 8192
    seconds: Neutral[Positive] = 240.0
    seed: Neutral[Whole] = 1234

    @property
    def is_full_size(self) -> bool:
        return self.size >= 8192 and self.seconds >= 10

    def planned_seconds(self, devices: int) -> float:
        return self.seconds + 2

    def for_smoke(self) -> Self:
        return replace(self, size=min(self.size, 128), seconds=min(self.seconds, 1.0))

    def lower_memory_flag(self) -> str | None:
        return f"--size={self.size // 32 * 16}" if self.size > 16 else None
