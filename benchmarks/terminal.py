"""A program in a terminal of 160×50, and what it costs."""

import fcntl
import os
import pty
import struct
import subprocess
import termios
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Self

import psutil


class Terminal:
    def __init__(self, command: Sequence[object], env: Mapping[str, str], cwd: os.PathLike[str]) -> None:
        self._master, slave = pty.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("HHHH", 50, 160, 0, 0))
        self._seen = b""
        self._more = threading.Condition()
        self._since = time.perf_counter()
        env = {**env, "TERM": "xterm-256color", "COLORTERM": "truecolor", "LANG": "C.UTF-8"}
        self.process = subprocess.Popen(
            list(map(str, command)), stdin=slave, stdout=slave, stderr=slave, env=env, cwd=cwd, start_new_session=True
        )
        os.close(slave)
        threading.Thread(target=self._read, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()

    def press(self, keys: str) -> None:
        with self._more:
            self._seen, self._since = b"", time.perf_counter()
            os.write(self._master, keys.encode())

    def until(self, text: str) -> float:
        """The seconds from the start, or from the last key, until this was written."""
        with self._more:
            if not self._more.wait_for(lambda: text.encode() in self._seen, 300):
                raise TimeoutError(f"{text!r} never came; the end was {self._seen[-2000:]!r}")
            return time.perf_counter() - self._since

    def _read(self) -> None:
        with suppress(OSError):
            while chunk := os.read(self._master, 1 << 16):
                with self._more:
                    self._seen = self._seen[-(1 << 18) :] + chunk
                    self._more.notify_all()
        os.close(self._master)


def cost(pids: Sequence[int], seconds: float) -> list[tuple[float, float]]:
    """For each process with its children, over the same time: the percentage of a core, and the PSS in MB."""
    families = [[process, *process.children(recursive=True)] for process in map(psutil.Process, pids)]
    before = list(map(cpu_s, families))
    time.sleep(seconds)
    return [
        (100 * (cpu_s(family) - spent) / seconds, sum(each.memory_full_info().pss for each in family) / 1e6)
        for family, spent in zip(families, before, strict=True)
    ]


def cpu_s(family: Sequence[psutil.Process]) -> float:
    """From each process's own CPU clock, since psutil's times come in steps of 10 ms."""
    return sum(time.clock_gettime((~each.pid << 3) | 2) for each in family)
