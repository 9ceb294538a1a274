"""An ssh tunnel to an agent's port, opened again whenever it drops."""

import logging
import socket
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from subprocess import DEVNULL, PIPE, Popen

from workbench.protocol.sockets import Address

_RETRY_S = (1.0, 2.0, 4.0, 8.0)  # Gently, since a jump host may ban a client that hammers it.
_STEADY_S = 30.0
_log = logging.getLogger(__name__)


class Tunnel:
    def __init__(self, ssh: Sequence[str], host: str, port: int) -> None:
        # Held without listening, so that the port stays ours while ssh is away.
        self._holder = socket.socket()
        self._holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._holder.bind(("127.0.0.1", 0))
        self.address = Address(*self._holder.getsockname())
        # `cat` in place of -N: it ends when our pipe does, so the tunnel cannot outlive us.
        forward = ("-o", "ExitOnForwardFailure=yes", "-L", f"{self.address}:127.0.0.1:{port}")
        self._command = [*ssh, *forward, "--", host, "echo open && cat"]
        self._closed = threading.Event()
        self._process: Popen[bytes] | None = None
        self.tried = threading.Event()
        threading.Thread(target=self._keep_open, daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        if self._process:
            self._process.terminate()
        self._holder.close()

    def _keep_open(self) -> None:
        failures = 0
        while not self._closed.is_set():
            opened = time.monotonic()
            with (
                suppress(OSError),
                Popen(self._command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, start_new_session=True) as process,
            ):
                self._process = process
                for line in process.stdout or ():
                    if line.rstrip().endswith(b"open"):
                        self.tried.set()
            self.tried.set()
            if not self._closed.is_set():
                _log.warning("The tunnel from %s closed after %.0f s", self.address, time.monotonic() - opened)
            failures = 0 if time.monotonic() - opened > _STEADY_S else failures + 1
            self._closed.wait(_RETRY_S[min(failures, len(_RETRY_S) - 1)])
