"""Contents for a buffer of 64-bit words, and a count of the words that no longer hold them."""

import torch

# Every bit is held at 0 and at 1, beside neighbours that are alike and that differ.
FIXED = (0, -1, 0x5555555555555555, ~0x5555555555555555)
_ODD = 0x2545F4914F6CDD1D


def distinct_words(count: int, first: int, device: torch.device) -> torch.Tensor:
    """A different value at each address, with all bits in use, so that a fault in addressing shows too."""
    return torch.arange(first, first + count, dtype=torch.int64, device=device).mul_(_ODD)


def count_wrong(words: torch.Tensor, expected: torch.Tensor | int) -> int:
    return int(torch.count_nonzero(words != expected).item())
