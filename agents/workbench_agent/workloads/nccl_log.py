"""Which network NCCL chose. Only its INFO log says. Nothing here imports torch."""

import os
import re
import socket
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

_NETWORK = re.compile(r"NCCL INFO Using network (\S.*)")


@contextmanager
def nccl_log() -> Iterator[Path | None]:
    """Where this process's log will be, if in a file. NCCL reads its settings once, so this comes before any use."""
    if any(name.startswith("NCCL_DEBUG") for name in os.environ):
        yield _users_file()
        return
    # A file with no name cannot be left behind when the worker is killed.
    with tempfile.TemporaryFile() as file:
        path = Path(f"/proc/self/fd/{file.fileno()}")
        os.environ.update(NCCL_DEBUG="INFO", NCCL_DEBUG_SUBSYS="INIT", NCCL_DEBUG_FILE=str(path))
        try:
            yield path
        finally:
            # Warnings go to the file too, and are often the only account of a failure.
            for line in _read(path).splitlines():
                if "NCCL WARN" in line:
                    print(line, file=sys.stderr)


def network_in(log: Path | None) -> str | None:
    return agreed([name.strip() for name in _NETWORK.findall(_read(log))]) if log else None


def agreed(networks: Sequence[str | None]) -> str | None:
    """One rank on sockets slows them all, and a rank that could not say might be that one."""
    if "Socket" in networks:
        return "Socket"
    return ", ".join(sorted({name for name in networks if name})) if networks and all(networks) else None


def _users_file() -> Path | None:
    name = os.environ.get("NCCL_DEBUG_FILE", "")
    # At a lower level NCCL does not name its network, and what the file holds may be from an earlier run.
    if not name or os.environ.get("NCCL_DEBUG", "").upper() not in ("INFO", "TRACE"):
        return None
    return Path(name.replace("%h", socket.gethostname().partition(".")[0]).replace("%p", str(os.getpid())))


def _read(path: Path) -> str:
    try:
        # A user's file may be /dev/stderr, which is a pipe that we must not read.
        return path.read_text(errors="replace") if path.is_file() else ""
    except OSError:
        return ""
