"""Work captured once as a CUDA graph, and then launched with one call."""

import functools
import warnings
from collections.abc import Callable

import torch


def warm_up_and_capture(
    work: Callable[[], None], before_capture: Callable[[], None] = lambda: None
) -> Callable[[], None]:
    """Does `work` once, so that what it sets up lazily exists. The capture that follows runs nothing."""
    stream = _side_stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream), warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*capturable=True")  # the optimizer's, on a step outside a graph
        work()
    torch.cuda.synchronize()
    before_capture()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        work()
    return graph.replay


def held_mib() -> float:
    """Tensors, and the whole of each graph's pool: a replay uses its blocks without the allocator counting them."""
    held = sum(
        segment["allocated_size" if tuple(segment["segment_pool_id"]) == (0, 0) else "total_size"]
        for segment in torch.cuda.memory_snapshot()  # type: ignore[no-untyped-call]
    )
    return float(held) / 2**20


@functools.cache
def _side_stream() -> torch.cuda.Stream:
    """cuBLAS keeps a workspace for every stream that it has met, which would add up over a sweep."""
    return torch.cuda.Stream()  # type: ignore[no-untyped-call]
