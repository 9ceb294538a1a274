"""Nodes, GPUs and ports as a check sees them, and the decorators that apply a check to each."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from workbench.analysis.checks.base import Check, Outcome, Part, unchecked
from workbench.catalog.reference import GpuModel
from workbench.protocol.events import Device, Diagnostics, Gpu, Node
from workbench.state.gpu_health import GpuHealth
from workbench.state.nodes import GpuState, NodeState, PortState

if TYPE_CHECKING:
    from workbench.analysis.checks.context import CheckContext

NO_READINGS = unchecked("It gives no readings.", "GPU readings")


@dataclass(slots=True, eq=False)
class NodePart(Part):
    """A node that has answered."""

    state: NodeState
    inventory: Node


@dataclass(slots=True, eq=False)
class GpuPart(Part):
    """`device`, `sample` and `diagnostics` are the latest, and are empty where there is none."""

    index: int
    node_state: NodeState
    state: GpuState
    health: GpuHealth
    device: Device
    sample: Gpu
    diagnostics: Diagnostics
    model: GpuModel | None  # its row of the catalogue

    @property
    def siblings(self) -> list[GpuState]:
        """The node's GPUs of its model, itself included."""
        return [
            each for each in self.node_state.gpus.values() if each.device and each.device.model == self.device.model
        ]

    @property
    def is_share(self) -> bool:
        """It is split by MIG, or is a vGPU."""
        return bool(self.device.mig) or self.device.virtualization == "vgpu"

    @property
    def is_guest(self) -> bool:
        return self.device.virtualization in ("passthrough", "vgpu")

    @property
    def is_on_superchip(self) -> bool:
        """It does not reach its CPU over PCIe, and the link that it reports means nothing."""
        return bool(self.device.c2c) or (self.model is not None and self.model.form == "superchip")


@dataclass(slots=True, eq=False)
class PortPart(Part):
    node_state: NodeState
    state: PortState


Each = TypeVar("Each", bound=Part)
Judge = Callable[[Each], Outcome | None]  # None where the part has no such thing


def part_check(
    name: str, title: str, parts: Callable[["CheckContext"], Iterable[Each]]
) -> Callable[[Judge[Each]], Check]:
    def decorate(judge: Judge[Each]) -> Check:
        def run(context: "CheckContext") -> Iterator[tuple[Part, Outcome]]:
            for part in parts(context):
                if outcome := judge(part):
                    is_silent = outcome.unread and isinstance(part, GpuPart) and part.sample.status != "ok"
                    yield part, NO_READINGS.with_faults(*outcome.faults) if is_silent else outcome

        return Check(name, title, run)

    return decorate


def node_check(name: str, title: str) -> Callable[[Judge[NodePart]], Check]:
    return part_check(name, title, lambda context: context.nodes.values())


def gpu_check(name: str, title: str) -> Callable[[Judge[GpuPart]], Check]:
    return part_check(name, title, lambda context: context.gpus)


def port_check(name: str, title: str) -> Callable[[Judge[PortPart]], Check]:
    return part_check(name, title, lambda context: context.ports)
