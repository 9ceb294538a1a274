"""The PCIe errors and links of GPUs, RDMA adapters, NVMe drives, and the bridges above them."""

import re
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from workbench.protocol.events import HostPart
from workbench.protocol.text import one_line
from workbench_agent.telemetry import pci
from workbench_agent.telemetry.host_parts.rising import RisingCounts
from workbench_agent.telemetry.sysfs import read_text

_AER_FILES = {
    "errors_corrected": "aer_dev_correctable",
    "errors_uncorrected": "aer_dev_nonfatal",
    "errors_fatal": "aer_dev_fatal",
}
_AER_BYTES = 4096
_TOTAL = re.compile(r"TOTAL_ERR_[A-Z]+ ([0-9]{1,18})")


class _Device:
    """`slot` is the port above it, for the device whose link that is. A GPU's link is read through its driver."""

    def __init__(self, folder: Path, name: str, role: str, *, has_link: bool, may_slow: bool = False) -> None:
        self._folder = folder
        self._aer_files = {field: f"{folder}/{file}" for field, file in _AER_FILES.items() if (folder / file).exists()}
        self._may_slow = may_slow
        address = folder.name if pci.ADDRESS.fullmatch(folder.name) else None
        self._own = pci.read_link(folder, "max") if has_link else None
        slot = pci.read_link(folder.parent, "max") if self._own and pci.ADDRESS.fullmatch(folder.parent.name) else None
        self.identity = replace(HostPart(part=name, role=role, pci_bus_id=address), **_identity(folder))
        if self._own:
            self.identity = replace(
                self.identity,
                card_pcie_gen=self._own.generation,
                card_pcie_width=self._own.width,
                max_pcie_gen=min(self._own.generation, slot.generation) if slot else None,
                max_pcie_width=min(self._own.width, slot.width) if slot else None,
            )

    def read(self) -> HostPart:
        totals = {field: _TOTAL.search(read_text(file, _AER_BYTES) or "") for field, file in self._aer_files.items()}
        link = pci.read_link(self._folder, "current", has_limits=True) if self._own else None
        return replace(
            self.identity,
            pcie_gen=link.generation if link and not self._may_slow else None,
            pcie_width=link.width if link else None,
            **{field: int(total[1]) for field, total in totals.items() if total},
        )


class PcieReader:
    def __init__(self, sysfs: Path) -> None:
        self._devices = list(_devices(sysfs))
        self._rising = RisingCounts()
        self._reported = {each.identity.part for each in self._devices if each.identity.role in ("adapter", "drive")}

    def read(self) -> list[HostPart]:
        """The totals of the bus, every adapter and drive, and each GPU and bridge that has had something to show."""
        parts = [device.read() for device in self._devices]
        parts = [replace(part, errors_rising=self._rising.add(part.part, part.errors_corrected)) for part in parts]
        self._reported |= {part.part for part in parts if _is_notable(part)}
        counts = {field: [n for part in parts if (n := getattr(part, field)) is not None] for field in _AER_FILES}
        bus = replace(HostPart(part="PCIe", role="bus"), **{field: sum(each) for field, each in counts.items() if each})
        return [bus, *(part for part in parts if part.part in self._reported)] if parts else []


def _is_notable(part: HostPart) -> bool:
    is_slow = (part.pcie_gen or 99) < (part.max_pcie_gen or 0) or (part.pcie_width or 99) < (part.max_pcie_width or 0)
    return is_slow or any(getattr(part, field) for field in _AER_FILES)


def _devices(sysfs: Path) -> Iterator[_Device]:
    endpoints = {folder.resolve(): (role, folder.name) for folder, role in pci.endpoints(sysfs)}
    for role, kind in (("adapter", "infiniband"), ("drive", "nvme")):
        for named in sorted(sysfs.glob(f"class/{kind}/*")):
            folder = (named / "device").resolve()
            if folder in endpoints or (pci.read_link(folder, "max") and pci.is_own_function(folder)):
                endpoints[folder] = role, named.name
    cards: set[Path] = set()
    bridges: dict[Path, tuple[bool, bool]] = {}
    for folder, (role, name) in sorted(endpoints.items()):
        card = folder.with_suffix("")  # its functions share one link
        yield _Device(folder, name, role, has_link=role != "gpu" and card not in cards)
        cards.add(card)
        # Above a device, ports that lead down alternate with switches' ports that lead up.
        for depth, bridge in enumerate(each for each in folder.parents if pci.ADDRESS.fullmatch(each.name)):
            bridges[bridge] = depth % 2 == 1, role == "gpu" and bridges.get(bridge, (True, True))[1]
    for bridge, (leads_up, has_only_gpus) in bridges.items():
        yield _Device(bridge, bridge.name, "bridge", has_link=leads_up, may_slow=has_only_gpus)


def _identity(folder: Path) -> dict[str, str | None]:
    """An NVMe drive names itself. Any other device goes by its vendor's and its own id."""
    ids = [(read_text(folder / name) or "").removeprefix("0x") for name in ("vendor", "device")]
    found = {"model": ":".join(ids) if all(ids) else None, "serial": None, "firmware": None}
    for drive in folder.glob("nvme/nvme*"):
        files = {"model": "model", "serial": "serial", "firmware": "firmware_rev"}
        found |= {field: one_line(text) for field, file in files.items() if (text := read_text(drive / file))}
    return found
