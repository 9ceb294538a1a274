"""Turns a training loop's steps into rates, one for each window of steps."""

import atexit
import json
import os
import sys
import threading
from collections.abc import Mapping
from time import perf_counter
from typing import Any, NamedTuple

_LEAST_WORK_S = 0.0002  # A script that asks for the next batch sooner has done nothing with this one.
_LEAST_WORK_SHARE = 0.05  # of the last step's time: less in the middle of a burst is the process being preempted
_LONGEST_BURST_STEPS = 1024  # More were skipped, as on the way back to a checkpoint's position.
_LONGEST_BURST_S = 30.0  # A longer one is taken for a loop that only reads its data.
_LEAST_DEVICE_SHARE = 0.1  # of a window: a wait for the device that long shows work, however briefly batches are held
_ONLY_READS = (
    "The script did nothing with its batches, so this is the rate of reading them, and not of training. "
    "If it skips to a checkpoint's position, wrap the loader in measure() after that."
)
_IN_A_THREAD = "Its loader is read by a thread that may run ahead of the steps, so the time between epochs counts too."


class _Window(NamedTuple):
    rate: float
    loss: float | None
    seconds: float
    device_wait_s: float


class Meter:
    """A window's time is the clock's from one synchronisation to the next, less the pauses between epochs.

    With gradient accumulation, a script may fetch a burst of batches and only then work on them. A window must not
    close inside a burst, where it would count items whose work is still to come.
    """

    def __init__(self, windows: Mapping[str, Any], unit: str, limit_s: float) -> None:
        """`limit_s` is how long the job may run."""
        self.loss: Any = None
        self._unit = unit
        self._interval_s, self._interval_steps = windows["interval_s"], windows["interval_steps"]
        self._warm_up = windows["skip"]
        self._epoch = 0
        self._pause_event: Any = None
        self._step_began = self._step_ended = self._work_ended = 0.0
        self._work_s: float | None = None  # how long the last step that did work took
        self._burst_steps = self._burst_items = self._last_burst_steps = 0  # fetched, and not yet worked on
        self._withheld: list[_Window] = []  # closed before any step did work
        self._withheld_s = 0.0
        self._longest_burst_s = min(_LONGEST_BURST_S, 0.75 * limit_s)
        self._has_no_bursts = False
        self._held_items = 0  # of the batch that the script has
        self._epoch_steps = self._single_batch_epochs = 0
        self._notes: set[str] = set()
        self._open_window()
        atexit.register(self.finish)

    def resume(self) -> int:
        now, in_thread = perf_counter(), threading.current_thread() is not threading.main_thread()
        self._single_batch_epochs = self._single_batch_epochs + 1 if self._held_items and not self._epoch_steps else 0
        if in_thread:
            self._note(_IN_A_THREAD)
        if not self._epoch:
            self._opened = now
        elif self._single_batch_epochs > 1:  # next(iter(loader)) for every step, which lasts until the next one
            self.end_step()
            now = self._step_ended
        elif not in_thread:
            if self._burst_steps and self._work_s is not None:
                # The work on the last burst fell into the pause, so its items are left out too.
                self._items -= self._burst_items
                self._steps -= self._burst_steps
                self._step_ended = self._work_ended
            # This leaves out a step that `break` abandoned, along with its items: it may not have been done.
            self._paused_s += now - self._step_ended
            if self._pause_event:
                self._device_pauses.append((self._pause_event, _device_event(), now - self._step_ended))
        self._step_ended = self._work_ended = now
        self._burst_steps = self._burst_items = self._held_items = self._epoch_steps = 0
        self._pause_event = None
        self._epoch += 1
        return self._epoch

    def pause(self, epoch: int) -> None:
        if epoch == self._epoch:  # an abandoned iterator may be collected during a later epoch
            self._pause_event = _device_event()

    def finish(self) -> None:
        """A script that ends without having worked on a batch has only read its data."""
        if self._withheld:
            self._take_as_only_reading()

    def begin_step(self, items: int) -> None:
        self._step_began, self._held_items = perf_counter(), items

    def end_step(self) -> None:
        self._step_ended, items, self._held_items = perf_counter(), self._held_items, 0
        self._epoch_steps += 1
        self._items += items
        self._steps += 1
        if self._did_work():
            self._end_burst()
        elif not self._has_no_bursts:
            self._extend_burst(items)
        if not self._is_due():
            return
        if not self._burst_steps:
            self._report(self._close_window())
        elif self._work_s is None:
            self._withheld.append(window := self._close_window())
            self._withheld_s += window.seconds
            if window.device_wait_s > _LEAST_DEVICE_SHARE * window.seconds:
                self._stop_withholding()
            elif self._withheld_s > self._longest_burst_s:
                self._take_as_only_reading()

    def end_epoch(self) -> None:
        """A loader takes time to stop, too."""
        self._step_ended = perf_counter()

    def _did_work(self) -> bool:
        held_s = self._step_ended - self._step_began
        if self._work_s is not None and self._burst_steps < self._last_burst_steps:
            return held_s >= max(_LEAST_WORK_S, _LEAST_WORK_SHARE * self._work_s)
        return held_s >= _LEAST_WORK_S

    def _extend_burst(self, items: int) -> None:
        self._burst_steps += 1
        self._burst_items += items
        if self._work_s is not None and self._step_ended - self._work_ended > self._longest_burst_s:
            self._take_as_only_reading()

    def _take_as_only_reading(self) -> None:
        self._note(_ONLY_READS, changes_work=True)
        self._stop_withholding()

    def _stop_withholding(self) -> None:
        self._has_no_bursts = True
        self._burst_steps = self._burst_items = 0
        for window in self._withheld:
            self._report(window)
        self._withheld.clear()

    def _end_burst(self) -> None:
        # The first burst is dropped whole, and so are batches that were skipped.
        if self._withheld or self._burst_steps > _LONGEST_BURST_STEPS:
            self._withheld.clear()
            self._synchronize()
            self._open_window()
        self._work_s, self._work_ended = self._step_ended - self._step_began, self._step_ended
        self._last_burst_steps, self._burst_steps, self._burst_items = self._burst_steps, 0, 0

    def _is_due(self) -> bool:
        if self._interval_steps:
            return bool(self._steps >= self._interval_steps)
        return bool(self._items and self._step_ended - self._opened - self._paused_s >= self._interval_s)

    def _open_window(self) -> None:
        self._items = self._steps = 0
        self._paused_s = 0.0
        self._device_pauses: list[tuple[Any, Any, float]] = []
        self._opened = self._step_ended = perf_counter()
        if not self._burst_steps:
            self._work_ended = self._opened

    def _close_window(self) -> _Window:
        # Warm-up windows synchronise too, or their queued work would be charged to the first observation.
        self._synchronize()
        now = perf_counter()
        seconds = now - self._opened - self._paused_s
        # A GPU lags the host: its pause begins when the epoch's queue has drained, and ends when validation's has.
        seconds += sum(host_s - start.elapsed_time(end) / 1000 for start, end, host_s in self._device_pauses)
        loss = self.loss.item() if hasattr(self.loss, "item") else self.loss
        rate = float(self._items / max(seconds, 1e-9))
        window = _Window(rate, None if loss is None else float(loss), seconds, now - self._step_ended if _cuda() else 0)
        self.loss = None
        self._open_window()
        return window

    def _synchronize(self) -> None:
        if cuda := _cuda():
            cuda.synchronize()

    def _note(self, message: str, *, changes_work: bool = False) -> None:
        if message in self._notes:
            return
        self._notes.add(message)
        line = json.dumps({"kind": "note", "message": message, "changes_work": changes_work})
        os.write(1, f"\n{line}\n".encode())

    def _report(self, window: _Window) -> None:
        if self._warm_up:
            self._warm_up -= 1
            return
        line = {"rate": window.rate, "unit": self._unit}
        if window.loss is not None:
            line["loss"] = window.loss
        # The script may have replaced sys.stdout, or left half a line of progress on it.
        os.write(1, f"\n{json.dumps(line)}\n".encode())


def _cuda() -> Any:
    cuda = sys.modules.get("torch.cuda")
    return cuda if cuda and cuda.is_initialized() else None


def _device_event() -> Any:
    if not (cuda := _cuda()):
        return None
    event = cuda.Event(enable_timing=True)
    event.record()
    return event
