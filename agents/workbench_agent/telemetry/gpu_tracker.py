"""Keeps a row for every GPU, whatever becomes of it or of the sampler."""

import math
from dataclasses import dataclass

from workbench.protocol.events import Alert, Device, Diagnostics, Event, Gpu
from workbench_agent.telemetry.messages import Forbidden, Identity, Lost, Message

MIN_STALL_S = 0.25  # a healthy GPU may need this long, however short the interval
REMIND_S = 60.0
QUARANTINE_S = 300.0


@dataclass
class TrackedGpu:
    identity: Identity | None = None
    asked_s: float | None = None  # the oldest request that has no answer
    silent_since_s: float | None = None  # the same, but kept when the sampler is replaced
    lost: bool = False
    stalled: bool = False
    reported: bool = False  # in this round
    crashed_s: float = -math.inf
    quarantined_until_s: float = -math.inf


class GpuTracker:
    """It reads no clock and does no I/O. The events to emit gather in `events`."""

    def __init__(self, interval_s: float) -> None:
        self.events: list[Event] = []
        self.rows: dict[int, TrackedGpu] = {}
        self.enumerating = True
        self.any_forbidden = False
        self._stall_s = max(interval_s, MIN_STALL_S)
        self._alerted_s: dict[tuple[str | None, int | None], float] = {}

    @property
    def uuids(self) -> dict[int, str]:
        return {known.device.gpu: known.device.uuid for known in self.identities if known.device.uuid}

    @property
    def identities(self) -> list[Identity]:
        return [row.identity or Identity(Device(gpu=gpu)) for gpu, row in self.rows.items()]

    @property
    def identified(self) -> bool:
        return all(row.identity or row.lost for row in self.rows.values())

    @property
    def answered(self) -> bool:
        """Whether this round has nothing more to wait for."""
        return all(row.asked_s is None or row.stalled or row.lost for row in self.rows.values())

    def begin_round(self, now_s: float) -> list[int]:
        """The GPUs to ask for a sample."""
        due = [gpu for gpu, row in self.rows.items() if now_s >= row.quarantined_until_s]
        for gpu, row in self.rows.items():
            row.reported = False
            if row.asked_s is None and gpu in due:
                row.asked_s = now_s
                if row.silent_since_s is None and not self.enumerating:
                    row.silent_since_s = now_s
        return due

    def end_round(self, now_s: float, sampling: bool) -> None:
        """Gives a row to each GPU that is lost or overdue. Without `sampling`, silence is not the GPU's fault."""
        for gpu, row in self.rows.items():
            if row.reported:
                continue
            if row.lost:
                self.events.append(Gpu(gpu=gpu, status="lost"))
            elif row.asked_s is not None and now_s - row.asked_s >= self._stall_s:
                stalled_s = now_s - (row.asked_s if row.silent_since_s is None else row.silent_since_s)
                self.events.append(Gpu(gpu=gpu, status="stalled", stalled_s=round(stalled_s, 1)))
                if sampling and not row.stalled:
                    message = f"GPU {gpu} does not answer the driver's queries: if this lasts, read dmesg."
                    self.alert(Alert(code="gpu_stalled", gpu=gpu, message=message), now_s)
                row.stalled = True

    def take(self, message: Message, now_s: float) -> None:
        match message:
            case Gpu(gpu=gpu) if row := self.rows.get(gpu):
                row.asked_s = row.silent_since_s = None
                row.lost = row.stalled = False
                row.reported = True
                if not self.enumerating:
                    self.events.append(message)
            case Identity(device=device) if row := self.rows.get(device.gpu):
                row.identity = row.identity or message
                if self.enumerating:
                    row.asked_s = None
            case Diagnostics(gpu=gpu) if gpu in self.rows:
                self.events.append(message)
            case Forbidden(gpu=gpu) if self.enumerating:
                self.rows.pop(gpu, None)
                self.any_forbidden = True
            case Forbidden(gpu=gpu):
                self._lose(gpu, "this user may no longer open it", now_s)
            case Lost(gpu=gpu, reason=reason):
                self._lose(gpu, reason, now_s)
            case Alert(code="xid"):
                self.events.append(message)
            case Alert():
                self.alert(message, now_s)

    def record_crash(self, gpu: int, now_s: float) -> None:
        """A GPU that keeps crashing the sampler is left alone for a while, so that the others can be read."""
        if row := self.rows.get(gpu):
            if now_s - row.crashed_s < 2 * QUARANTINE_S:
                row.quarantined_until_s = now_s + QUARANTINE_S
                self._lose(gpu, "querying it crashes the driver's library", now_s)
            row.crashed_s = now_s

    def alert(self, alert: Alert, now_s: float) -> None:
        """A fault that comes and goes is told once a minute; the rows show the rest."""
        key = (alert.code, alert.gpu)
        if now_s - self._alerted_s.get(key, -math.inf) >= REMIND_S:
            self._alerted_s[key] = now_s
            self.events.append(alert)

    def _lose(self, gpu: int, reason: str, now_s: float) -> None:
        if row := self.rows.get(gpu):
            if not row.lost:
                message = f"GPU {gpu} is lost ({reason}): read dmesg, then reset it or reboot."
                self.alert(Alert(level="error", code="gpu_lost", gpu=gpu, message=message), now_s)
            row.asked_s = row.silent_since_s = None
            row.lost, row.stalled = True, False
