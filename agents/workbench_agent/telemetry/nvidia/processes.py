"""Names for the process ids that NVML reports."""

import os

# Linux gives the first PID namespace this fixed number.
HOST_NAMESPACE = "pid:[4026531836]"


def process_name(pid: int, proc: str = "/proc") -> str | None:
    """The kernel's short name, never the command line, which may hold secrets.

    NVML's ids are the host's. In a container the same number is another process or none, so no name is given there.
    """
    try:
        if os.readlink(f"{proc}/self/ns/pid") != HOST_NAMESPACE:  # noqa: PTH115 - pathlib is ten times slower
            return None
        with open(f"{proc}/{pid}/comm", "rb", buffering=0) as comm:  # noqa: PTH123
            return comm.read(64).removesuffix(b"\n").decode(errors="replace") or None
    except OSError:
        return None
