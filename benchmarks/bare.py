"""The baselines: the same work with nothing of ours around it. Usage: bare.py training|allreduce N|textual."""

import statistics
import sys
import time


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


def textual() -> None:
    from textual.app import App, ComposeResult
    from textual.widgets import Static

    class Empty(App[None]):
        def compose(self) -> ComposeResult:
            yield Static("painted")

    Empty().run()


if __name__ == "__main__":
    {"training": training, "allreduce": allreduce, "textual": textual}[sys.argv[1]]()
