"""What the options of every workload are made of.

A field `batch_size` is the flag `--batch-size`. A type's description completes "must be ..." in an error.
"""

from typing import Annotated, Literal, Self, TypeAlias

import msgspec

Count: TypeAlias = Annotated[int, msgspec.Meta(ge=1, le=2**31, description="a whole number of 1 or more")]
Counts: TypeAlias = Annotated[
    tuple[Count, ...], msgspec.Meta(min_length=1, description="whole numbers of 1 or more, such as 64,256")
]
Whole: TypeAlias = Annotated[int, msgspec.Meta(ge=0, le=2**31, description="a whole number of 0 or more")]
Positive: TypeAlias = Annotated[float, msgspec.Meta(gt=0, le=1e9, description="a number above 0")]
Bytes: TypeAlias = Annotated[int, msgspec.Meta(ge=4, le=2**40, description="a size from 4 bytes to 1024G, such as 16M")]
Precision: TypeAlias = Literal["fp32", "fp16", "tf32", "tf32-fp16", "bf16", "tf32-bf16"]


class Options(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    def shrunk(self) -> Self:
        """The same work, small enough for a smoke run. Shrinking twice changes nothing more."""
        raise NotImplementedError

    def lighter(self) -> str | None:
        """A `--flag=value` that needs less memory, if there is one."""
        raise NotImplementedError


class TrainingOptions(Options, kw_only=True, frozen=True):
    batch_size: Count = 16
    precision: Precision = "fp32"
    num_workers: Whole = 8
    seed: Whole = 1234

    def lighter(self) -> str | None:
        return f"--batch-size={self.batch_size // 2}" if self.batch_size > 1 else None
