"""What the training workloads share: mixed precision, and the data loader."""

from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from workbench.protocol.options.base import Precision, TrainingOptions
from workbench_agent.workloads.device import Device
from workbench_agent.workloads.job import Job


class MixedPrecision:
    def __init__(self, device: Device, precision: Precision) -> None:
        self._kind = device.torch.type
        self._half = device.use_precision(precision)
        self._scaler = torch.GradScaler(self._kind, enabled=self._half is torch.float16)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self._kind, dtype=self._half, enabled=self._half is not None)

    def update(self, loss: torch.Tensor, optimizer: torch.optim.Optimizer) -> None:
        torch.autograd.backward(self._scaler.scale(loss))
        self._scaler.step(optimizer)
        self._scaler.update()

    def report_skipped_updates(self, job: Job) -> None:
        """The scaler halves its 65,536 at each overflow and skips that update, which makes the step cheaper."""
        if self._scaler.get_scale() < 1:
            job.note("fp16 gradients kept overflowing, so the timed steps skipped optimizer updates.")


def loader(dataset: Dataset[Any], options: TrainingOptions, *, shuffle: bool) -> DataLoader[Any]:
    return DataLoader(
        dataset,
        batch_size=options.batch_size,
        shuffle=shuffle,
        num_workers=options.num_workers,
        # Workers restart each epoch inside the timed step. Any other method would import torch again each time.
        multiprocessing_context="fork" if options.num_workers else None,
    )
