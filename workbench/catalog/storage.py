"""A folder's storage, as training uses it: checkpoints, a shuffled dataset and small files."""

from typing import Annotated, ClassVar, Self

import msgspec
from msgspec.structs import replace

from workbench.catalog.base import WRONG_RESULTS, Bytes, MetricSpec, Neutral, Options, Positive

Files = Annotated[int, msgspec.Meta(ge=1, le=64, description="a whole number from 1 to 64")]


class StorageOptions(Options, kw_only=True, frozen=True):
    gives_rate: ClassVar[bool] = False
    metrics: ClassVar[tuple[MetricSpec, ...]] = (
        MetricSpec("storage_write_gb_s", "GB/s", "storage", simulated={"": 3.9}),
        MetricSpec("storage_read_gb_s", "GB/s", "storage", simulated={"": 6.6}),
        MetricSpec("storage_shuffled_gb_s", "GB/s", "storage", simulated={"": 2.8}),
        MetricSpec("storage_open_ms", "ms", "storage", higher_is_better=False, simulated={"": 0.011}),
        MetricSpec("storage_create_ms", "ms", "storage", higher_is_better=False, simulated={"": 0.06}),
        # Of one node on a shared file system, while the others wait.
        MetricSpec("storage_write_alone_gb_s", "GB/s", simulated={"": 3.1}),
        MetricSpec("storage_read_alone_gb_s", "GB/s", simulated={"": 4.2}),
        WRONG_RESULTS,
    )

    folder: Neutral[str | None] = None  # by default the agent's working folder, which is skipped if it cannot be used
    size: Neutral[Bytes] = 16 * 2**30  # at most, of each node's checkpoint
    files: Files = 8  # written and read at once
    seconds: Neutral[Positive] = 8.0  # at most, for writing the checkpoint; the other phases take their time from it

    def preloads(self) -> tuple[str, ...]:
        return ()

    def writes_in(self) -> str:
        return self.folder or "."

    def planned_seconds(self, devices: int) -> float:
        return 2.75 * self.seconds

    def for_smoke(self) -> Self:
        return replace(self, size=min(self.size, 2**25), seconds=min(self.seconds, 0.4))

    def lower_memory_flag(self) -> str | None:
        return f"--files={self.files // 2}" if self.files > 1 else None
