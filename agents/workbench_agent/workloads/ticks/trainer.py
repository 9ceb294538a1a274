"""The field model in training on B byte streams, a window of ticks at a time."""

import time
from collections.abc import Callable
from typing import TypeAlias

import torch
from torch import Tensor

from workbench.catalog import TicksOptions
from workbench_agent.worker.cuda_graph import warm_up_and_capture
from workbench_agent.worker.device import TorchDevice
from workbench_agent.workloads.ticks.field_model import FieldModel, byte_streams

Window: TypeAlias = Callable[[FieldModel, Tensor, Tensor], tuple[Tensor, Tensor]]


class StreamTrainer:
    """A window reads and writes the same three tensors each time, which is what lets a CUDA graph replay it."""

    def __init__(self, size: int, options: TicksOptions, device: TorchDevice, window: Window, *, graphed: bool) -> None:
        torch.manual_seed(options.seed)
        self.model = FieldModel(options.d_model).to(device.torch)
        self.loss = torch.zeros((), device=device.torch)  # the last window's
        self._field = torch.zeros(size, options.d_model, options.d_model, device=device.torch)
        self._rows = torch.zeros(options.window + 1, size, dtype=torch.int64, device=device.torch)
        self._optimizer = torch.optim.Adam(self.model.parameters(), lr=3e-3, capturable=graphed)
        length = options.window + options.repeat * options.ticks + 1
        self._bytes = byte_streams(size, length, options.seed).to(device.torch)
        self._position = 0
        self._window = window
        self._graphed = graphed
        self._replay: Callable[[], None] | None = None

    def warm_up(self) -> float:
        """Trains one window. Returns the seconds that capturing its graph then took."""
        self._load()
        if not self._graphed:
            self._train()
            return 0.0
        started: list[float] = []
        self._replay = warm_up_and_capture(self._train, lambda: started.append(time.perf_counter()))
        return time.perf_counter() - started[0]

    def advance(self, windows: int) -> None:
        for _ in range(windows):
            self._load()
            (self._replay or self._train)()

    def _load(self) -> None:
        self._rows.copy_(self._bytes[self._position : self._position + len(self._rows)])
        self._position += len(self._rows) - 1

    def _train(self) -> None:
        self._optimizer.zero_grad()
        field, loss = self._window(self.model, self._field, self._rows)
        torch.autograd.backward(loss)
        self._optimizer.step()
        self._field.copy_(field.detach())
        self.loss.copy_(loss.detach())
