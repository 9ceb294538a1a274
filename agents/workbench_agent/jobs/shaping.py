"""Link limits, with `tc tbf` on the one interface that the agent was allowed to shape."""

import json
import os
import shutil
import socket
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from workbench.protocol.errors import InputError

# The handle marks a qdisc as ours, so one left by a crash is known without a file that could be stale.
_HANDLE = "7762:"
# What fits in the bucket passes at full speed, so it is kept small. But a shaper that wakes later than its bucket
# lasts loses that time for good, as happens in a busy virtual machine. So it holds 3 ms, or on a fast link 1 ms.
_LEAST_BURST_BYTES = 20 << 10  # two jumbo frames
_AMPLE_BURST_BYTES = 375_000
# The queue is given in bytes, since tc turns a `latency` into a 32-bit count of them that overflows above 85 Gbit/s.
_QUEUE_MS = 400
_MAX_QUEUE_BYTES = 2**31 - 1


class CannotShape(Exception):
    pass


def tbf(bit_s: int) -> tuple[str, ...]:
    bytes_per_ms = bit_s // 8000
    burst = max(_LEAST_BURST_BYTES, bytes_per_ms, min(3 * bytes_per_ms, _AMPLE_BURST_BYTES))
    queue = min(burst + _QUEUE_MS * bytes_per_ms, _MAX_QUEUE_BYTES)
    return "tbf", "rate", f"{bit_s}bit", "burst", str(burst), "limit", str(queue)


class Shaper:
    def __init__(self, interface: str) -> None:
        if interface not in (name for _, name in socket.if_nameindex()):
            raise InputError(f"This node has no interface {interface!r}: give --allow-shaping one from `ip link`.")
        self.interface = interface
        self._lock = threading.Lock()
        self._users = 0
        self._claim: socket.socket | None = None
        with suppress(CannotShape), self._take_claim():
            self._remove()

    @contextmanager
    def limited(self, bit_s: int) -> Iterator[None]:
        """Jobs that run at once belong to one benchmark, and share its limit."""
        with self._lock:
            if not self._users:
                self._apply(bit_s)
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users and self._claim:
                    with self._claim:
                        self._remove()

    def _apply(self, bit_s: int) -> None:
        claim = self._take_claim()
        try:
            self._remove()
            # The kernel's own defaults have the handle 0. Ingress hooks do not stand in the way.
            for qdisc in self._qdiscs():
                if qdisc.get("handle") != "0:" and qdisc.get("kind") not in ("ingress", "clsact"):
                    raise CannotShape(
                        f"{self.interface} has a {qdisc.get('kind')} qdisc that someone else set; remove it first"
                    )
            self._tc("add", "root", "handle", _HANDLE, *tbf(bit_s))
        except CannotShape:
            claim.close()
            raise
        self._claim = claim

    def _take_claim(self) -> socket.socket:
        """An abstract socket is a lock for one network namespace, and goes with its process."""
        claim = socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0workbench-shaping-{self.interface}")
        except OSError:
            claim.close()
            raise CannotShape(f"another agent is shaping {self.interface}; give each node its own link") from None
        return claim

    def _remove(self) -> None:
        if any(qdisc.get("handle") == _HANDLE and qdisc.get("kind") == "tbf" for qdisc in self._qdiscs()):
            self._tc("del", "root", "handle", _HANDLE)

    def _qdiscs(self) -> list[dict[str, Any]]:
        try:
            return list(json.loads(self._tc("show") or "[]"))
        except ValueError:
            raise CannotShape("tc's JSON cannot be read; install a newer iproute2") from None

    def _tc(self, action: str, *words: str) -> str:
        program = shutil.which("tc", path=f"{os.environ.get('PATH', '')}:/usr/sbin:/sbin")
        if program is None:
            raise CannotShape("tc is not installed; install iproute2")
        command = [program, "-json", "qdisc", action, "dev", self.interface, *words]
        done = subprocess.run(command, capture_output=True, text=True, check=False, start_new_session=True)
        if done.returncode:
            said = done.stderr.strip().partition("\n")[0]
            raise CannotShape(f"tc could not {action} a qdisc on {self.interface} ({said}); run the agent as root")
        return done.stdout
