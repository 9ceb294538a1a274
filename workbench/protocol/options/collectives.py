from typing import Annotated, Literal, Self

import msgspec
from msgspec.structs import replace

from workbench.protocol.options.base import Bytes, Count, Options, Whole


class CollectivesOptions(Options, kw_only=True, frozen=True):
    collective: Literal["all_reduce"] = "all_reduce"
    minbytes: Bytes = 1024
    maxbytes: Bytes = 64 * 2**20
    stepfactor: Annotated[int, msgspec.Meta(ge=2, le=2**31, description="a whole number of 2 or more")] = 2
    iters: Count = 20
    warmup_iters: Whole = 5

    def __post_init__(self) -> None:
        if self.minbytes > self.maxbytes:
            raise ValueError(f"--minbytes ({self.minbytes}) is above --maxbytes ({self.maxbytes}); change one of them")

    def shrunk(self) -> Self:
        return replace(
            self,
            minbytes=min(self.minbytes, 2**20),
            maxbytes=min(self.maxbytes, 2**20),
            iters=min(self.iters, 5),
            warmup_iters=min(self.warmup_iters, 1),
        )

    def lighter(self) -> str | None:
        return f"--maxbytes={self.maxbytes // 2}" if self.maxbytes // 2 >= self.minbytes else None
