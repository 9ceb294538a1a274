"""When a backward pass gives its gradients, and how the mimic gathers them into allreduces."""

from collections.abc import Sequence
from typing import NamedTuple

_GATHER_US = 5000
_GATHER_BYTES = 64 * 2**20


class GradientReady(NamedTuple):
    """A gradient, or a bucket of them."""

    at_us: float  # from the start of the backward pass
    size_bytes: int


def buckets(gradients: Sequence[GradientReady]) -> list[GradientReady]:
    """A bucket closes with the gradient that comes 5 ms after the last bucket, or fills 64 MiB, or ends the pass."""
    closed: list[GradientReady] = []
    opened_us, size = 0.0, 0
    for count, gradient in enumerate(gradients, 1):
        size += gradient.size_bytes
        if gradient.at_us - opened_us >= _GATHER_US or size >= _GATHER_BYTES or count == len(gradients):
            closed.append(GradientReady(gradient.at_us, size))
            opened_us, size = gradient.at_us, 0
    return closed
