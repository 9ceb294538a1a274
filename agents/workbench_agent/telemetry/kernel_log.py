"""Follows the kernel log: the faults that it holds at the start, and then each as it comes."""

import math
import os
import stat
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Literal

from workbench.protocol.events import Alert
from workbench.protocol.kernel_log.parser import SAME_ERROR_S, LogParser
from workbench.protocol.kernel_log.rules import Gpus

DEVICE = Path("/dev/kmsg")
_RECORD_BYTES = 8192  # /dev/kmsg refuses a smaller read
_MAX_BYTES_AT_ONCE = 32 << 20
_MAX_UNPAIRED = 200
_HEAD_BYTES = 256
_SYSLOG_READ_ALL, _SYSLOG_SIZE = 3, 10
_SYSLOG_EVERY_S = 10.0  # each call copies the whole buffer


class LogFile:
    """/dev/kmsg, or a file that may be rotated by renaming or by truncation."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        self._partial = self._head = b""
        status = os.fstat(self._fd)
        self.is_kernels_own = stat.S_ISCHR(status.st_mode)
        self._is_regular = stat.S_ISREG(status.st_mode)
        if self._is_regular:
            os.lseek(self._fd, max(0, status.st_size - _MAX_BYTES_AT_ONCE), os.SEEK_SET)

    def lines(self, *, at_once: bool) -> list[str]:
        """The new lines."""
        data = self._read_across_rotation() if self._is_regular else self._read()
        if not data:
            return []
        *lines, partial = (self._partial + data).replace(b"\r", b"\n").split(b"\n")
        self._partial = partial[-_RECORD_BYTES:]
        return [line.decode(errors="replace") for line in lines]

    def rest(self) -> str:
        """A last line that has no newline."""
        partial, self._partial = self._partial, b""
        return partial.decode(errors="replace")

    def close(self) -> None:
        os.close(self._fd)

    def _read_across_rotation(self) -> bytes:
        status, head = os.fstat(self._fd), os.pread(self._fd, _HEAD_BYTES, 0)
        if status.st_size < os.lseek(self._fd, 0, os.SEEK_CUR) or not head.startswith(self._head):
            os.lseek(self._fd, 0, os.SEEK_SET)
            self._partial = b""
        self._head = head
        data = self._read()
        with suppress(FileNotFoundError):  # between the renaming and the new file
            if not os.path.samestat(self._path.stat(), status):
                renewed = os.open(self._path, os.O_RDONLY | os.O_NONBLOCK)
                self.close()
                self._fd, self._head = renewed, b""
                data += b"\n" + self._read_across_rotation()
        return data

    def _read(self) -> bytes:
        data = bytearray()
        while len(data) < _MAX_BYTES_AT_ONCE:
            try:
                if not (chunk := os.read(self._fd, _RECORD_BYTES)):
                    break
                data += chunk
            except BlockingIOError:
                break
            except BrokenPipeError:  # records were overwritten, and the next read gives the oldest that is left
                continue
        return bytes(data)


def read_syslog() -> bytes:
    """The kernel's whole buffer, through syslog(2), which needs CAP_SYSLOG but no device file."""
    import ctypes  # an agent that has /dev/kmsg is spared its memory

    klogctl = ctypes.CDLL(None, use_errno=True).klogctl
    size = klogctl(_SYSLOG_SIZE, None, 0)
    if size >= 0:
        buffer = ctypes.create_string_buffer(min(2 * size, _MAX_BYTES_AT_ONCE))  # the lines' prefixes take room too
        size = klogctl(_SYSLOG_READ_ALL, buffer, len(buffer))
    if size < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return ctypes.string_at(buffer, size)


class Syslog:
    """The kernel's buffer, for a container that has no /dev/kmsg."""

    is_kernels_own = True

    def __init__(self, read: Callable[[], bytes]) -> None:
        self._read = read
        self._due_s = -math.inf
        self._last_line = b""

    def lines(self, *, at_once: bool) -> list[str]:
        """The lines after the last one given. Each has its time, so no two are alike."""
        if not at_once and time.monotonic() < self._due_s:
            return []
        self._due_s = time.monotonic() + _SYSLOG_EVERY_S
        data = self._read()
        new = data.rpartition(self._last_line)[2] if self._last_line else data
        self._last_line = data[data.rfind(b"\n", 0, -1) + 1 :]
        return new.decode(errors="replace").splitlines()

    def rest(self) -> str:
        return ""

    def close(self) -> None:
        pass


class KernelLog:
    """`path` is /dev/kmsg, or a file of its records or of dmesg's, syslog's or journalctl's lines."""

    def __init__(self, path: Path, gpus: Gpus) -> None:
        self.problem: str | None = None
        self._parser = LogParser(gpus)
        self._source: LogFile | Syslog | None = None
        self._why_no_file: str | None = None
        try:
            self._source = LogFile(path)
        except OSError as error:
            self._why_no_file = error.strerror
            if path == DEVICE:
                self._source = Syslog(read_syslog)
            else:
                self._give_up(error)

    def backlog(self) -> list[Alert]:
        """What the log held before the agent started, each with its age. Call it once, before `poll`."""
        lines = self._lines(at_once=True)
        if self._source is None:
            return []
        # A file's seconds since boot may be another boot's, so there its last line stands for now.
        uptime_s = time.monotonic() if self._source.is_kernels_own else None
        return self._parser.backlog([*lines, self._source.rest()], uptime_s=uptime_s, now=time.time())

    def poll(self, *, at_once: bool = False) -> list[Alert]:
        """With `at_once`, a source that is costly to read is read too."""
        lines = self._lines(at_once=at_once)
        return self._parser.alerts(lines) if lines else []

    def close(self) -> None:
        if self._source is not None:
            self._source.close()
            self._source = None

    def _lines(self, *, at_once: bool) -> list[str]:
        try:
            return self._source.lines(at_once=at_once) if self._source else []
        except OSError as error:
            self._give_up(error)
            return []

    def _give_up(self, error: OSError) -> None:
        self.problem = self._why_no_file or error.strerror or str(error)
        self.close()


class XidDeduplicator:
    """The driver's library and the kernel log both report most Xids. Whichever comes second is dropped."""

    def __init__(self) -> None:
        self._unpaired: list[tuple[float, str, Alert]] = []

    def is_new(self, alert: Alert, source: Literal["driver", "kernel"], now_s: float) -> bool:
        self._unpaired = [entry for entry in self._unpaired[-_MAX_UNPAIRED:] if now_s - entry[0] < SAME_ERROR_S]
        for index, (_, first_source, first) in enumerate(self._unpaired):
            if first_source != source and (first.gpu, first.xid) == (alert.gpu, alert.xid):
                del self._unpaired[index]
                return source == "kernel" and alert.level != first.level  # its line says more than the number
        self._unpaired.append((now_s, source, alert))
        return True
