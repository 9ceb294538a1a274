"""Xid and SXid errors from the kernel log: those of the last day, and then each as it comes."""

import os
import re
import stat
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal

import msgspec

from workbench.protocol.events import Alert
from workbench.protocol.xids import RECENT_S, sxid_alert, xid_alert
from workbench_agent.telemetry.pci import short_address

_RECORD_BYTES = 8192  # /dev/kmsg refuses a smaller read
_MAX_BYTES_AT_ONCE = 32 << 20
_MAX_ALERTS_AT_ONCE = 200  # of one kind
_SAME_ERROR_S = 10.0

_HEADER = re.compile(rb"([0-9]{1,6}),[0-9]{1,20},([0-9]{1,20}),[^;]*;")  # priority, sequence, µs since boot, flags
_ADDRESS = r"([0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2})(?:\.[0-9])?"
_XID = re.compile(rf"(NVRM: Xid|SXid) \((?:PCI:)?{_ADDRESS}[^)]*\): ([0-9]{{1,9}}),(.*)")
_OFF_THE_BUS = re.compile(rf"NVRM: GPU (?:at )?{_ADDRESS}:? (?:GPU )?has fallen off the bus")
_SEVERITY = re.compile(r"\b(Non-?fatal|Fatal)\b")
_FALLEN_OFF = 79


class KernelLog:
    """`path` is /dev/kmsg, or a file of its records or of dmesg's lines. `gpus` are indices by short PCI address."""

    def __init__(self, path: Path, gpus: Mapping[str, int]) -> None:
        self.problem: str | None = None
        self._gpus = gpus
        self._partial = b""
        self._fd: int | None = None
        self._is_device = False
        self._reported_s: dict[tuple[str, int], float] = {}
        try:
            self._fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            status = os.fstat(self._fd)
            self._is_device = stat.S_ISCHR(status.st_mode)
            if stat.S_ISREG(status.st_mode):
                os.lseek(self._fd, max(0, status.st_size - _MAX_BYTES_AT_ONCE), os.SEEK_SET)
        except OSError as error:
            self._give_up(error)

    def backlog(self) -> list[Alert]:
        """What the log held before the agent started, each with its age. Call it once, before `poll`."""
        records = list(self._records(whole=True))
        # A file's times count from the boot of whichever machine wrote it, so its last record stands for now.
        last_s = max((logged_s for logged_s, _ in records if logged_s is not None), default=0.0)
        now_s = time.monotonic() if self._is_device else last_s
        latest: dict[str, list[Alert]] = {}
        for logged_s, line in records:
            age_s = 0.0 if logged_s is None else max(0.0, now_s - logged_s)
            if age_s <= RECENT_S and (alert := self._parse(line, now_s - age_s)):
                latest.setdefault(alert.message, []).append(msgspec.structs.replace(alert, age_s=round(age_s, 1)))
        self._reported_s.clear()
        alerts = [alert for same in latest.values() for alert in same[-_MAX_ALERTS_AT_ONCE:]]
        return sorted(alerts, key=lambda alert: -(alert.age_s or 0))

    def poll(self) -> list[Alert]:
        return [alert for _, line in self._records(whole=False) if (alert := self._parse(line, time.monotonic()))]

    def close(self) -> None:
        if self._fd is not None:
            os.close(self._fd)
            self._fd = None

    def _give_up(self, error: OSError) -> None:
        self.problem = error.strerror or str(error)
        self.close()

    def _records(self, *, whole: bool) -> Iterator[tuple[float | None, bytes]]:
        """The kernel's own lines, with their seconds since boot. With `whole`, the last needs no newline."""
        if not (data := self._read()):
            return
        *lines, partial = (self._partial + data + (b"\n" if whole else b"")).replace(b"\r", b"\n").split(b"\n")
        self._partial = partial[-_RECORD_BYTES:]
        for line in lines:
            if header := _HEADER.match(line):
                if int(header[1]) >> 3 == 0:  # any other facility means that a program wrote it
                    yield int(header[2]) / 1e6, line[header.end() :]
            elif not self._is_device:
                yield None, line

    def _read(self) -> bytes:
        data = bytearray()
        while self._fd is not None and len(data) < _MAX_BYTES_AT_ONCE:
            try:
                if not (chunk := os.read(self._fd, _RECORD_BYTES)):
                    break
                data += chunk
            except BlockingIOError:
                break
            except BrokenPipeError:  # records were overwritten, and the next read gives the oldest that is left
                continue
            except OSError as error:
                self._give_up(error)
        return bytes(data)

    def _parse(self, line: bytes, logged_s: float) -> Alert | None:
        if b"NVRM" not in line and b"SXid" not in line:
            return None
        text = " ".join(line.decode(errors="replace").split())  # a pasted log may have other spaces
        if found := _XID.search(text):
            address, number = short_address(found[2]), int(found[3])
            severity = _SEVERITY.search(found[4])
            fatal = severity[1] == "Fatal" if severity else None
            if found[1] == "SXid":
                # Each SXid is followed by lines of register values, which name no severity.
                return None if fatal is None else sxid_alert(number, fatal=fatal, address=address)
        elif found := _OFF_THE_BUS.search(text):
            address, number, fatal = short_address(found[1]), _FALLEN_OFF, None
        else:
            return None
        if number == _FALLEN_OFF:  # the driver says it twice, with and without its Xid
            previous_s = self._reported_s.get((address, number))
            self._reported_s[address, number] = logged_s
            if previous_s is not None and logged_s - previous_s < _SAME_ERROR_S:
                return None
        return xid_alert(self._gpus.get(address), number, fatal=fatal, address=address)


class XidDeduplicator:
    """The driver's library and the kernel log both report most Xids. Whichever comes second is dropped."""

    def __init__(self) -> None:
        self._unpaired: list[tuple[float, str, Alert]] = []

    def is_new(self, alert: Alert, source: Literal["driver", "kernel"], now_s: float) -> bool:
        self._unpaired = [entry for entry in self._unpaired[-_MAX_ALERTS_AT_ONCE:] if now_s - entry[0] < _SAME_ERROR_S]
        for index, (_, first_source, first) in enumerate(self._unpaired):
            if first_source != source and (first.gpu, first.xid) == (alert.gpu, alert.xid):
                del self._unpaired[index]
                return alert.level == "error" and first.level != "error"  # only the kernel log knows that it was fatal
        self._unpaired.append((now_s, source, alert))
        return True
