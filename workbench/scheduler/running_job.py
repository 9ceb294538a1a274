"""One job in flight: started on all its nodes, and ended on all as soon as it fails on one."""

import time
from collections.abc import Callable, Mapping

from msgspec.structs import replace

from workbench.fleet.link import Link
from workbench.fleet.rpc import Call
from workbench.protocol.events import Event, Job, JobStatus, Metric, Rate
from workbench.protocol.jobs import Rendezvous
from workbench.protocol.messages import Reserve, Start, Stop
from workbench.scheduler.rendezvous import Peer, meeting_address, shared_networks
from workbench.scheduler.schedule import ScheduledJob

_START_S = 25.0
# How long past its own limit, or past being told to stop, a job may take to be reported.
_OVERDUE_S = 60.0


class RunningJob:
    def __init__(
        self, run: str, assignment: ScheduledJob, links: Mapping[str, Link], say: Callable[[Event], None]
    ) -> None:
        self._run = run
        self._assignment = assignment
        self._links = links
        self._say = say
        self._open = set(assignment.nodes)
        self._begun = time.monotonic()
        self._reserve: Call | None = None
        self._starts: dict[str, Call] = {}
        self._confirmed: dict[str, int] = {}  # the count of a node's batches when it was known to have the job
        self._stopping = False
        self._deadline = self._begun + _OVERDUE_S + max((o.work.max_duration_s for o in assignment.orders), default=0)

    @property
    def done(self) -> bool:
        return not self._open

    def start(self) -> None:
        assignment = self._assignment
        if assignment.refusal:
            self._conclude_all(*assignment.refusal)
        elif len(assignment.nodes) == 1:
            self._launch(None)
        else:
            self._reserve = self._links[assignment.nodes[0]].call(self._run, Reserve())

    def adopt(self, open_on: set[str]) -> None:
        """Take over a job that an earlier workbench started, and that has no outcome on these nodes."""
        self._open &= open_on
        self._confirmed = {node: self._links[node].batches for node in self._open}
        message = "Its agent no longer had it when the run was resumed."
        for node in sorted(self._open):
            if self._assignment.job not in (self._links[node].running or ()):
                self._emit_job_end(node, "cancelled", message)
        if len(self._open) < len(self._confirmed):
            self.stop("cancelled", message)

    def on_event(self, event: Job | Rate | Metric) -> None:
        if isinstance(event, Rate | Metric):
            if event.progress == 1:
                self.measured()
        elif event.status != "running" and event.node in self._open:
            self._open.remove(event.node)
            if event.status != "ok":
                self.stop(event.status, (event.message or "").partition("\n")[0])
            elif not self._starts and event.node == self._assignment.nodes[0]:  # Its last rate came before we did.
                self.measured()

    def measured(self) -> None:
        """Its first node has all its observations. A built-in workload then ends by itself, but a command does not."""
        if len(self._assignment.nodes) > 1 and self._assignment.orders[0].work.command:
            self.stop("ok", None)

    def stop(self, status: JobStatus, message: str | None) -> None:
        if self._stopping:
            return
        self._stopping = True
        self._deadline = min(self._deadline, time.monotonic() + _OVERDUE_S)
        for node in sorted(self._open):
            if node in self._starts or node in self._confirmed:
                self._links[node].call(self._run, Stop(job=self._assignment.job, status=status, message=message))
            else:
                self._emit_job_end(node, status, message)

    def check(self, now: float, lost: Callable[[Link], bool]) -> None:
        if self._reserve and self._reserve.reply and not self._stopping:
            self._set_rendezvous(self._reserve.reply.port, self._reserve.reply.refusal)
        for node in sorted(self._open):
            if node in self._open and (cause := self._failure_reason(node, now, lost)):
                message = (
                    f"{self._ranks(node)}: {cause}." if len(self._assignment.nodes) > 1 else f"On {node}, {cause}."
                )
                # In case it comes back with the job still going.
                self._links[node].call(self._run, Stop(job=self._assignment.job, status="failed", message=message))
                self._emit_job_end(node, "failed", message)
                self.stop("failed", message)

    def _failure_reason(self, node: str, now: float, lost: Callable[[Link], bool]) -> str | None:
        link, start = self._links[node], self._starts.get(node)
        if start and start.reply and node not in self._confirmed:
            if start.reply.refusal:
                return f"the agent refused the job: {start.reply.refusal}"
            self._confirmed[node] = link.batches
        if lost(link):
            return f"the node was lost: {link.why_not_up}"
        if link.status != "up":
            waited_for = start is not None or node == self._assignment.nodes[0]
            late = len(self._assignment.nodes) > 1 and node not in self._confirmed and now > self._begun + _START_S
            return "the node stopped answering, and never arrived" if waited_for and late else None
        heard_since = node in self._confirmed and link.batches > self._confirmed[node] + 1
        if heard_since and link.running is not None and self._assignment.job not in link.running:
            return "the agent no longer has the job: it was restarted, or the outcome was lost in a gap"
        if now > self._deadline and link.running is not None:
            return "the agent did not report the job's end in time"
        return None

    def _set_rendezvous(self, port: int | None, refusal: str | None) -> None:
        self._reserve = None
        links = [self._links[node] for node in self._assignment.nodes]
        limited = self._assignment.orders[0].work.link_limit_bit_s is not None
        peers = [
            Peer([each for each in w.interfaces if not limited or each.name == w.shaping], w.network_stack, link.ip)
            for link in links
            if (w := link.welcome)
        ]
        if port is None:
            self._conclude_all("failed", f"{links[0].name} refused the job: {refusal}.")
        elif (address := meeting_address(peers)) is None:
            self._conclude_all("failed", f"{links[0].name} has no IPv4 address at which the other nodes can meet it.")
        else:
            self._launch(Rendezvous(address=address, port=port, networks=shared_networks(peers)))

    def _launch(self, rendezvous: Rendezvous | None) -> None:
        for node, order in zip(self._assignment.nodes, self._assignment.orders, strict=True):
            self._starts[node] = self._links[node].call(self._run, Start(order=replace(order, rendezvous=rendezvous)))

    def _ranks(self, node: str) -> str:
        order = self._assignment.orders[self._assignment.nodes.index(node)]
        last = order.first_rank + order.processes - 1
        return f"Rank {last} on {node}" if order.processes == 1 else f"Ranks {order.first_rank} to {last} on {node}"

    def _conclude_all(self, status: JobStatus, message: str) -> None:
        for node in sorted(self._open):
            self._emit_job_end(node, status, message)

    def _emit_job_end(self, node: str, status: JobStatus, message: str | None) -> None:
        """Say the outcome ourselves, where no agent will."""
        self._open.remove(node)
        assignment = self._assignment
        order = assignment.orders[0] if assignment.orders else None
        self._say(
            Job(
                node=node,
                bench=assignment.bench,
                job=assignment.job,
                gpu=order.gpu if order else None,
                status=status,
                message=message,
                nodes=assignment.nodes,
                ngpu=order.ngpu if order else None,
                round=assignment.round,
                attempt=assignment.attempt,
                retry_of=assignment.retry_of,
            )
        )
