"""What the fleet is built of, and how the run was set up.

A finished benchmark's analysis sees nothing else of the state, and is kept for as long as this stays equal. So whatever
a norm or a reference rests on must be a field here.
"""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

import msgspec

from workbench.analysis.port_classes import PortClass, rails_of
from workbench.protocol.events import Device, Node, Run
from workbench.state.fold import State
from workbench.state.nodes import NodeState


class NodeHardware(msgspec.Struct, frozen=True):
    inventory: Node | None = None
    devices: dict[int, Device] = {}
    usable_gpus: int | None = None
    rails: tuple[float, int] | None = None  # their rate in Gbit/s, and how many have been up

    @classmethod
    def of(cls, node: NodeState) -> "NodeHardware":
        ports = (port for port in node.ports.values() if not port.first.manages_switches)
        up = [(port.first, port.fastest_gbit) for port in ports if port.fastest_gbit]
        # A container may be given nothing but virtual functions.
        physical = [(port, gbit) for port, gbit in up if not port.virtual_function]
        rails = rails_of(Counter(PortClass(port.link_layer, gbit) for port, gbit in physical or up).items())
        return cls(
            node.inventory,
            {index: gpu.device for index, gpu in node.gpus.items() if gpu.device},
            node.usable_gpus,
            (rails[0].gbit, rails[1]) if rails else None,
        )

    @property
    def on_cpu(self) -> bool:
        return self.inventory is not None and self.inventory.cpu_slots is not None


_UNKNOWN = NodeHardware()


@dataclass(frozen=True)
class Hardware:
    run: Run | None = None
    nodes: dict[str, NodeHardware] = field(default_factory=dict)

    @classmethod
    def of(cls, state: State) -> "Hardware":
        return cls(state.run, {name: NodeHardware.of(node) for name, node in state.nodes.items()})

    def node(self, name: str) -> NodeHardware:
        return self.nodes.get(name, _UNKNOWN)

    def model(self, node: str, gpu: int | None) -> tuple[object, ...]:
        """What must be equal for two devices, or with no `gpu` two nodes, to be peers."""
        return self._models.get((node, gpu)) or self._models.setdefault((node, gpu), self._model(node, gpu))

    @cached_property
    def _models(self) -> dict[tuple[str, int | None], tuple[object, ...]]:
        return {}

    def _model(self, name: str, gpu: int | None) -> tuple[object, ...]:
        node = self.node(name)
        if node.inventory and node.on_cpu:
            return node.inventory.cpu_model, node.inventory.cpu_count, node.inventory.cpu_slots
        if gpu is None:
            return (node.inventory.gpu_model if node.inventory else None,)
        device = node.devices.get(gpu)
        if device and (device.mig or device.virtualization == "vgpu"):  # a share of a card goes by the card's name
            return device.model, device.mig, device.mig_instances, device.mem_total_bytes
        return (device.model if device else None,)
