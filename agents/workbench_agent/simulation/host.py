"""One simulated host's own parts: its adapters' PCIe links, a drive, its memory and its mounts."""

from collections.abc import Sequence

from msgspec.structs import replace

from workbench.protocol.events import Event, HostPart

_MOST_MOUNTS = 64
_ROOT = HostPart(
    part="/",
    role="mount",
    model="ext4",
    state="ok",
    total_bytes=2 << 40,
    free_bytes=1 << 40,
    total_inodes=1 << 27,
    free_inodes=1 << 26,
)


def adapter_address(number: int) -> str:
    return f"0000:{0x0E + 0x1E * number:02x}:00.0"


def _device(name: str, role: str, address: str, width: int) -> HostPart:
    link = {"pcie_gen": 4, "max_pcie_gen": 4, "card_pcie_gen": 4}
    link |= {"pcie_width": width, "max_pcie_width": width, "card_pcie_width": width}
    errors = {"errors_corrected": 0, "errors_uncorrected": 0, "errors_fatal": 0}
    return replace(HostPart(part=name, role=role, model=f"Simulated {role}", pci_bus_id=address), **link, **errors)


class SimulatedHost:
    """A fault is a change to one of the public attributes."""

    def __init__(self, adapters: Sequence[str]) -> None:
        self.adapters = [_device(name, "adapter", adapter_address(n), 16) for n, name in enumerate(adapters)]
        self.drive = _device("nvme0", "drive", "0000:01:00.0", 4)
        self.dimms: list[HostPart] = []  # those with errors
        self.root = _ROOT
        self._named: set[str] = set()

    def watch_mounts(self, paths: Sequence[str]) -> bool:
        """Whether any is new."""
        new = set(paths) - self._named - {"/"} if len(self._named) < _MOST_MOUNTS else set()
        self._named |= new
        return bool(new)

    def parts(self) -> list[Event]:
        devices = [*self.adapters, self.drive]
        fatal = sum(each.errors_fatal or 0 for each in devices)
        uncorrected = sum(each.errors_uncorrected or 0 for each in self.dimms)
        return [
            HostPart(part="PCIe", role="bus", errors_corrected=0, errors_uncorrected=0, errors_fatal=fatal),
            *devices,
            HostPart(part="memory", role="memory", errors_corrected=0, errors_uncorrected=uncorrected),
            *self.dimms,
            self.root,
            *(replace(_ROOT, part=path, requested=True) for path in sorted(self._named)),
        ]
