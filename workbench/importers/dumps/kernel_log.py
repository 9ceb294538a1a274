"""A copy of the kernel log, from dmesg, /dev/kmsg, syslog or journalctl."""

import re
import time
from itertools import islice

from workbench.importers.dumps.machine import Machine
from workbench.protocol.kernel_log.lines import parse_line

# A time alone does not do: any program's log has those, and would pass for a kernel log with no fault.
_KERNELS_OWN = re.compile(
    r"(?m)^(?:[0-9]{1,3},[0-9]{1,20},[0-9]{1,20},[-c+][^;\n]{0,99};"
    r"|(?:<[0-7]>|kern +:[a-z ]{6}: )?\[ *[0-9]{1,10}\.[0-9]{6}\] "
    r"|(?:kern +:[a-z ]{6}: )?\[[A-Z][a-z]{2} [A-Z][a-z]{2} [ 0-9]{2} [0-9:]{8} [0-9]{4}\] (?!\[)"
    r"|[0-9-]{10}T[0-9:]{8},[0-9]{6}[+-][0-9:]{5} "
    r"|[^\n]{15,100}? kernel: "
    r"|Linux version [0-9])"
)
_DRIVERS_OWN = ("NVRM: ", "SXid (")
_LEAST_LINES = 3


def read(text: str, machine: Machine) -> bool:
    found = len(list(islice(_KERNELS_OWN.finditer(text), _LEAST_LINES)))
    if found < min(_LEAST_LINES, text.strip().count("\n") + 1) and not any(each in text for each in _DRIVERS_OWN):
        return False
    machine.logs.append(text.split("\n"))
    machine.logs.sort(key=_start)
    return True


def _start(log: list[str]) -> tuple[bool, float]:
    """Rotated files go in the order of their dates. One with no dates is dmesg's, of the latest boot."""
    now = time.time()
    dates = (parse_line(line[:200], now).unix_s for line in log[:100])
    date = next(filter(None, dates), None)
    return date is None, date or 0.0
