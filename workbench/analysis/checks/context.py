"""The input of every rule: the state, and each benchmark's analysis."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

from workbench.analysis.cache import BenchmarkAnalysis
from workbench.analysis.jobs import JobResult
from workbench.analysis.references import References
from workbench.protocol.events import Node
from workbench.state.fold import State
from workbench.state.gpu_health import GpuHealth

Found = TypeVar("Found")


class GpuRecord(NamedTuple):
    node: str
    gpu: int
    health: GpuHealth

    @property
    def name(self) -> str:
        return f"{self.node} GPU {self.gpu}"


@dataclass(frozen=True)
class FindingContext:
    state: State
    analyses: Sequence[BenchmarkAnalysis]

    def from_each(self, rule: Callable[[BenchmarkAnalysis, "FindingContext"], Sequence[Found]]) -> list[Found]:
        """Applies a rule to each benchmark. A finished benchmark's result is cached."""
        return [found for analysis in self.analyses for found in analysis.derived(rule, self)]

    @cached_property
    def inventories(self) -> dict[str, Node]:
        return {name: node.inventory for name, node in sorted(self.state.nodes.items()) if node.inventory}

    @cached_property
    def references(self) -> References:
        return References(self.state)

    @cached_property
    def peers(self) -> list[list[GpuRecord]]:
        """All GPUs, in groups of one model."""
        groups: dict[str | None, list[GpuRecord]] = defaultdict(list)
        for name, node in sorted(self.state.nodes.items()):
            for index, gpu in sorted(node.gpus.items()):
                groups[gpu.device.model if gpu.device else None].append(GpuRecord(name, index, gpu.health))
        return list(groups.values())

    def gpus(self) -> Iterator[GpuRecord]:
        return (record for group in self.peers for record in group)

    def on_cpu(self, node: str) -> bool:
        return node in self.inventories and self.inventories[node].cpu_slots is not None

    def name_of(self, node: str, gpu: int | None) -> str:
        if gpu is None:
            return node
        return f"{node} {'CPU slot' if self.on_cpu(node) else 'GPU'} {gpu}"

    def model(self, node: str, gpu: int | None) -> tuple[object, ...]:
        """What must be equal for two devices, or with no `gpu` two nodes, to be peers."""
        return self._models.get((node, gpu)) or self._models.setdefault((node, gpu), self._model(node, gpu))

    @cached_property
    def _models(self) -> dict[tuple[str, int | None], tuple[object, ...]]:
        return {}

    def _model(self, node: str, gpu: int | None) -> tuple[object, ...]:
        known = self.inventories.get(node)
        if known and known.cpu_slots:
            return known.cpu_model, known.cpu_count, known.cpu_slots
        if gpu is None:
            return (known.gpu_model if known else None,)
        own = self.state.nodes[node].gpus.get(gpu) if node in self.state.nodes else None
        return (own.device.model if own and own.device else None,)

    def span(self, jobs: Iterable[JobResult]) -> tuple[float, float]:
        node_jobs = [job.leader for job in jobs]
        start = min((node_job.start.time for node_job in node_jobs if node_job.start), default=self.state.start)
        return start, max(node_job.end.time if node_job.end else self.state.time for node_job in node_jobs)


def place_of(jobs: Sequence[JobResult]) -> tuple[str | None, int | None]:
    """The node and the GPU, as far as these jobs agree on one."""
    nodes = {job.nodes[0] for job in jobs}
    return nodes.pop() if len(nodes) == 1 else None, jobs[0].gpu if len(jobs) == 1 else None
