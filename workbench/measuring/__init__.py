"""Reports a training script's rate from its data loader. It runs inside that script, so it imports nothing heavy."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import wraps
from typing import Any, Generic, TypeVar

from workbench.measuring.batch_sizes import find_counter
from workbench.measuring.meter import Meter

Batch = TypeVar("Batch")
_JOB_VARIABLE = "WORKBENCH_ORDER"  # as in protocol.jobs, which would bring msgspec with it
_meters: dict[object, Meter] = {}


def measure(
    loader: Iterable[Batch], *, batch_size: int | Callable[[Batch], int] | None = None, unit: str = "items/s"
) -> "Measured[Batch]":
    """Wraps `loader`, so that iterating over it inside a workbench run reports the job's rate.

    `batch_size` is this rank's items in a batch, or a function that counts them; by default it is read from each
    batch. Wrap the loader once, or anew for each epoch. Outside a run nothing is measured.
    """
    if batch_size is not None and not callable(batch_size) and not batch_size > 0:
        raise ValueError(f"batch_size is {batch_size!r}; give a number above 0, or a function of the batch.")
    caller = sys._getframe(1)
    return _wrap(loader, _Settings(batch_size, unit, (caller.f_code.co_filename, caller.f_lineno)))


class _Settings:
    def __init__(self, batch_size: int | Callable[[Any], int] | None, unit: str, call_site: tuple[str, int]) -> None:
        self.batch_size = batch_size
        self.unit = unit
        self.call_site = call_site

    def meter(self) -> Meter | None:
        """One for each line that calls `measure`, or a loop that wraps its loader every epoch would only warm up."""
        if not (job := os.environ.get(_JOB_VARIABLE)):
            return None
        if (self.call_site, job) not in _meters:
            spec = json.loads(job)
            _refuse_nested_launcher(spec["job"])
            _meters[self.call_site, job] = Meter(spec["work"]["windows"], self.unit, spec["work"]["max_duration_s"])
        return _meters[self.call_site, job]


class Measured(Generic[Batch]):
    """Stands in for the loader: its batches, length and attributes are the loader's."""

    _measure_settings: _Settings
    _measure_meter: Meter | None

    def loss(self, value: Any) -> None:
        """Takes a number or a tensor of one element. It is read only as a window closes, so no step waits for it."""
        if self._measure_meter:
            self._measure_meter.loss = value

    def __len__(self) -> int:
        return len(self._unmeasured())  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[Batch]:
        if self._measure_meter:
            rank, ranks = _rank_and_world_size()
            if rank == 0:
                return self._measured_epoch(self._measure_meter, ranks)
        return iter(self._unmeasured())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self._unmeasured(), name)

    def __reduce__(self) -> tuple[Any, ...]:
        """For launchers that pickle a loader to the ranks that they spawn."""
        return _wrap, (self._unmeasured(), self._measure_settings)

    def _unmeasured(self) -> Iterable[Batch]:
        raise NotImplementedError

    def _measured_epoch(self, meter: Meter, ranks: int) -> Iterator[Batch]:
        loader, size = self._unmeasured(), self._measure_settings.batch_size
        epoch = meter.resume()
        try:
            for batch in loader:
                size = size or find_counter(batch, loader)
                # Counted now, since the script may take the batch apart.
                items = size(batch) if callable(size) else size
                meter.begin_step(items * ranks)
                yield batch
                meter.end_step()
            meter.end_epoch()
        finally:
            meter.pause(epoch)


class _MeasuredIterable(Measured[Batch]):
    def __init__(self, loader: Iterable[Batch], settings: _Settings) -> None:
        self._loader = loader
        self._measure_settings, self._measure_meter = settings, settings.meter()

    def _unmeasured(self) -> Iterable[Batch]:
        return self._loader


class _MeasuredDataLoader(Measured[Batch]):
    """Mixed into the DataLoader's own class, because frameworks shard nothing that is not a DataLoader.

    Lightning and Fabric build the sharded loader from `type(loader)`, so the settings are kept on the class.
    """

    _measure_base: type

    def _unmeasured(self) -> Iterable[Batch]:
        loader: Iterable[Batch] = _with_same_attributes(self._measure_base, self)
        return loader


def _wrap(loader: Iterable[Batch], settings: _Settings) -> Measured[Batch]:
    if isinstance(loader, Measured):
        loader = loader._unmeasured()
    torch_data = sys.modules.get("torch.utils.data")
    if not (torch_data and isinstance(loader, torch_data.DataLoader)):
        return _MeasuredIterable(loader, settings)
    _keep_through_accelerate()
    base = type(loader)
    attributes = {"_measure_base": base, "_measure_settings": settings, "_measure_meter": settings.meter()}
    measured: Measured[Batch] = _with_same_attributes(
        type(base.__name__, (_MeasuredDataLoader, base), attributes), loader
    )
    return measured


def _with_same_attributes(cls: type, source: object) -> Any:
    """The two share one dict, and so the sampler's epoch and any persistent workers."""
    twin: object = object.__new__(cls)
    object.__setattr__(twin, "__dict__", source.__dict__)
    return twin


def _keep_through_accelerate() -> None:
    """`Accelerator.prepare` builds a loader of its own class, and has no hook by which to wrap that one again."""
    accelerator = getattr(sys.modules.get("accelerate"), "Accelerator", None)
    if accelerator is None or hasattr(accelerator.prepare_data_loader, "keeps_measure"):
        return
    prepare = accelerator.prepare_data_loader

    @wraps(prepare)
    def prepare_data_loader(self: object, data_loader: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(data_loader, Measured):
            return prepare(self, data_loader, *args, **kwargs)
        return _wrap(prepare(self, data_loader._unmeasured(), *args, **kwargs), data_loader._measure_settings)

    prepare_data_loader.keeps_measure = True  # type: ignore[attr-defined]
    accelerator.prepare_data_loader = prepare_data_loader


def _refuse_nested_launcher(job: str) -> None:
    """The agent sets torchrun's run id to the job's name, and a torchrun inside a script replaces it."""
    if os.environ.get("TORCHELASTIC_RUN_ID", job) != job and int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise RuntimeError(
            "A launcher such as torchrun started this process, so ranks would share devices: drop the launcher, "
            "since workbench starts one rank on each device."
        )


def _rank_and_world_size() -> tuple[int, int]:
    """A script that spawns its own ranks has them only in torch."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))
