"""The input of every check: the state, its parts, and each benchmark's analysis."""

from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from workbench.analysis.cache import BenchmarkAnalysis
from workbench.analysis.checks.base import Fault, Part, Span
from workbench.analysis.checks.parts import GpuPart, NodePart, PortPart
from workbench.analysis.checks.site.expectation import NOTHING_EXPECTED, Expectation
from workbench.analysis.jobs import JobResult
from workbench.analysis.peer_groups import FastDevices, PeerGroup, fast_devices, peer_groups
from workbench.analysis.results import Code, Report, RunStatus, Score, Subject
from workbench.catalog.reference import model_of
from workbench.protocol.events import Device, Diagnostics, Gpu
from workbench.state.fold import State
from workbench.state.history import Place
from workbench.state.nodes import GpuState, NodeState, PortState

Found = TypeVar("Found")
_NODE = Subject("node")


@dataclass
class CheckContext:
    state: State
    analyses: Sequence[BenchmarkAnalysis] = ()
    live: bool = False  # more events are to come
    expected: Expectation | None = None
    broken: Set[str] = frozenset()  # the nodes that lost a GPU or went down
    # The report's figures and each node's Score, which `expected` is held against.
    report: Report | None = None
    scores: Mapping[str, Score] = field(default_factory=dict)
    ok_records_of: Container[str] | None = None  # the nodes whose `ok` records, which are nearly all, will be shown
    _shared: dict[object, Any] = field(default_factory=dict)
    _sites: dict[str | None, Expectation] = field(default_factory=dict)

    def close(self) -> None:
        """Drops its parts. They refer back to it, and a large fleet's would pile up until a full garbage collection."""
        self._shared.clear()
        for name in ("nodes", "gpus", "gpus_by_model", "ports", "_parts"):
            vars(self).pop(name, None)

    def site(self, node: str | None) -> Expectation:
        """What the site's file says of this node, with its groups applied."""
        if node not in self._sites:
            self._sites[node] = (self.expected or NOTHING_EXPECTED).of_node(node)
        return self._sites[node]

    def shared(self, work: Callable[["CheckContext"], Found]) -> Found:
        """Caches `work(self)`, for what the check of one part needs to know of all the others."""
        if work not in self._shared:
            self._shared[work] = work(self)
        found: Found = self._shared[work]
        return found

    def from_each(self, work: Callable[..., Iterable[Found]], *arguments: Hashable) -> list[Found]:
        """Applies `work` to each benchmark's analysis. A finished benchmark's result is cached."""
        return [found for analysis in self.analyses for found in analysis.derived(work, *arguments)]

    @property
    def purpose(self) -> str | None:
        return self.state.run.purpose if self.state.run else None

    @property
    def status(self) -> RunStatus:
        if self.state.run_end:
            return self.state.run_end.status
        if self.state.run is None:
            return "watched"
        return "running" if self.live else "interrupted"

    @cached_property
    def only_watched(self) -> bool:
        """A viewer is not sent a run's settings. It may watch nodes that are not in the run, or have joined it late."""
        return self.state.run is not None and all(entry.config is None for entry in self.state.benchmarks.values())

    @cached_property
    def fast(self) -> FastDevices:
        return frozenset(fast_devices(self.analyses))

    @cached_property
    def peer_groups(self) -> list[PeerGroup]:
        return self.from_each(peer_groups, self.fast)

    @cached_property
    def nodes(self) -> dict[str, NodePart]:
        """Those that have answered."""
        return {
            name: NodePart(self, name, _NODE, name, node, node.inventory)
            for name, node in sorted(self.state.nodes.items())
            if node.inventory
        }

    @cached_property
    def gpus(self) -> list[GpuPart]:
        nodes = sorted(self.state.nodes.items())
        return [self._gpu(name, node, *each) for name, node in nodes for each in sorted(node.gpus.items())]

    @cached_property
    def gpus_by_model(self) -> dict[str | None, list[GpuPart]]:
        groups: dict[str | None, list[GpuPart]] = defaultdict(list)
        for gpu in self.gpus:
            groups[gpu.device.model].append(gpu)
        return groups

    @cached_property
    def ports(self) -> list[PortPart]:
        nodes = sorted(self.state.nodes.items())
        return [self._port(name, node, port) for name, node in nodes for _, port in sorted(node.ports.items())]

    def part(self, node: str | None, gpu: int | None = None) -> Part:
        """A GPU or a CPU slot, or with no `gpu` the node."""
        if (found := self._parts.get((node or "", gpu))) is None:
            if gpu is None:
                found = Part(self, node, _NODE, node or "")
            elif self.on_cpu(node or ""):
                found = Part(self, node, Subject("cpu_slot", gpu), f"{node} CPU slot {gpu}")
            else:
                found = Part(self, node, Subject("gpu", gpu), f"{node} GPU {gpu}")
            self._parts[node or "", gpu] = found
        return found

    @cached_property
    def _parts(self) -> dict[Place, Part]:
        gpus: dict[Place, Part] = {(gpu.node or "", gpu.index): gpu for gpu in self.gpus if gpu.device.usable}
        return gpus | {(name, None): node for name, node in self.nodes.items()}

    def remark(self, code: Code, message: str, remedy: str, jobs: Sequence[JobResult]) -> Fault:
        """An `info` about the work. It is placed at the node and the GPU, as far as these jobs agree on one."""
        nodes = {job.nodes[0] for job in jobs}
        part = self.part(nodes.pop() if len(nodes) == 1 else None, jobs[0].gpu if len(jobs) == 1 else None)
        return Fault(part, code, "info", None, message, remedy, *self.span(jobs), bench=jobs[0].leader.bench)

    def on_cpu(self, node: str) -> bool:
        return node in self.nodes and self.nodes[node].inventory.cpu_slots is not None

    @property
    def whole_span(self) -> Span:
        return self.state.start, self.state.time

    def span(self, jobs: Iterable[JobResult]) -> Span:
        leaders = [job.leader for job in jobs]
        start = min((leader.start.time for leader in leaders if leader.start), default=self.state.start)
        return start, max(leader.end.time if leader.end else self.state.time for leader in leaders)

    def _gpu(self, name: str, node: NodeState, index: int, gpu: GpuState) -> GpuPart:
        device = gpu.device or Device(gpu=index)
        subject = Subject("gpu", index, None, device.model, device.serial, device.uuid, device.pci_bus_id, device.vbios)
        sample, diagnostics = gpu.sample or Gpu(gpu=index, status="stalled"), gpu.diagnostics or Diagnostics(gpu=index)
        title, model = f"{name} GPU {index}", model_of(device)
        return GpuPart(self, name, subject, title, index, node, gpu, gpu.health, device, sample, diagnostics, model)

    def _port(self, name: str, node: NodeState, port: PortState) -> PortPart:
        seen = port.latest
        subject = Subject("port", None, seen.port, seen.model, None, seen.guid, seen.pci_bus_id, seen.firmware)
        return PortPart(self, name, subject, f"{name} port {seen.port}", node, port)
