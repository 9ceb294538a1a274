"""Whose each process on a GPU is, from /proc. None of it needs root.

The driver reports the host's process ids. In a PID namespace the same number is another process or none, so nothing is
looked up there.
"""

import math
import os
import pwd
import re
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from workbench.protocol.events import Gpu
from workbench_agent.telemetry.pods import pod_name
from workbench_agent.telemetry.slurm_jobs import slurm_job
from workbench_agent.telemetry.sysfs import read_bytes

# Linux gives the first PID namespace this fixed number.
HOST_NAMESPACE = "pid:[4026531836]"
_REFRESH_S = 10.0  # a process may rename itself, or run another program
_USER_LOOKUP_S = 0.05
_MAX_COMMAND_BYTES = 512

_user_names: dict[int, str] = {}


class _Process(NamedTuple):
    read_s: float = -math.inf
    name: str | None = None
    uid: int | None = None
    job: str | None = None
    started_s: float | None = None  # since boot
    command: str | None = None


def in_pid_namespace(proc: Path = Path("/proc")) -> bool:
    with suppress(OSError):
        return str((proc / "self/ns/pid").readlink()) != HOST_NAMESPACE
    return True


class ProcessTable:
    """The processes on one GPU. Command lines may hold secrets, so they are read only with `commands`."""

    def __init__(self, *, commands: bool, proc: Path = Path("/proc")) -> None:
        self._commands = commands
        self._proc = proc
        self._visible = not in_pid_namespace(proc)
        self._known: dict[int, _Process] = {}

    def describe(self, sample: Gpu) -> Gpu:
        if sample.process_ids is None:
            return sample
        if not sample.process_ids:
            return msgspec.structs.replace(
                sample, process_names=(), process_users=(), process_jobs=(), process_ages_s=()
            )
        now_s = time.clock_gettime(time.CLOCK_BOOTTIME)
        self._known = {pid: self._look_up(pid, now_s) for pid in sample.process_ids}
        found = [self._known[pid] for pid in sample.process_ids]
        return msgspec.structs.replace(
            sample,
            process_names=tuple(each.name for each in found),
            process_users=tuple(None if each.uid is None else _user_name(each.uid) for each in found),
            process_jobs=tuple(each.job for each in found),
            process_ages_s=tuple(None if each.started_s is None else int(now_s - each.started_s) for each in found),
            process_commands=tuple(each.command for each in found) if self._commands else None,
        )

    def _look_up(self, pid: int, now_s: float) -> _Process:
        known = self._known.get(pid, _Process())
        if not self._visible or now_s - known.read_s < _REFRESH_S:
            return known
        folder = self._proc / str(pid)
        # The name is in brackets, and may hold brackets and spaces itself.
        status = re.fullmatch(rb"(?s)[0-9]+ \((.*)\) (?:\S+ ){19}([0-9]+) .*", read_bytes(folder / "stat"))
        if status is None:
            return _Process(now_s)
        owner = re.search(rb"(?m)^Uid:\s+([0-9]+)", read_bytes(folder / "status"))
        started_s = int(status[2]) / os.sysconf("SC_CLK_TCK")
        return _Process(
            read_s=now_s,
            name=status[1].decode(errors="replace") or None,
            uid=int(owner[1]) if owner else None,
            job=known.job if known.started_s == started_s else _job(folder),
            started_s=started_s,
            command=_command_line(folder) if self._commands else None,
        )


def _job(folder: Path) -> str | None:
    """Where Slurm runs in pods, its job says more than the pod."""
    return slurm_job(folder) or pod_name(read_bytes(folder / "mountinfo"))


def _command_line(folder: Path) -> str | None:
    command = read_bytes(folder / "cmdline", _MAX_COMMAND_BYTES)
    return command.replace(b"\0", b" ").decode(errors="replace").strip() or None


def _user_name(uid: int) -> str:
    """The number stands in until the name is known: a directory server that hangs must not stall a GPU's samples."""

    def look_up() -> None:
        with suppress(KeyError):
            _user_names[uid] = os.fsencode(pwd.getpwuid(uid).pw_name).decode(errors="replace")

    if uid not in _user_names:
        _user_names[uid] = str(uid)
        thread = threading.Thread(target=look_up, daemon=True)
        thread.start()
        thread.join(_USER_LOOKUP_S)
    return _user_names[uid]
