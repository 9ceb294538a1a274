import os
import queue
from pathlib import Path

import psutil

from tests.agent.telemetry.watching import dead, until
from workbench.protocol.events import Alert, Gpu
from workbench_agent.telemetry import supervisor
from workbench_agent.telemetry.monitor import Monitor, TelemetryOptions


def test_a_frozen_sampler_is_replaced(nvml, monkeypatch, tmp_path):
    monkeypatch.setattr(supervisor, "SILENCE_S", 1.5)
    for name, value in nvml.variables.items():
        monkeypatch.setenv(name, value)
    batches = queue.Queue()

    def comes(wanted):
        until(lambda: any(map(wanted, batches.get(timeout=30))))

    others = set(psutil.Process().children())
    monitor = Monitor(TelemetryOptions(0.1, tmp_path, Path(os.devnull)), batches.put)
    try:
        monitor.start()
        until(lambda: monitor.hardware)
        [sampler] = set(psutil.Process().children()) - others
        sampler.suspend()
        comes(lambda event: isinstance(event, Alert) and "went silent" in event.message)
        comes(lambda event: isinstance(event, Gpu) and event.status == "ok")
        assert dead(sampler)
    finally:
        monitor.close()
