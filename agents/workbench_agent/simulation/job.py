"""A job on simulated nodes. All of them follow one script, so they end together."""

import math
from collections.abc import Iterator, Mapping, Sequence
from random import Random

import msgspec

from workbench.protocol.events import Emit, JobEvent, JobStatus, Phase
from workbench.protocol.jobs import JobSpec
from workbench_agent.simulation.gpu import GpuJob, Load, SimulatedGpu
from workbench_agent.simulation.node import SimulatedNode
from workbench_agent.simulation.steps import STARTING, NotSimulated, SimStep
from workbench_agent.simulation.workloads import script

# The job's other nodes may belong to another process, and then never show up in this one.
RENDEZVOUS_S = 10.0


class NodeJob:
    """One node's part in a job. It is listed in the node's `node_jobs` until its outcome has been emitted."""

    def __init__(self, spec: JobSpec, node: SimulatedNode, emit: Emit, node_jobs: dict[str, "NodeJob"]) -> None:
        self.spec = spec
        self.name = spec.nodes[spec.node_rank]
        self.node = node
        self.gpus = [gpu for gpu in node.gpus if gpu.device.gpu in spec.devices and not spec.on_cpu]
        self.ended = False
        self._emit = emit
        self._node_jobs = node_jobs

    def begin(self, pid: int) -> None:
        self._node_jobs[self.spec.job] = self
        for gpu in self.gpus:
            gpu.holder = GpuJob(self.spec.bench, self.spec.job, pid + gpu.device.gpu, STARTING)
        self._status("running", None, msgspec.json.encode(self.spec.work.options).decode())

    def set_load(self, load: Load) -> None:
        for gpu in self.gpus:
            if gpu.holder and gpu.holder.job == self.spec.job:
                gpu.holder.load = load

    def emit(self, event: JobEvent) -> None:
        self._emit([self.spec.stamped(event)])

    def end(self, status: JobStatus, message: str | None) -> None:
        self.ended = True
        for gpu in self.gpus:
            if gpu.holder and gpu.holder.job == self.spec.job:
                gpu.holder = None
        self._status(status, message, None)
        del self._node_jobs[self.spec.job]

    def _status(self, status: JobStatus, message: str | None, config: str | None) -> None:
        self._emit([self.spec.status_event(status, message, config)])


class SimulatedJob:
    def __init__(self, spec: JobSpec, random: Random) -> None:
        self.due_s = math.inf
        self.begun = False
        self.name = spec.job
        self._spec = spec
        self._random = random
        self._node_jobs: list[NodeJob] = []
        self._steps: Iterator[SimStep] = script(spec, self, random)
        self._deadline_s = math.inf

    @property
    def node_jobs(self) -> Sequence[NodeJob]:
        return [node_job for node_job in self._node_jobs if not node_job.ended]

    @property
    def speed(self) -> float:
        return min((gpu.speed for node_job in self._node_jobs for gpu in node_job.gpus), default=1.0)

    @property
    def link_bytes_s(self) -> float:
        return min(node_job.node.link_bytes_s for node_job in self._node_jobs)

    @property
    def link_share(self) -> float:
        return min(node_job.node.link_share for node_job in self._node_jobs)

    @property
    def members(self) -> Mapping[str, tuple[SimulatedNode, Sequence[SimulatedGpu]]]:
        return {node_job.name: (node_job.node, node_job.gpus) for node_job in self._node_jobs}

    def join(self, node_job: NodeJob, now_s: float) -> None:
        self._node_jobs.append(node_job)
        self._deadline_s = min(self._deadline_s, now_s + self._spec.work.max_duration_s)
        self.due_s = now_s if len(self._node_jobs) >= len(self._spec.nodes) else now_s + RENDEZVOUS_S
        node_job.begin(pid=self._random.randrange(10_000, 900_000))

    def advance(self) -> None:
        """Plays the step that is due. `due_s` is infinite once the job is over."""
        self.begun = True
        node_jobs = self.node_jobs
        if self.due_s >= self._deadline_s:
            self._end("timeout", f"It ran past its max_duration of {self._spec.work.max_duration_s:g} s.")
            return
        if lost := next((gpu for node_job in node_jobs for gpu in node_job.gpus if gpu.lost), None):
            self._end("failed", f"CUDA error: GPU {lost.device.gpu} has fallen off the bus.")
            return
        try:
            step = next(self._steps, None) if node_jobs else None
        except NotSimulated as error:
            self._end("skipped", str(error))
            return
        except msgspec.ValidationError as error:
            self._end("failed", f"Its options are not valid ({error}): check them with `workbench suite`.")
            return
        if step is None:
            self._end("ok", None)
            return
        for node_job in node_jobs:
            node_job.set_load(step.load)
            if step.event and (node_job.spec.node_rank == 0 or isinstance(step.event, Phase)):
                node_job.emit(step.event)
            for event in step.by_node.get(node_job.name, ()):
                node_job.emit(event)
        self.due_s = min(self.due_s + step.seconds, self._deadline_s)

    def _end(self, status: JobStatus, message: str | None) -> None:
        self.due_s = math.inf
        for node_job in self.node_jobs:
            node_job.end(status, message)
