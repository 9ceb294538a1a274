"""What the dumps of one machine say, put together."""

from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from workbench.importers.documents import Unusable
from workbench.protocol.events import Alert, Device, Diagnostics, Event, Gpu, Node, Port
from workbench.protocol.kernel_log.parser import LogParser
from workbench.protocol.pci import short_address

MAX_PARTS = 256  # GPUs, or ports, of one machine
OTHER_MACHINE = "it describes another machine than the dump before it; give each machine a folder of its own"


class GpuDump(NamedTuple):
    device: Device
    sample: Gpu
    diagnostics: Diagnostics | None = None


class LinkDump(NamedTuple):
    device: Device
    up: int | None
    down: tuple[int, ...] | None


@dataclass
class Machine:
    driver: str | None = None
    queries: list[list[GpuDump]] = field(default_factory=list)  # one for each `nvidia-smi -q`
    driver_fault: Alert | None = None
    links: dict[int, LinkDump] = field(default_factory=dict)
    ports: dict[str, Port] = field(default_factory=dict)
    logs: list[list[str]] = field(default_factory=list)

    def devices(self) -> list[Device]:
        queried = {gpu.device.gpu: gpu.device for gpu in self.queries[0]} if self.queries else {}
        uuids = {device.uuid for device in queried.values()}
        if None not in uuids and uuids and any(each.device.uuid not in uuids for each in self.links.values()):
            raise Unusable("its nvidia-smi -q and nvidia-smi nvlink -s name different GPUs; dump one machine again")
        return list((queried or {gpu: each.device for gpu, each in self.links.items()}).values())

    def inventory(self) -> Node:
        devices = self.devices()
        adapters = dict.fromkeys(name.rpartition(":")[0] for name in self.ports)
        rails = (name for name, port in self.ports.items() if port.status == "up" and not port.manages_switches)
        return Node(
            status="up",
            gpu_count=len(devices) if devices or self.driver_fault else None,
            gpu_model=", ".join(dict.fromkeys(device.model for device in devices if device.model)) or None,
            driver=self.driver,
            rdma_devices=tuple(adapters) if self.ports else None,
            rdma_active_ports=tuple(rails) if self.ports else None,
            kernel_log=bool(self.logs),
        )

    def readings(self, node: str) -> list[Event]:
        """Repeated queries are put a second apart."""
        devices = self.devices()
        addresses = {short_address(device.pci_bus_id): device.gpu for device in devices if device.pci_bus_id}
        events: list[Event] = [*filter(None, [self.driver_fault]), *self.ports.values()]
        events += LogParser(addresses).backlog([line for log in self.logs for line in log])
        # Both tools number the GPUs alike, unless one of them skipped a lost GPU.
        by_uuid = {each.device.uuid: each for each in self.links.values()}
        is_told_apart = len(by_uuid) == len(self.links)
        links = {each.gpu: by_uuid.get(each.uuid) if is_told_apart else self.links.get(each.gpu) for each in devices}
        for second, query in enumerate(self.queries):
            for gpu in query:
                events.append(replace(gpu.sample, time=float(second)))
                if gpu.diagnostics:
                    events.append(replace(_with_links(gpu.diagnostics, links[gpu.device.gpu]), time=float(second)))
        if not self.queries:
            events += [_with_links(Diagnostics(gpu=gpu), each) for gpu, each in self.links.items()]
        return [replace(event, node=node) for event in events]


def _with_links(diagnostics: Diagnostics, links: LinkDump | None) -> Diagnostics:
    return replace(diagnostics, nvlinks_up=links.up, nvlinks_down=links.down) if links else diagnostics
