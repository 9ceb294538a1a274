"""What an RDMA adapter is, from sysfs."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from workbench_agent.telemetry.pci import ADDRESS
from workbench_agent.telemetry.sysfs import read_text

_AMAZON = "0x1d0f"
_SWITCH_MANAGER = b"SMDL=SW_MNG"
_SWITCH_MANAGER_FUNCTIONS = 4
_VPD_BYTES = 4096


class Adapter(NamedTuple):
    """These are fields of a `Port`."""

    model: str | None
    guid: str | None
    firmware: str | None
    pci_bus_id: str | None
    virtual_function: bool | None
    manages_switches: bool | None = None


def read_adapters(devices: Iterable[Path]) -> dict[str, Adapter]:
    """By name. `devices` are the folders of class/infiniband."""
    adapters = {device: _read(device) for device in devices}
    cards = {device: (adapter.pci_bus_id or device.name).partition(".")[0] for device, adapter in adapters.items()}
    physical = [device for device, adapter in adapters.items() if not adapter.virtual_function]
    # An HGX B200's bridge to its NVSwitches is one card. Not each of its functions is marked, and only root may read
    # the mark, but no other card has four InfiniBand functions of 100 Gbit/s.
    slow = Counter(cards[device] for device in physical if _is_100g_infiniband(device))
    bridges = {card for card, count in slow.items() if count == _SWITCH_MANAGER_FUNCTIONS}
    bridges |= {cards[device] for device in physical if _is_100g_infiniband(device) and _is_marked(device)}
    return {
        device.name: adapter._replace(manages_switches=cards[device] in bridges or None)
        for device, adapter in adapters.items()
    }


def _read(device: Path) -> Adapter:
    address = (device / "device").resolve().name
    is_efa = read_text(device / "device/vendor") == _AMAZON or any(device.glob("ports/*/hw_counters/rx_drops"))
    guid = read_text(device / "node_guid")
    return Adapter(
        model="EFA" if is_efa else read_text(device / "hca_type"),
        guid=f"0x{guid.replace(':', '')}" if guid and guid.strip("0:") else None,
        firmware=read_text(device / "fw_ver") or None,
        pci_bus_id=address if ADDRESS.fullmatch(address) else None,
        virtual_function=(device / "device/physfn").exists() or None,
    )


def _is_100g_infiniband(device: Path) -> bool:
    port = device / "ports/1"
    return read_text(port / "link_layer") == "InfiniBand" and (read_text(port / "rate") or "").startswith("100 ")


def _is_marked(device: Path) -> bool:
    """The product data is slow to read."""
    with suppress(OSError), (device / "device/vpd").open("rb") as file:
        return _SWITCH_MANAGER in file.read(_VPD_BYTES)
    return False
