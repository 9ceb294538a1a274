"""What a simulated workload is made of: steps, read one at a time while its job runs."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from workbench.protocol.events import JobEvent
from workbench_agent.simulation.gpu import Load, SimulatedGpu
from workbench_agent.simulation.node import SimulatedNode

MIB = 2**20
STARTING = Load(busy=0.04, effort=0.05, mem_bytes=900 * MIB, pcie_bytes_s=6e8)


class NotSimulated(Exception):
    """The job is skipped: made-up figures for it would mean nothing."""


class SimStep(NamedTuple):
    """Emits the job's `event` and each node's own, then keeps the GPUs under `load` for `seconds`."""

    event: JobEvent | None
    load: Load
    seconds: float
    by_node: Mapping[str, Sequence[JobEvent]] = {}


class SimHardware(Protocol):
    """A job goes as fast as its slowest part, at the moment of asking."""

    @property
    def speed(self) -> float: ...

    @property
    def link_bytes_s(self) -> float: ...

    @property
    def link_share(self) -> float: ...

    @property
    def members(self) -> Mapping[str, tuple[SimulatedNode, Sequence[SimulatedGpu]]]:
        """The job's nodes by name, each with the GPUs that the job has there."""
