"""What the training workloads share: mixed precision, and the data loader."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset, RandomSampler

from workbench.catalog.base import Precision
from workbench_agent.worker.context import WorkerContext
from workbench_agent.worker.device import TorchDevice


class MixedPrecision:
    def __init__(self, device: TorchDevice, precision: Precision) -> None:
        self._kind = device.kind
        self.half = device.use_precision(precision)
        self._scaler = torch.GradScaler(self._kind, enabled=self.half is torch.float16)

    def autocast(self, *, enabled: bool = True) -> torch.autocast:
        return torch.autocast(self._kind, dtype=self.half, enabled=enabled and self.half is not None)

    def update(self, loss: torch.Tensor, optimizer: torch.optim.Optimizer) -> None:
        self.backward(loss)
        self.step(optimizer)

    def backward(self, loss: torch.Tensor) -> None:
        torch.autograd.backward(self._scaler.scale(loss))

    def step(self, optimizer: torch.optim.Optimizer) -> bool:
        """False if the scaler skipped the update. Asking the scaler would wait for the device once more."""
        updates = []
        with optimizer.register_step_post_hook(lambda *_: updates.append(True)):
            self._scaler.step(optimizer)
        self._scaler.update()
        return bool(updates)

    def report_skipped_updates(self, job: WorkerContext) -> None:
        """The scaler halves its 65,536 at each overflow and skips that update, which makes the step cheaper."""
        if self._scaler.get_scale() < 1:
            job.note("fp16 gradients kept overflowing, so the timed steps skipped optimizer updates.")


def loader(dataset: Dataset[Any], batch_size: int, workers: int, *, shuffle: bool) -> DataLoader[Any]:
    return DataLoader(
        dataset,
        batch_size=batch_size,
        shuffle=shuffle,
        num_workers=workers,
        # Workers restart each epoch inside the timed step. Any other method would import torch again each time.
        multiprocessing_context="fork" if workers else None,
    )


def endless_loader(dataset: Dataset[Any], batch_size: int, workers: int, *, pinned: bool) -> DataLoader[Any]:
    """Draws with replacement, so that the workers never restart, however few batches the dataset makes."""
    return DataLoader(
        dataset,
        batch_size=batch_size,
        sampler=RandomSampler(dataset, replacement=True, num_samples=2**40),  # type: ignore[arg-type]
        num_workers=workers,
        pin_memory=pinned,
        multiprocessing_context="fork" if workers else None,
    )


def repeated(samples: Sequence[Any], workers: int) -> DataLoader[Any]:
    """One batch without end, collated anew each time."""
    return loader(_Repeated(samples), len(samples), workers, shuffle=False)


class _Repeated(Dataset[Any]):
    def __init__(self, samples: Sequence[Any]) -> None:
        self._samples = samples

    def __len__(self) -> int:
        return len(self._samples) * 2**30

    def __getitem__(self, index: int) -> Any:
        return self._samples[index % len(self._samples)]
