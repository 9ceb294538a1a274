"""One running job: started on all its nodes, and ended on all as soon as it fails on one."""

import logging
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
_log = logging.getLogger(__name__)


class RunningJob:
    def __init__(
        self,
        run: str,
        scheduled: ScheduledJob,
        links: Mapping[str, Link],
        emit: Callable[[Event], None],
        clock: Callable[[], float],
    ) -> None:
        self._clock = clock
        self._run = run
        self._scheduled = scheduled
        self._links = links
        self._emit = emit
        self._unfinished = set(scheduled.nodes)
        self._started_at = clock()
        self._reserve: Call | None = None
        self._starts: dict[str, Call] = {}
        self._confirmed: dict[str, int] = {}  # the count of a node's batches when it was known to have the job
        self._stopping = False
        self._masks: dict[str, str] = {}
        longest_s = max((spec.work.max_duration_s for spec in scheduled.specs), default=0)
        self._deadline = self._started_at + longest_s + _OVERDUE_S

    @property
    def done(self) -> bool:
        return not self._unfinished

    def start(self, masks: dict[str, str]) -> None:
        """`masks` are for the values that its events must not show."""
        scheduled, self._masks = self._scheduled, masks
        _log.info("Starting %s on %s", scheduled.job, ", ".join(scheduled.nodes))
        if scheduled.refusal:
            self._end_everywhere(*scheduled.refusal)
        elif len(scheduled.nodes) == 1:
            self._launch(None)
        else:
            self._reserve = self._links[scheduled.nodes[0]].call(self._run, Reserve())

    def adopt(self, running_on: set[str]) -> None:
        """Take over a job that an earlier workbench started, and that has no outcome on these nodes."""
        _log.info("Taking over %s", self._scheduled.job)
        self._unfinished &= running_on
        self._confirmed = {node: self._links[node].batches for node in self._unfinished}
        message = "Its agent no longer had it when the run was resumed."
        for node in sorted(self._unfinished):
            if self._scheduled.job not in (self._links[node].running or ()):
                self._emit_job_end(node, "cancelled", message)
        if len(self._unfinished) < len(self._confirmed):
            self.stop("cancelled", message)

    def on_event(self, event: Job | Rate | Metric) -> None:
        if isinstance(event, Rate | Metric):
            if event.progress == 1:
                self.measured()
        elif event.status != "running" and event.node in self._unfinished:
            self._unfinished.remove(event.node)
            first_line = (event.message or "").partition("\n")[0]
            _log.info("%s ended on %s: %s %s", event.job, event.node, event.status, first_line)
            if event.status != "ok":
                self.stop(event.status, first_line)
            elif not self._starts and event.node == self._scheduled.nodes[0]:  # Its last rate came before we did.
                self.measured()

    def measured(self) -> None:
        """Stops a command once its first node has all its observations. A built-in workload ends by itself."""
        if len(self._scheduled.nodes) > 1 and self._scheduled.specs[0].work.command:
            self.stop("ok", None)

    def stop(self, status: JobStatus, message: str | None) -> None:
        if self._stopping:
            return
        self._stopping = True
        self._deadline = min(self._deadline, self._clock() + _OVERDUE_S)
        for node in sorted(self._unfinished):
            if node in self._starts or node in self._confirmed:
                self._links[node].call(self._run, Stop(job=self._scheduled.job, status=status, message=message))
            else:
                self._emit_job_end(node, status, message)

    def check(self, lost: Callable[[Link], bool]) -> None:
        """Finish the rendezvous, and fail the job if a node cannot go on with it."""
        now = self._clock()
        if self._reserve and self._reserve.reply and not self._stopping:
            self._set_rendezvous(self._reserve.reply.port, self._reserve.reply.refusal)
        for node in sorted(self._unfinished):
            if node in self._unfinished and (cause := self._failure_reason(node, now, lost)):
                message = f"{self._ranks(node)}: {cause}." if len(self._scheduled.nodes) > 1 else f"On {node}, {cause}."
                # In case it comes back with the job still going.
                self._links[node].call(self._run, Stop(job=self._scheduled.job, status="failed", message=message))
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
            waited_for = start is not None or node == self._scheduled.nodes[0]
            late = len(self._scheduled.nodes) > 1 and node not in self._confirmed and now > self._started_at + _START_S
            return "the node stopped answering, and never arrived" if waited_for and late else None
        heard_since = node in self._confirmed and link.batches > self._confirmed[node] + 1
        if heard_since and link.running is not None and self._scheduled.job not in link.running:
            return "the agent no longer has the job: it was restarted, or the outcome was lost in a gap"
        if now > self._deadline and link.running is not None:
            return "the agent did not report the job's end in time"
        return None

    def _set_rendezvous(self, port: int | None, refusal: str | None) -> None:
        self._reserve = None
        links = [self._links[node] for node in self._scheduled.nodes]
        limited = self._scheduled.specs[0].work.link_limit_bit_s is not None
        peers = [
            Peer(
                [each for each in welcome.interfaces if not limited or each.name == welcome.shaping],
                welcome.network_stack,
                link.ip,
            )
            for link in links
            if (welcome := link.welcome)
        ]
        if port is None:
            self._end_everywhere("failed", f"{links[0].name} refused the job: {refusal}.")
        elif (address := meeting_address(peers)) is None:
            self._end_everywhere("failed", f"{links[0].name} has no IPv4 address at which the other nodes can meet it.")
        else:
            _log.debug("The ranks of %s meet at %s:%d", self._scheduled.job, address, port)
            self._launch(Rendezvous(address=address, port=port, networks=shared_networks(peers)))

    def _launch(self, rendezvous: Rendezvous | None) -> None:
        for node, spec in zip(self._scheduled.nodes, self._scheduled.specs, strict=True):
            order = replace(spec, rendezvous=rendezvous, masks=self._masks)
            self._starts[node] = self._links[node].call(self._run, Start(order=order))

    def _ranks(self, node: str) -> str:
        spec = self._scheduled.specs[self._scheduled.nodes.index(node)]
        last = spec.first_rank + spec.processes - 1
        return f"Rank {last} on {node}" if spec.processes == 1 else f"Ranks {spec.first_rank} to {last} on {node}"

    def _end_everywhere(self, status: JobStatus, message: str) -> None:
        for node in sorted(self._unfinished):
            self._emit_job_end(node, status, message)

    def _emit_job_end(self, node: str, status: JobStatus, message: str | None) -> None:
        """Record an outcome that no agent will report."""
        _log.warning("Ending %s on %s for its agent: %s %s", self._scheduled.job, node, status, message or "")
        self._unfinished.remove(node)
        scheduled = self._scheduled
        spec = scheduled.specs[0] if scheduled.specs else None
        self._emit(
            Job(
                node=node,
                bench=scheduled.bench,
                job=scheduled.job,
                gpu=spec.gpu if spec else None,
                status=status,
                message=message,
                nodes=scheduled.nodes,
                ngpu=spec.ngpu if spec else None,
                round=scheduled.round,
                attempt=scheduled.attempt,
                retry_of=scheduled.retry_of,
            )
        )
