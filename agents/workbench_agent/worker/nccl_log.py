"""Which network NCCL chose. Only its INFO log says. Nothing here imports torch."""

import os
import re
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from workbench_agent.nccl_config import nccl_settings

_NETWORK = re.compile(r"NCCL INFO Using network (\S.*)")
_RELAY_S = 0.5


@contextmanager
def nccl_log() -> Iterator[Path | None]:
    """Where this process's log will be, if in a file. NCCL reads its settings once, so this comes before any use."""
    settings = nccl_settings(os.environ)
    if any(name.startswith("NCCL_DEBUG") for name in settings):
        yield _users_file(settings)
        return
    # A file with no name cannot be left behind when the worker is killed.
    with tempfile.TemporaryFile() as file:
        path = Path(f"/proc/self/fd/{file.fileno()}")
        os.environ.update(NCCL_DEBUG="INFO", NCCL_DEBUG_SUBSYS="INIT", NCCL_DEBUG_FILE=str(path))
        done = threading.Event()
        relay = threading.Thread(target=_relay_warnings, args=(path, done), name="NCCL log", daemon=True)
        relay.start()
        try:
            yield path
        finally:
            done.set()
            relay.join()


def _relay_warnings(log: Path, done: threading.Event) -> None:
    """They are often the only account of a failure, and one that ends in a signal leaves no chance to print them."""
    with log.open("rb") as file:
        rest, last = b"", False
        while not last:
            last = done.wait(_RELAY_S)
            *lines, rest = (rest + file.read()).split(b"\n")
            for line in lines:
                if b"NCCL WARN" in line:
                    print(line.decode(errors="replace"), file=sys.stderr, flush=True)


def network_in(log: Path | None) -> str | None:
    return common_transport([name.strip() for name in _NETWORK.findall(_read(log))]) if log else None


def common_transport(networks: Sequence[str | None]) -> str | None:
    """One rank on sockets slows them all, and a rank that could not say might be that one."""
    if "Socket" in networks:
        return "Socket"
    return ", ".join(sorted({name for name in networks if name})) if networks and all(networks) else None


def _users_file(settings: Mapping[str, str]) -> Path | None:
    name = settings.get("NCCL_DEBUG_FILE", "")
    # At a lower level NCCL does not name its network, and what the file holds may be from an earlier run.
    if not name or settings.get("NCCL_DEBUG", "").upper() not in ("INFO", "TRACE"):
        return None
    return Path(name.replace("%h", socket.gethostname().partition(".")[0]).replace("%p", str(os.getpid())))


def _read(path: Path) -> str:
    try:
        # A user's file may be /dev/stderr, which is a pipe that we must not read.
        return path.read_text(errors="replace") if path.is_file() else ""
    except OSError:
        return ""
