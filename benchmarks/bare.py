"""The baselines: the same work with nothing of ours around it.

Usage: bare.py training|allreduce N|gemm SECONDS|memory SECONDS|textual
"""

import statistics
import sys
import time
from collections.abc import Callable


def training() -> None:
    """Prints the time after each step of eight items, until it is stopped."""
    import torch
    from torchvision import models

    model = models.resnet18().train()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    images, labels = torch.randn(8, 3, 64, 64), torch.randint(1000, (8,))
    while True:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(images), labels)
        loss.item()
        torch.autograd.backward(loss)
        optimizer.step()
        print(time.time(), flush=True)


def allreduce() -> None:
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    buffer, times = torch.zeros(4 << 20), []
    for _ in range(5 + int(sys.argv[2])):
        start = time.perf_counter()
        dist.all_reduce(buffer)
        times.append(time.perf_counter() - start)
    # An iteration lasts as long as its slowest rank, as in our sweep.
    slowest = torch.tensor(times[5:])
    dist.all_reduce(slowest, dist.ReduceOp.MAX)
    print(1e3 * statistics.median(slowest.tolist()))
    dist.destroy_process_group()


def _seconds_per_call(operation: Callable[[], object]) -> float:
    def mean_over(seconds: float) -> float:
        start, calls = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < seconds:
            operation()
            calls += 1
        return elapsed / calls

    mean_over(0.3)
    return mean_over(float(sys.argv[2]))


def gemm() -> None:
    import torch

    left, right, result = (torch.randn(512, 512) for _ in range(3))
    print(2 * 512**3 / _seconds_per_call(lambda: torch.mm(left, right, out=result)) / 1e9)


def memory() -> None:
    import torch

    source, target = torch.randn(2**24), torch.empty(2**24)
    print(2 * source.nbytes / _seconds_per_call(lambda: target.copy_(source)) / 1e9)


def textual() -> None:
    from textual.app import App, ComposeResult
    from textual.widgets import Static

    class Empty(App[None]):
        def compose(self) -> ComposeResult:
            yield Static("painted")

    Empty().run()


if __name__ == "__main__":
    {each.__name__: each for each in (training, allreduce, gemm, memory, textual)}[sys.argv[1]]()
