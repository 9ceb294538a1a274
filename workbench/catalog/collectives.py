from collections.abc import Mapping
from typing import Annotated, ClassVar, Self

import msgspec
from msgspec.structs import replace

from workbench.catalog.base import Bytes, Count, Neutral, Options, Whole
from workbench.catalog.choices import chosen

OPERATIONS = ("all_reduce", "all_gather", "reduce_scatter", "broadcast", "all_to_all")
_DTYPES = (
    *("float32", "float16", "bfloat16", "float64", "float8_e4m3fn", "float8_e5m2"),
    *("int8", "uint8", "int32", "uint32", "int64", "uint64"),
)
# nccl-tests' names, where they are not torch's.
_OTHER_OPERATIONS: Mapping[str, str] = {"alltoall": "all_to_all"}
_OTHER_DTYPES: Mapping[str, str] = {
    "float": "float32",
    "half": "float16",
    "double": "float64",
    "f8e4m3": "float8_e4m3fn",
    "f8e5m2": "float8_e5m2",
}


class CollectivesOptions(Options, kw_only=True, frozen=True):
    gives_rate: ClassVar[bool] = False

    collective: Neutral[str] = "all_reduce"  # one name or a comma list, here and below
    datatype: Neutral[str] = "float"
    minbytes: Neutral[Bytes] = 1024
    maxbytes: Neutral[Bytes] = 64 * 2**20
    stepfactor: Neutral[Annotated[int, msgspec.Meta(ge=2, le=2**31, description="a whole number of 2 or more")]] = 2
    iters: Neutral[Count] = 20
    warmup_iters: Neutral[Whole] = 5
    pairwise: bool = False  # read by the scheduler

    def __post_init__(self) -> None:
        if self.minbytes > self.maxbytes:
            raise ValueError(f"--minbytes ({self.minbytes}) is above --maxbytes ({self.maxbytes}); change one of them")
        _ = self.operations, self.dtypes  # they refuse unknown names

    @property
    def operations(self) -> tuple[str, ...]:
        return chosen("--collective", self.collective, OPERATIONS, _OTHER_OPERATIONS)

    @property
    def dtypes(self) -> tuple[str, ...]:
        """By torch's names."""
        return chosen("--datatype", self.datatype, _DTYPES, _OTHER_DTYPES)

    def for_smoke(self) -> Self:
        return replace(
            self,
            minbytes=min(self.minbytes, 2**20),
            maxbytes=min(self.maxbytes, 2**20),
            iters=min(self.iters, 5),
            warmup_iters=min(self.warmup_iters, 1),
        )

    def lower_memory_flag(self) -> str | None:
        return f"--maxbytes={self.maxbytes // 2}" if self.maxbytes // 2 >= self.minbytes else None
