"""milabench's matrix products, as a rate."""

from typing import Annotated, Literal, Self

import msgspec
from msgspec.structs import replace

from workbench.catalog.base import Count, Neutral, Options
from workbench.protocol.jobs import ObservationWindows

Side = Annotated[int, msgspec.Meta(ge=16, le=2**24, multiple_of=16, description="a multiple of 16")]


class FlopsOptions(Options, kw_only=True, frozen=True):
    m: Side = 256  # an m × n matrix is multiplied by an n × n one
    n: Side = 256
    dtype: Literal["fp32", "bf16", "fp16", "fp8"] = "fp32"
    tf32: bool = False
    number: Neutral[Count] = 100  # pairs of products in an observation
    repeat: Neutral[Count] = 100  # observations

    @property
    def precision(self) -> str:
        return "tf32" if self.tf32 and self.dtype == "fp32" else self.dtype

    def windows(self, asked: ObservationWindows) -> ObservationWindows:
        return ObservationWindows(interval_steps=1, skip=1, stop=self.repeat - 1)

    def for_smoke(self) -> Self:
        return replace(
            self, m=min(self.m, 128), n=min(self.n, 128), number=min(self.number, 5), repeat=min(self.repeat, 3)
        )

    def lower_memory_flag(self) -> str | None:
        if self.m > self.n:
            return f"--m={self.m // 32 * 16}"
        return f"--n={self.n // 32 * 16}" if self.n > 16 else None
