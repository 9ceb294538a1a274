"""Xid errors: each is an event, with its meaning."""

import threading
import time
from typing import Any

import pynvml

from workbench.protocol.events import Alert, Level
from workbench_agent.telemetry.messages import Send, Serving

WAIT_MS = 10_000

MEANINGS = {
    8: "the GPU stopped processing",
    13: "graphics engine exception, usually an application's bad memory access or instruction",
    31: "GPU memory page fault, usually an application's illegal address",
    32: "corrupted command stream, often a PCIe fault",
    38: "driver firmware error",
    43: "an application's fault stopped its work on the GPU",
    44: "graphics engine fault during a context switch",
    45: "work was cleaned up after an earlier error or a killed application",
    48: "double-bit ECC error; the GPU needs a reset",
    61: "internal microcontroller warning",
    62: "internal microcontroller halt; the GPU needs a reset",
    63: "a memory row or page was marked for remapping, which takes effect at the next reset",
    64: "a faulty memory row or page could not be remapped",
    68: "video decoder exception",
    69: "graphics engine class error",
    74: "NVLink error",
    79: "the GPU has fallen off the bus",
    92: "high rate of single-bit ECC errors",
    94: "contained memory error; the affected application must restart",
    95: "uncontained memory error; the GPU needs a reset",
    109: "context switch timeout",
    119: "the GPU's system processor (GSP) did not answer in time",
    120: "error in the GPU's system processor (GSP)",
    121: "corrected error on the chip-to-chip link",
    140: "unrecovered ECC error; the GPU needs a reset",
    143: "the GPU failed to initialise",
    **dict.fromkeys(range(144, 151), "NVLink error"),
    154: "the recovery action that the GPU needs has changed; see `nvidia-smi -q`",
}
# These usually come from a program, not from the hardware.
WARNINGS = {13, 31, 43, 45, 63, 68, 69, 121}


def xid_alert(gpu: int, xid: int) -> Alert:
    meaning = MEANINGS.get(xid, "see dmesg and NVIDIA's Xid catalogue")
    level: Level = "warning" if xid in WARNINGS else "error"
    return Alert(level=level, code="xid", gpu=gpu, xid=xid, message=f"Xid {xid} on GPU {gpu}: {meaning}.")


def watch(gpu: int, handle: Any, send: Send) -> None:
    """Each GPU has an event set of its own, because one lost GPU fails every wait on a set that holds it."""
    try:
        events = pynvml.nvmlEventSetCreate()
        # This type alone: one unsupported type in the mask would register none.
        pynvml.nvmlDeviceRegisterEvents(handle, pynvml.nvmlEventTypeXidCriticalError, events)
    except pynvml.NVMLError as error:
        message = f"Xid errors of GPU {gpu} cannot be watched ({error}): look for them in dmesg."
        send(Alert(level="info", code="xid_unwatched", gpu=gpu, message=message))
    else:
        threading.Thread(target=_listen, args=(gpu, events, send), daemon=True).start()


def _listen(gpu: int, events: Any, send: Send) -> None:
    send(Serving(gpu, threading.get_ident()))
    while True:
        try:
            event = pynvml.nvmlEventSetWait(events, WAIT_MS)
        except pynvml.NVMLError as error:
            # A failing wait returns at once, and would spin.
            time.sleep(0.01 if error.value == pynvml.NVML_ERROR_TIMEOUT else 1.0)
        else:
            if event.eventType & pynvml.nvmlEventTypeXidCriticalError:
                send(xid_alert(gpu, event.eventData))
