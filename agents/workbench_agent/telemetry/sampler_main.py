"""The sampler's entry point: one thread per GPU, so that a call that blocks holds up that GPU alone."""

import ctypes
import faulthandler
import importlib
import os
import resource
import signal
import sys
import threading
import time

import msgspec

from workbench_agent.telemetry.messages import (
    WITH_DIAGNOSTICS,
    Failed,
    Forbidden,
    Lost,
    Message,
    SamplerReady,
    SamplerSetup,
    Send,
    Serving,
)
from workbench_agent.telemetry.processes import ProcessTable
from workbench_agent.telemetry.vendor import VENDORS, GpuForbiddenError, GpuLostError, GpuSource, Vendor

PR_SET_PDEATHSIG = 1
_STAGGER_S = 0.0006  # about what a sample takes; threads that wake together spend CPU on waiting for each other


def main() -> None:
    setup = msgspec.json.decode(sys.argv[1], type=SamplerSetup)
    _die_with(setup.parent)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a crash loop must not fill the disk
    faulthandler.enable()  # names the thread that crashed
    # A dead thread would pass for a stalled GPU for ever; a dead sampler is reported and replaced.
    threading.excepthook = lambda failure: _abort(f"{failure.exc_type.__name__}: {failure.exc_value}")
    pipe = os.fdopen(setup.fd, "wb")

    def send(message: Message) -> None:
        pipe.write(msgspec.json.encode(message) + b"\n")
        pipe.flush()

    vendor: Vendor = importlib.import_module(VENDORS[setup.options.vendor])
    outcome = vendor.start()
    send(outcome if isinstance(outcome, SamplerReady) else Failed(outcome))
    threads: dict[int, _GpuThread] = {}
    while isinstance(outcome, SamplerReady) and (requests := os.read(0, 4096)):
        for request in requests:
            gpu = request & ~WITH_DIAGNOSTICS
            if gpu in threads:
                threads[gpu].ask(diagnostics=request != gpu)
                time.sleep(_STAGGER_S)
            else:
                threads[gpu] = _GpuThread(gpu, vendor, setup, send)
    os._exit(0)  # nvmlShutdown would wait for blocked calls


def _die_with(parent: int) -> None:
    """The end of stdin says the same, but goes unheard while NVML's start-up blocks."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != parent:
        os._exit(0)


def _abort(reason: str) -> None:
    print(reason, file=sys.stderr, flush=True)
    os._exit(1)


class _GpuThread:
    """Answers requests for one GPU. It starts with one pending, and those that come while it is busy count as one."""

    def __init__(self, gpu: int, vendor: Vendor, setup: SamplerSetup, send: Send) -> None:
        self._gpu = gpu
        self._vendor = vendor
        self._setup = setup
        self._send = send
        self._processes = ProcessTable(commands=setup.options.process_commands)
        self._source: GpuSource | None = None
        self._diagnostics_wanted = True
        self._idle = threading.Lock()  # held while no request is pending
        threading.Thread(target=self._run, daemon=True).start()

    def ask(self, *, diagnostics: bool) -> None:
        if diagnostics:
            self._diagnostics_wanted = True
        if self._idle.locked():
            self._idle.release()

    def _run(self) -> None:
        self._send(Serving(self._gpu, threading.get_ident()))
        while self._idle.acquire():
            try:
                self._answer()
            except GpuForbiddenError:
                self._send(Forbidden(self._gpu))
            except GpuLostError as error:
                self._send(Lost(self._gpu, str(error)))

    def _answer(self) -> None:
        if self._source is None:
            self._source = self._vendor.open_gpu(self._gpu, self._setup.uuids, self._send)
            self._send(self._source.identity)
            if self._gpu not in self._setup.uuids:
                return  # the agent is only listing its GPUs, and asks again when it wants a sample
        if self._diagnostics_wanted:
            self._diagnostics_wanted = False
            self._send(self._source.diagnostics())
        began_s = time.monotonic()
        sample = self._processes.describe(self._source.sample())
        # What was read before a long block is old by now, and would be stamped as new.
        if time.monotonic() - began_s < max(2 * self._setup.options.interval_s, 1.0):
            self._send(sample)


if __name__ == "__main__":
    main()
