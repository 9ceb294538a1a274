"""A state that can be kept for months: it has no charts and no jobs, and forgets what is over."""

from collections.abc import Iterable, Sequence

from workbench.analysis.checks.base import Fault
from workbench.analysis.checks.parts import GpuPart, PortPart
from workbench.protocol.events import Benchmark, Event, Gpu, Host, JobEvent, Node, Run
from workbench.state.fold import State
from workbench.state.gpu_health import GpuHealth
from workbench.state.nodes import GpuState, NodeState, PortState
from workbench.state.peaks import Peaks

# A sound GPU's counts start again this often, or else ten corrected errors in a year would add up to a finding.
_SOUND_FOR_S = 3600.0


class Evidence:
    def __init__(self, now: float) -> None:
        self.state = State()
        self.silent_since: dict[str, float] = {}  # by node
        self._renewed_at = now

    def add(self, events: Iterable[Event]) -> None:
        state = self.state
        others = []
        for event in events:
            if type(event) is Gpu:
                gpu = state.node(event.node).gpu(event.gpu)
                gpu.sample = event
                gpu.health.add(event)
                gpu.peaks.add(event)
            elif type(event) is Host:
                state.node(event.node).host = event
            elif not isinstance(event, Run | Benchmark | JobEvent):
                others.append(event)
        state.apply(others)
        state.notable.clear()  # which only a screen shows
        for event in others:
            if isinstance(event, Node) and event.status == "up":
                self.silent_since.pop(event.node or "", None)
            elif isinstance(event, Node):
                self.silent_since.setdefault(event.node or "", event.time)

    def forget(self, faults: Sequence[Fault], now: float) -> None:
        """Starts anew on each part with a fault that is over, which could otherwise hide a later one."""
        of_readings = (fault for fault in faults if fault.xid is None and fault.age_s is None)
        for part in {fault.part for fault in of_readings if not fault.ongoing}:
            if isinstance(part, GpuPart):
                _renew_gpu(part.state)
            elif isinstance(part, PortPart):
                _renew_port(part.node_state, part.state)
        for node in self.state.nodes.values():
            _renew_node(node)
        if now - self._renewed_at >= _SOUND_FOR_S:
            self._renewed_at = now
            faulty = {(fault.part.node, fault.part.subject.gpu) for fault in faults if fault.ongoing}
            for name, node in self.state.nodes.items():
                for gpu in (gpu for index, gpu in node.gpus.items() if (name, index) not in faulty):
                    _renew_gpu(gpu)


def _renew_node(node: NodeState) -> None:
    """A part that has not been reported since a reboot may have been taken out."""
    if node.reboots:
        node.parts = {key: part for key, part in node.parts.items() if part.latest.time >= node.reboots[-1]}
        node.ports = {name: port for name, port in node.ports.items() if port.latest.time >= node.reboots[-1]}
    if node.logged:
        node.logged = {key: seen for key, seen in node.logged.items() if seen.ended_by is None}
    node.gap, node.reboots = None, []


def _renew_gpu(gpu: GpuState) -> None:
    """The latest readings stay, so that a fault which still holds is found again."""
    gpu.health = GpuHealth(most_nvlinks_up=gpu.health.most_nvlinks_up)
    gpu.peaks, gpu.first_diagnostics = Peaks(), gpu.diagnostics
    if gpu.sample:
        gpu.health.add(gpu.sample)
        gpu.peaks.add(gpu.sample)
    if gpu.diagnostics:
        gpu.health.add_diagnostics(gpu.diagnostics, gpu.diagnostics.time, 1)


def _renew_port(node: NodeState, port: PortState) -> None:
    """A port that is down keeps its past, which is the proof that it should be up."""
    latest = port.latest
    if latest.status == "up":
        renewed = node.ports[latest.port] = PortState(latest, latest, fastest_gbit=port.fastest_gbit)
        renewed.add(latest, latest.time, 1)
