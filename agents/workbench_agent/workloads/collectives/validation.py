"""Values that each rank sends, and that every rank can predict, so that a collective's result is checked exactly."""

import functools
import math

import torch
from torch import Tensor

# A prime, so that a block delivered to the wrong offset shows.
_PERIOD = 16381
_CHUNK_ELEMENTS = _PERIOD * 64


def own(rank: int, dtype: torch.dtype) -> Tensor:
    """One period of a rank's values. None is 0, which therefore marks what was never delivered."""
    return _draw(rank, _exact_limit(dtype))


def addend(rank: int, ranks: int, dtype: torch.dtype) -> Tensor:
    """As `own`, but the ranks' sum is exact in any order. Where the type is too narrow for all, they take turns."""
    limit = _exact_limit(dtype)
    at_once = min(ranks, limit // 4)
    turns = math.ceil(ranks / at_once)
    return _draw(rank, limit // at_once) * (torch.arange(_PERIOD) % turns == rank % turns)


@functools.cache
def total(ranks: int, dtype: torch.dtype) -> Tensor:
    return functools.reduce(torch.add, (addend(rank, ranks, dtype) for rank in range(ranks)))


def fill(buffer: Tensor, period: Tensor) -> None:
    values = _tiled(period, buffer, 0)
    for chunk in torch.split(buffer, _CHUNK_ELEMENTS):
        chunk.copy_(values[: len(chunk)])


def count_wrong(buffer: Tensor, period: Tensor, offset: int = 0) -> int:
    """How many elements differ from those that `fill` puts at `offset` and on. By chunks, to need little memory."""
    expected = _bits(_tiled(period, buffer, offset))
    return sum(int((chunk != expected[: len(chunk)]).sum()) for chunk in torch.split(_bits(buffer), _CHUNK_ELEMENTS))


@functools.cache
def _exact_limit(dtype: torch.dtype) -> int:
    """Every whole number up to this one is exact in the type."""
    numbers = torch.arange(_PERIOD)
    exact = numbers.to(dtype).to(torch.int64) == numbers
    return int(exact.cumprod(0).sum()) - 1


def _draw(rank: int, highest: int) -> Tensor:
    # Plain arithmetic, since nodes with different torch versions need not share a random generator.
    mixed = torch.arange(_PERIOD) + rank * _PERIOD + 1
    for _ in range(3):
        mixed = (mixed ^ (mixed >> 15)) % 2**31 * 1_103_515_245 % (2**31 - 1)
    return mixed % highest + 1


def _tiled(period: Tensor, like: Tensor, offset: int) -> Tensor:
    count = min(len(like), _CHUNK_ELEMENTS)
    return period.roll(-offset).repeat(math.ceil(count / _PERIOD))[:count].to(like.dtype).to(like.device)


def _bits(values: Tensor) -> Tensor:
    """Not every type can be compared on every device, and its bits can."""
    return values.view({1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[values.itemsize])
