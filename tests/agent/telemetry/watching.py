"""Runs a real `Monitor` in a process of its own, since only a new process can load the stand-in library."""

import contextlib
import queue
import subprocess
import sys
import threading
import time

import msgspec
import psutil

from workbench.protocol.events import Alert, AnyEvent, Gpu
from workbench_agent.telemetry.monitor import Hardware

PROGRAM = """
import os, sys, time, msgspec
from pathlib import Path
from workbench_agent.telemetry.monitor import Monitor, TelemetryOptions

def write(value):
    sys.stdout.buffer.write(msgspec.json.encode(value) + b"\\n")
    sys.stdout.buffer.flush()

def emit(events):
    write([msgspec.structs.replace(event, time=time.monotonic()) for event in events])

sysfs, kmsg = Path(os.environ["WORKBENCH_SYSFS"]), Path(os.environ["WORKBENCH_KMSG"])
monitor = Monitor(TelemetryOptions(float(sys.argv[1]), sysfs, kmsg, patience_s=float(sys.argv[2])), emit)
monitor.start()
while monitor.hardware is None:
    time.sleep(0.01)
emit(monitor.hardware.notices)
write(monitor.hardware)
sys.stdin.read()
monitor.close()
"""
PATIENCE_S = 30


def until(condition):
    deadline_s = time.monotonic() + PATIENCE_S
    while not (result := condition()):
        assert time.monotonic() < deadline_s, "the condition never held"
        time.sleep(0.01)
    return result


def dead(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Watch:
    def __init__(self, environ, interval_s, patience_s, prefix=()):
        command = [*prefix, sys.executable, "-c", PROGRAM, str(interval_s), str(patience_s)]
        self.process = subprocess.Popen(command, env=environ, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.events = []
        self.batches = []
        self._hardware = queue.Queue()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        decoder = msgspec.json.Decoder(Hardware | list[AnyEvent])
        for value in map(decoder.decode, self.process.stdout):
            if isinstance(value, Hardware):
                self._hardware.put(value)
            else:
                self.batches.append(value)
                self.events += value

    def hardware(self):
        return self._hardware.get(timeout=PATIENCE_S)

    def of(self, kind, since=0.0, **fields):
        events = (event for event in list(self.events) if type(event) is kind and event.time >= since)
        return [event for event in events if all(getattr(event, name) == value for name, value in fields.items())]

    def next(self, kind, count=1, where=lambda _: True, **fields):
        """The last of `count` such events from now on."""
        since = time.monotonic()
        return until(lambda: list(filter(where, self.of(kind, since, **fields)))[count - 1 :])[0]

    def sample(self, gpu, *known, **fields):
        """The next good sample in which these fields are known."""
        return self.next(
            Gpu, 1, lambda s: all(getattr(s, f) is not None for f in known), gpu=gpu, status="ok", **fields
        )

    def alert(self, code):
        return until(lambda: self.of(Alert, code=code))[0]

    def children(self):
        return psutil.Process(self.process.pid).children()

    def close(self):
        self.process.stdin.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(PATIENCE_S)
        self.process.kill()
        self._reader.join()
        self.process.stdout.close()
        return self.process.wait()
