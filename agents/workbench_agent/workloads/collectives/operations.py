"""Each collective operation: its buffers, what they must hold afterwards, and nccl-tests' bus bandwidth factor."""

from typing import ClassVar

import torch
import torch.distributed as dist

from workbench_agent.workloads.collectives import validation as patterns

# Newer versions of torch renamed these two, and warn at each call by the old name.
_all_gather = getattr(dist, "all_gather_single", dist.all_gather_into_tensor)
_reduce_scatter = getattr(dist, "reduce_scatter_single", dist.reduce_scatter_tensor)


class Operation:
    """One operation on an array of `count` elements in all."""

    in_place: ClassVar[bool] = False
    sends_part: ClassVar[bool] = False
    receives_part: ClassVar[bool] = False

    def __init__(self, count: int, dtype: torch.dtype, device: torch.device) -> None:
        self.rank, self.ranks, self.dtype = dist.get_rank(), dist.get_world_size(), dtype
        self.part = count // self.ranks
        # Sums of zeros stay zeros however often they are repeated, where other values would overflow.
        self.sent = torch.zeros(self.part if self.sends_part else count, dtype=dtype, device=device)
        received = self.part if self.receives_part else count
        self.received = self.sent if self.in_place else torch.zeros(received, dtype=dtype, device=device)

    @classmethod
    def bus_factor(cls, ranks: int) -> float:
        return (ranks - 1) / ranks

    def __call__(self) -> None:
        raise NotImplementedError

    def check(self) -> int:
        """Runs once more on known values, and counts the wrong ones that this rank received."""
        self.received.zero_()
        patterns.fill(self.sent, self._values())
        self()
        return self._count_wrong()

    def _values(self) -> torch.Tensor:
        return patterns.own(self.rank, self.dtype)

    def _count_wrong(self) -> int:
        raise NotImplementedError

    def _count_wrong_parts(self, offset: int) -> int:
        return sum(
            patterns.count_wrong(part, patterns.own(sender, self.dtype), offset)
            for sender, part in enumerate(torch.split(self.received, self.part))
        )


class _AllReduce(Operation):
    in_place = True

    @classmethod
    def bus_factor(cls, ranks: int) -> float:
        return 2 * (ranks - 1) / ranks

    def __call__(self) -> None:
        dist.all_reduce(self.sent)

    def _values(self) -> torch.Tensor:
        return patterns.addend(self.rank, self.ranks, self.dtype)

    def _count_wrong(self) -> int:
        return patterns.count_wrong(self.received, patterns.total(self.ranks, self.dtype))


class _AllGather(Operation):
    sends_part = True

    def __call__(self) -> None:
        _all_gather(self.received, self.sent)

    def _count_wrong(self) -> int:
        return self._count_wrong_parts(0)


class _ReduceScatter(Operation):
    receives_part = True

    def __call__(self) -> None:
        _reduce_scatter(self.received, self.sent)

    def _values(self) -> torch.Tensor:
        return patterns.addend(self.rank, self.ranks, self.dtype)

    def _count_wrong(self) -> int:
        return patterns.count_wrong(self.received, patterns.total(self.ranks, self.dtype), self.rank * self.part)


class _Broadcast(Operation):
    in_place = True

    @classmethod
    def bus_factor(cls, ranks: int) -> float:
        return 1

    def __call__(self) -> None:
        dist.broadcast(self.sent, 0)

    def _values(self) -> torch.Tensor:
        return patterns.own(0, self.dtype) * (self.rank == 0)

    def _count_wrong(self) -> int:
        return patterns.count_wrong(self.received, patterns.own(0, self.dtype))


class _AllToAll(Operation):
    def __call__(self) -> None:
        dist.all_to_all_single(self.received, self.sent)

    def _count_wrong(self) -> int:
        return self._count_wrong_parts(self.rank * self.part)


OPERATIONS: dict[str, type[Operation]] = {
    "all_reduce": _AllReduce,
    "all_gather": _AllGather,
    "reduce_scatter": _ReduceScatter,
    "broadcast": _Broadcast,
    "all_to_all": _AllToAll,
}
