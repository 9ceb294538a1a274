"""Emits one round of host samples every interval."""

import threading

import msgspec

from workbench.protocol.events import Device, Emit
from workbench_agent.telemetry.host import HostSampler


class Hardware(msgspec.Struct, frozen=True):
    devices: tuple[Device, ...]
    driver: str | None


class Monitor:
    def __init__(self, interval_s: float, emit: Emit) -> None:
        self._interval_s = interval_s
        self._emit = emit
        self._closing = threading.Event()

    def start(self) -> Hardware:
        threading.Thread(target=self._run, name="telemetry", daemon=True).start()
        return Hardware((), None)

    def close(self) -> None:
        self._closing.set()

    def _run(self) -> None:
        host = HostSampler()
        wait_s = 0.1
        while not self._closing.wait(wait_s):
            self._emit([host.sample(cores=True)])
            wait_s = self._interval_s
