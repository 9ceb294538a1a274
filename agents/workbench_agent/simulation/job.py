"""A job on simulated nodes. All of them follow one script, so they end together."""

import math
from collections.abc import Iterator, Sequence
from random import Random

import msgspec

from workbench.protocol.events import Emit, JobEvent, JobStatus, Phase
from workbench.protocol.jobs import JobSpec
from workbench_agent.simulation.gpu import GpuJob, Load
from workbench_agent.simulation.node import SimulatedNode
from workbench_agent.simulation.workloads import STARTING, NotSimulated, SimStep, script

# The job's other nodes may belong to another process, and then never show up in this one.
RENDEZVOUS_S = 10.0


class NodeJob:
    """One node's part in a job. It is listed in the node's `shares` until its outcome has been emitted."""

    def __init__(self, order: JobSpec, node: SimulatedNode, emit: Emit, shares: dict[str, "NodeJob"]) -> None:
        self.order = order
        self.node = node
        self.gpus = [gpu for gpu in node.gpus if gpu.device.gpu in order.devices and not order.on_cpu]
        self.ended = False
        self._emit = emit
        self._shares = shares

    def begin(self, pid: int) -> None:
        self._shares[self.order.job] = self
        for gpu in self.gpus:
            gpu.holder = GpuJob(self.order.bench, self.order.job, pid + gpu.device.gpu, STARTING)
        self._status("running", None, msgspec.json.encode(self.order.work.options).decode())

    def set_load(self, load: Load) -> None:
        for gpu in self.gpus:
            if gpu.holder and gpu.holder.job == self.order.job:
                gpu.holder.load = load

    def say(self, event: JobEvent) -> None:
        self._emit([self.order.stamped(event)])

    def end(self, status: JobStatus, message: str | None) -> None:
        self.ended = True
        for gpu in self.gpus:
            if gpu.holder and gpu.holder.job == self.order.job:
                gpu.holder = None
        self._status(status, message, None)
        del self._shares[self.order.job]

    def _status(self, status: JobStatus, message: str | None, config: str | None) -> None:
        self._emit([self.order.status_event(status, message, config)])


class SimulatedJob:
    def __init__(self, order: JobSpec, random: Random) -> None:
        self.due_s = math.inf
        self.begun = False
        self.name = order.job
        self._order = order
        self._random = random
        self._shares: list[NodeJob] = []
        self._beats: Iterator[SimStep] = script(order, self, random)
        self._deadline_s = math.inf

    @property
    def shares(self) -> Sequence[NodeJob]:
        return [share for share in self._shares if not share.ended]

    @property
    def speed(self) -> float:
        return min((gpu.speed for share in self._shares for gpu in share.gpus), default=1.0)

    @property
    def link_bytes_s(self) -> float:
        return min(share.node.link_bytes_s for share in self._shares)

    @property
    def link_share(self) -> float:
        return min(share.node.link_share for share in self._shares)

    def join(self, share: NodeJob, now_s: float) -> None:
        self._shares.append(share)
        self._deadline_s = min(self._deadline_s, now_s + self._order.work.max_duration_s)
        self.due_s = now_s if len(self._shares) >= len(self._order.nodes) else now_s + RENDEZVOUS_S
        share.begin(pid=self._random.randrange(10_000, 900_000))

    def advance(self) -> None:
        """Plays the beat that is due. `due_s` is infinite once the job is over."""
        self.begun = True
        shares = self.shares
        if self.due_s >= self._deadline_s:
            self._end("timeout", f"It ran past its max_duration of {self._order.work.max_duration_s:g} s.")
            return
        if lost := next((gpu for share in shares for gpu in share.gpus if gpu.lost), None):
            self._end("failed", f"CUDA error: GPU {lost.device.gpu} has fallen off the bus.")
            return
        try:
            beat = next(self._beats, None) if shares else None
        except NotSimulated as error:
            self._end("skipped", str(error))
            return
        except msgspec.ValidationError as error:
            self._end("failed", f"Its options are not valid ({error}): check them with `workbench suite`.")
            return
        if beat is None:
            self._end("ok", None)
            return
        for share in shares:
            share.set_load(beat.load)
            if beat.event and (share.order.node_rank == 0 or isinstance(beat.event, Phase)):
                share.say(beat.event)
        self.due_s = min(self.due_s + beat.seconds, self._deadline_s)

    def _end(self, status: JobStatus, message: str | None) -> None:
        self.due_s = math.inf
        for share in self.shares:
            share.end(status, message)
