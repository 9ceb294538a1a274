"""`ibstat`, which gives each RDMA port's state and rate but no error counts."""

import re
from collections import Counter

from msgspec.structs import replace

from workbench.importers.documents import Unusable, label, positive, whole
from workbench.importers.dumps.machine import MAX_PARTS, OTHER_MACHINE, Machine
from workbench.protocol.events import Port

_ADAPTER = re.compile(r"(?m)^[ \t]*CA '([^'\n]{1,64})'")
_PORT = re.compile(r"(?m)^[ \t]*Port ([0-9]{1,3}):[ \t]*$")
_ITEM = re.compile(r"(?m)^[ \t]*([A-Za-z][A-Za-z ]{1,30}):[ \t]*(\S[^\n]*)$")
_LINK_LAYERS = ("InfiniBand", "Ethernet", "Unknown", "Unspecified", "IB")
_SWITCH_MANAGER_FUNCTIONS = 4


def read(text: str, machine: Machine) -> bool:
    if "CA '" not in text or "CA type" not in text:
        return False
    before, *parts = _ADAPTER.split(text, maxsplit=MAX_PARTS)
    if "Physical state:" in before or not parts:
        raise Unusable("its ibstat output is cut, or its lines have a prefix; copy all of it, as it was printed")
    ports = [each for name, body in zip(parts[::2], parts[1::2], strict=True) for each in _ports(label(name), body)]
    # An HGX B200's bridge to its NVSwitches is one card with four InfiniBand functions of 100 Gbit/s.
    slow = Counter(card for card, port in ports if (port.link_layer, port.link_gbit) == ("InfiniBand", 100))
    for card, port in ports:
        if port.port in machine.ports and machine.ports[port.port].guid != port.guid:
            raise Unusable(OTHER_MACHINE)
        machine.ports[port.port] = replace(port, manages_switches=slow[card] == _SWITCH_MANAGER_FUNCTIONS or None)
    return True


def _ports(name: str, body: str) -> list[tuple[str, Port]]:
    """Each with the GUID of its card."""
    head, *parts = _PORT.split(body, maxsplit=MAX_PARTS)
    adapter, ports = _items(head), []
    for number, items in zip(parts[::2], map(_items, parts[1::2]), strict=True):
        if items.get("Link layer") in _LINK_LAYERS and "State" in items:
            is_up = items["State"].lower().startswith("active")
            port = Port(
                port=f"{name}:{number}",
                status="up" if is_up else "down",
                state=", ".join(filter(None, (items["State"].upper(), items.get("Physical state")))),
                link_layer=items["Link layer"],
                link_gbit=positive(items.get("Rate", "").partition(" ")[0]) if is_up else None,
                model=adapter.get("CA type"),
                guid=adapter.get("Node GUID"),
                firmware=adapter.get("Firmware version"),
            )
            ports.append((adapter.get("System image GUID", name), port))
    if not ports or len(ports) != whole(adapter.get("Number of ports")):
        raise Unusable(f"its ibstat output is cut inside {name}; copy all of it")
    return ports


def _items(text: str) -> dict[str, str]:
    """The first of each name, since other output may follow."""
    return {name: label(value.strip()) for name, value in reversed(_ITEM.findall(text))}
