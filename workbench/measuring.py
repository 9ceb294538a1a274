"""Reports a training script's rate from its data loader. It runs inside that script, so it imports nothing heavy."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from time import perf_counter
from typing import Any, Generic, TypeVar

Batch = TypeVar("Batch")
_ORDER_VARIABLE = "WORKBENCH_ORDER"  # as in protocol.jobs, which would bring msgspec with it
_meters: dict[object, "_Meter"] = {}


def measure(
    loader: Iterable[Batch], *, batch_size: int | Callable[[Batch], int] | None = None, unit: str = "items/s"
) -> "Measured[Batch]":
    """Wraps `loader`, so that iterating over it inside a workbench run reports the job's rate.

    `batch_size` is this rank's items in a batch, or a function that counts them; by default it is read from each
    batch. Wrap the loader once, or anew for each epoch. Outside a run nothing is measured.
    """
    if batch_size is not None and not callable(batch_size) and not batch_size > 0:
        raise ValueError(f"batch_size is {batch_size!r}; give a number above 0, or a function of the batch.")
    order, caller = os.environ.get(_ORDER_VARIABLE), sys._getframe(1)
    # One meter for each line that calls us, or a loop that wraps its loader every epoch would warm up for ever.
    site = caller.f_code.co_filename, caller.f_lineno, order
    if order and site not in _meters:
        _meters[site] = _Meter(json.loads(order)["work"]["windows"], unit)
    return Measured(loader, batch_size, _meters.get(site))


class Measured(Generic[Batch]):
    """Stands in for the loader: its batches, length and attributes are the loader's."""

    def __init__(
        self, loader: Iterable[Batch], batch_size: int | Callable[[Batch], int] | None, meter: "_Meter | None"
    ) -> None:
        self._loader = loader
        self._count = batch_size if batch_size is None or callable(batch_size) else lambda _: batch_size
        self._meter = meter

    def loss(self, value: Any) -> None:
        """Takes a number or a tensor of one element. It is read only as a window closes, so no step waits for it."""
        if self._meter:
            self._meter.loss = value

    def __iter__(self) -> Iterator[Batch]:
        rank, ranks = _place() if self._meter else (0, 1)
        return self._epoch(self._meter, ranks) if self._meter and rank == 0 else iter(self._loader)

    def __len__(self) -> int:
        return len(self._loader)  # type: ignore[arg-type]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # copying and unpickling ask for these before there is a loader
            raise AttributeError(name)
        return getattr(self._loader, name)

    def _epoch(self, meter: "_Meter", ranks: int) -> Iterator[Batch]:
        epoch = meter.resume()
        try:
            for batch in self._loader:
                self._count = self._count or _counter(batch, self._loader)
                items = self._count(batch) * ranks  # now, since the script may take the batch apart
                yield batch
                meter.finish(items)
            meter.finish(0)  # a loader takes time to stop, too
        finally:
            meter.pause(epoch)


class _Meter:
    """A window's time is the clock's from one synchronisation to the next, less the pauses between epochs."""

    def __init__(self, windows: Mapping[str, Any], unit: str) -> None:
        self.loss: Any = None
        self._unit = unit
        self._interval_s, self._interval_steps = windows["interval_s"], windows["interval_steps"]
        self._warm_up = windows["skip"]
        self._epoch = 0
        self._pause_event: Any = None
        self._finished = 0.0  # when the last step ended
        self._open()

    def resume(self) -> int:
        now = perf_counter()
        if self._epoch:
            # This leaves out a step that `break` abandoned, along with its items: it may not have been done.
            self._paused_s += now - self._finished
            if self._pause_event:
                self._device_pauses.append((self._pause_event, _device_event(), now - self._finished))
        else:
            self._opened = now
        self._finished, self._pause_event = now, None
        self._epoch += 1
        return self._epoch

    def pause(self, epoch: int) -> None:
        if epoch == self._epoch:  # an abandoned iterator may be collected during a later epoch
            self._pause_event = _device_event()

    def finish(self, items: int) -> None:
        self._finished = perf_counter()
        if not items:
            return
        self._items += items
        self._steps += 1
        if self._interval_steps:
            if self._steps >= self._interval_steps:
                self._close()
        elif self._finished - self._opened - self._paused_s >= self._interval_s:
            self._close()

    def _open(self) -> None:
        self._items = self._steps = 0
        self._paused_s = 0.0
        self._device_pauses: list[tuple[Any, Any, float]] = []
        self._opened = self._finished = perf_counter()

    def _close(self) -> None:
        # Warm-up windows synchronise too, or their queued work would be charged to the first observation.
        if cuda := _cuda():
            cuda.synchronize()
        seconds = perf_counter() - self._opened - self._paused_s
        # A GPU lags the host: its pause begins when the epoch's queue has drained, and ends when validation's has.
        seconds += sum(host_s - start.elapsed_time(end) / 1000 for start, end, host_s in self._device_pauses)
        if self._warm_up:
            self._warm_up -= 1
        else:
            line = {"rate": float(self._items / seconds), "unit": self._unit}
            if self.loss is not None:
                line["loss"] = float(self.loss.item() if hasattr(self.loss, "item") else self.loss)
            # The script may have replaced sys.stdout, or left half a line of progress on it.
            os.write(1, f"\n{json.dumps(line)}\n".encode())
        self.loss = None
        self._open()


def _place() -> tuple[int, int]:
    """This process's rank, and the number of ranks. A script that spawns its own ranks has them only in torch."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))


def _cuda() -> Any:
    cuda = sys.modules.get("torch.cuda")
    return cuda if cuda and cuda.is_initialized() else None


def _device_event() -> Any:
    if not (cuda := _cuda()):
        return None
    event = cuda.Event(enable_timing=True)
    event.record()
    return event


def _counter(batch: Any, loader: Any) -> Callable[[Any], int]:
    """Finds which part of a batch has its size. A guess would be a wrong rate, so doubt is an error."""
    parts = list(_parts(batch, ()))
    declared = getattr(loader, "batch_size", None)
    if isinstance(declared, int):
        whole = [((), len(batch))] if isinstance(batch, list | tuple) else []
        is_only_batch = hasattr(getattr(loader, "dataset", None), "__len__") and len(loader.dataset) < declared
        wanted = len(loader.dataset) if is_only_batch else declared
        parts = [(path, size) for path, size in parts + whole if size == wanted]
    if len({size for _, size in parts}) != 1:
        raise ValueError(f"measure cannot tell how many items this {type(batch).__name__} holds; give it batch_size=.")
    path = parts[0][0]

    def count(part: Any) -> int:
        for key in path:
            part = part[key]
        return int(part.shape[0]) if hasattr(part, "shape") else len(part)

    return count


def _parts(value: Any, path: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], int]]:
    """The way to each array or list in a batch, with its length."""
    if hasattr(value, "shape"):
        if len(value.shape):
            yield path, value.shape[0]
    elif isinstance(value, Mapping):
        for key, field in value.items():
            yield from _parts(field, (*path, key))
    elif isinstance(value, list | tuple):
        # At the top, a sequence that holds arrays is a batch's fields, such as inputs and labels.
        fields = [] if path else [part for index, field in enumerate(value) for part in _parts(field, (index,))]
        yield from fields or [(path, len(value))]
