"""Errors of the host's memory, as the kernel's EDAC drivers count them."""

import re
from collections.abc import Iterator
from pathlib import Path

from workbench.protocol.events import HostPart
from workbench.protocol.text import one_line
from workbench_agent.telemetry.host_parts.rising import RisingCounts
from workbench_agent.telemetry.sysfs import parse_count, read_bytes, read_text

_CORRUPTED = re.compile(rb"HardwareCorrupted: +([0-9]{1,15}) kB")


class MemoryReader:
    def __init__(self, sysfs: Path, proc: Path) -> None:
        self._edac, self._meminfo = sysfs / "devices/system/edac/mc", proc / "meminfo"
        self._rising = RisingCounts()
        self._reported: set[str] = set()

    def read(self) -> list[HostPart]:
        """All of the memory, and then each DIMM that has had an error."""
        dimms: dict[str, tuple[int, int]] = {}
        for controller in sorted(self._edac.glob("mc[0-9]*")):
            for name, corrected, uncorrected in _counts(controller):
                dimms[name if name not in dimms else f"{controller.name} {name}"] = corrected, uncorrected
        corrupted = _CORRUPTED.search(read_bytes(self._meminfo, 1 << 14))
        whole = HostPart(
            part="memory",
            role="memory",
            errors_corrected=sum(corrected for corrected, _ in dimms.values()) if dimms else None,
            errors_uncorrected=sum(uncorrected for _, uncorrected in dimms.values()) if dimms else None,
            corrupted_bytes=1024 * int(corrupted[1]) if corrupted else None,
        )
        self._reported |= {name for name, counts in dimms.items() if any(counts)}
        return [whole, *(self._dimm(name, *dimms.get(name, (0, 0))) for name in sorted(self._reported))]

    def _dimm(self, name: str, corrected: int, uncorrected: int) -> HostPart:
        rising = self._rising.add(name, corrected)
        return HostPart(
            part=name, role="dimm", errors_corrected=corrected, errors_uncorrected=uncorrected, errors_rising=rising
        )


def _counts(controller: Path) -> Iterator[tuple[str, int, int]]:
    """Corrected and uncorrected, by DIMM. Those that the controller cannot place go by its own name."""
    corrected, uncorrected = (parse_count(read_text(controller / name)) for name in ("ce_count", "ue_count"))
    if corrected is None and uncorrected is None:
        return
    left = [corrected or 0, uncorrected or 0]
    for dimm in sorted((*controller.glob("dimm[0-9]*"), *controller.glob("rank[0-9]*"))) if any(left) else ():
        own = [parse_count(read_text(dimm / name)) or 0 for name in ("dimm_ce_count", "dimm_ue_count")]
        left = [max(0, total - count) for total, count in zip(left, own, strict=True)]
        yield one_line(read_text(dimm / "dimm_label") or f"{controller.name} {dimm.name}"), own[0], own[1]
    yield controller.name, left[0], left[1]
