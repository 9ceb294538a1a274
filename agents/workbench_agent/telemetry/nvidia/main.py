"""The sampler's entry point: one thread per GPU, so that a call that blocks holds up that GPU alone."""

import ctypes
import faulthandler
import os
import resource
import signal
import sys
import threading
import time

import msgspec
import pynvml

from workbench_agent.telemetry.messages import (
    Failed,
    Forbidden,
    Lost,
    Message,
    SamplerReady,
    SamplerSetup,
    Send,
    Serving,
)
from workbench_agent.telemetry.nvidia import driver, identity, xids
from workbench_agent.telemetry.nvidia.queries import GpuLostError
from workbench_agent.telemetry.nvidia.reader import GpuReader

PR_SET_PDEATHSIG = 1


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

    outcome = driver.start()
    send(outcome if isinstance(outcome, SamplerReady) else Failed(outcome))
    requests: dict[int, threading.Lock] = {}
    while isinstance(outcome, SamplerReady) and (asked := os.read(0, 4096)):
        for gpu in asked:
            if gpu not in requests:
                requests[gpu] = threading.Lock()
                threading.Thread(target=_serve, args=(gpu, requests[gpu], setup, send), daemon=True).start()
            elif requests[gpu].locked():
                requests[gpu].release()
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


def _serve(gpu: int, request: threading.Lock, setup: SamplerSetup, send: Send) -> None:
    send(Serving(gpu, threading.get_ident()))
    reader = None
    while request.acquire():
        try:
            if reader is None:
                handle = identity.find(gpu, setup.uuids)
                described = identity.describe(gpu, handle)
                xids.watch(gpu, handle, send)
                reader = GpuReader(handle, described.device)
                send(described)
                if gpu not in setup.uuids:
                    continue  # the agent is only taking stock, and asks again when it wants a sample
            began_s = time.monotonic()
            sample = reader.read()
            # What was read before a long block is old by now, and would be stamped as new.
            if time.monotonic() - began_s < max(2 * setup.interval_s, 1.0):
                send(sample)
        except pynvml.NVMLError_NoPermission:
            send(Forbidden(gpu))
        except (GpuLostError, pynvml.NVMLError) as error:
            send(Lost(gpu, str(error)))


if __name__ == "__main__":
    main()
