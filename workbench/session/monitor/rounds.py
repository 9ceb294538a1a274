"""When the monitor reads its agents, and when it judges."""

import gc
import math
import time
from collections.abc import Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue

from workbench.fleet.fleet import Fleet
from workbench.protocol.steady_clock import steady_time
from workbench.session.monitor.verdicts import FleetVerdicts, Round

_FIRST_ROUND_S = 4.0  # for a few samples, and the slow signals
# A message costs more than the samples in it, so the agents are left to gather several seconds' worth.
_LONGEST_REST_S = 10.0
_RESTS_A_ROUND = 6
# The first poll finds what was answered before the rest, and asks for more. A new connection takes four.
_POLLS = 4
_POLL_S = 0.1
_NODES_A_SECOND = 256  # whose samples are read; a larger fleet sends fewer


def rounds(
    fleet: Fleet, verdicts: FleetVerdicts, every_s: float, duration_s: float | None, stop: "SimpleQueue[None]"
) -> Iterator[Round]:
    """Until something is put in `stop`, as a signal handler safely can, or the duration is up."""
    if len(fleet.links) > _NODES_A_SECOND:
        fleet.space_samples(math.ceil(len(fleet.links) / _NODES_A_SECOND))
    now = time.monotonic()
    end = now + (duration_s or float("inf"))
    due = min(now + min(every_s, _FIRST_ROUND_S), end)
    while True:
        is_due = time.monotonic() >= due
        for _ in range(_POLLS):
            verdicts.add(fleet.poll(_POLL_S))
            give_up = time.monotonic() + _LONGEST_REST_S
            while fleet.has_unread and time.monotonic() < give_up:
                verdicts.add(fleet.poll(0))
        if is_due:
            yield verdicts.judge(round(steady_time(), 3), is_last=due >= end)
            if due >= end:
                return
            gc.collect()  # A round's parts and their context refer to each other.
            due = min(max(due + every_s, time.monotonic()), end)
        with suppress(Empty):
            stop.get(timeout=max(0.0, min(every_s / _RESTS_A_ROUND, _LONGEST_REST_S, due - time.monotonic())))
            return
