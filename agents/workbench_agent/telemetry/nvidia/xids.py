"""Listens for the Xid errors that NVML pushes."""

import threading
import time
from typing import Any

import pynvml

from workbench.protocol.events import Alert
from workbench.protocol.xids import xid_alert
from workbench_agent.telemetry.messages import Send, Serving

WAIT_MS = 10_000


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
