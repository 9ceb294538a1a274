"""Large matrix products, in each floating-point type."""

from typing import Annotated, ClassVar, Self

import msgspec
from msgspec.structs import replace

from workbench.catalog.base import MetricSpec, Neutral, Options, Positive, Whole
from workbench.catalog.choices import chosen

DTYPES = ("fp32", "tf32", "bf16", "fp16", "fp8", "fp64")
MatrixSize = Annotated[int, msgspec.Meta(ge=16, le=2**16, multiple_of=16, description="a multiple of 16, up to 65536")]


class GemmOptions(Options, kw_only=True, frozen=True):
    gives_rate: ClassVar[bool] = False
    metrics: ClassVar[tuple[MetricSpec, ...]] = (
        MetricSpec(
            "gemm_tflops",
            "TFLOP/s",
            "compute",
            simulated={"dtype=fp32": 19, "dtype=tf32": 125, "dtype=bf16": 261, "dtype=fp16": 255, "dtype=fp64": 19},
        ),
    )

    dtype: Neutral[str] = ",".join(DTYPES)  # one name or a comma list; each is a metric of its own
    size: MatrixSize = 8192  # of all three dimensions
    seconds: Neutral[Positive] = 5.0  # measured, for each type
    warmup_seconds: Neutral[Positive] = 2.0
    seed: Neutral[Whole] = 1234

    def __post_init__(self) -> None:
        _ = self.dtypes  # it refuses unknown names

    @property
    def dtypes(self) -> tuple[str, ...]:
        return chosen("--dtype", self.dtype, DTYPES, {})

    @property
    def is_full_size(self) -> bool:
        return self.size >= 8192 and self.seconds >= 1

    def planned_seconds(self, devices: int) -> float:
        return len(self.dtypes) * (self.warmup_seconds + self.seconds)

    def for_smoke(self) -> Self:
        return replace(self, size=min(self.size, 128), seconds=min(self.seconds, 0.1), warmup_seconds=0.02)

    def lower_memory_flag(self) -> str | None:
        return f"--size={self.size // 32 * 16}" if self.size > 16 else None
