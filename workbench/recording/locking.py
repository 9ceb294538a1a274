"""Tells the journal of a run in progress from one that a crash left."""

import fcntl
import os
import time
from typing import BinaryIO, Literal

# A live run appends at least once a second.
_QUIET_S = 2.0

Lock = Literal["taken", "in use", "unsupported"]


def lock_journal(file: BinaryIO) -> Lock:
    """The lock lasts until `file` is closed. NFS gives it only for a file that is open for writing."""
    outcome: Lock = "taken"
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return "in use"
    except OSError:
        outcome = "unsupported"
    # With Lustre's `localflock` or NFS's `nolock`, the lock is granted although a writer on another host has it.
    return "in use" if _is_growing(file) else outcome


def _is_growing(file: BinaryIO) -> bool:
    before = os.fstat(file.fileno())
    if not before.st_size:
        return False
    deadline = time.monotonic() + _QUIET_S - max(0.0, time.time() - before.st_mtime)
    while time.monotonic() < deadline:
        time.sleep(0.05)
        if os.fstat(file.fileno()).st_size != before.st_size:
            return True
    return False
