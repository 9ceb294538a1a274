"""Runs a suite on a fleet. It never blocks: the session steps it with each poll's events."""

import logging
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence

from msgspec.structs import replace

from workbench.fleet.clock import MonotonicTimestamps
from workbench.fleet.fleet import Fleet
from workbench.fleet.link import Link
from workbench.fleet.rpc import Call
from workbench.protocol.errors import InputError, LinkError, WorkbenchError
from workbench.protocol.events import Alert, Benchmark, Device, Event, Job, Metric, Note, Rate, Run
from workbench.protocol.masking import Masker
from workbench.protocol.messages import CheckFolder, Claim, Release
from workbench.scheduler.attempts import Attempts
from workbench.scheduler.busy_nodes import BusyError, BusyNodes
from workbench.scheduler.run_plan import RunPlan
from workbench.scheduler.running_job import RunningJob
from workbench.scheduler.schedule import NodeResources, ScheduledJob, named_folder, schedule

_FIRST_SAMPLES_S = 3.0
_CLAIM_S = 8.0
_RELEASE_S = 3.0
_STOP_S = 15.0
# How long the others wait for a node that is silent, and for one whose agent is known to be gone.
_SILENT_S = 60.0
_RESTART_S = 15.0
_log = logging.getLogger(__name__)


class Runner:
    def __init__(
        self,
        fleet: Fleet,
        plan: RunPlan,
        clock: Callable[[], float] = time.monotonic,
        unfit: Callable[[], Mapping[str, str]] = dict,
    ) -> None:
        """`unfit` gives the nodes to keep out of jobs on several nodes, each with the reason."""
        self._unfit = unfit
        self._clock = clock
        self._fleet = fleet
        self._plan = plan
        ready = {link.name: link for link in fleet.links if link.status == "up" or link.name in plan.run.nodes}
        self._links = {name: ready[name] for name in plan.run.nodes or ready}
        self._run = replace(
            plan.run, nodes=tuple(self._links), embedded=fleet.links[0].endpoint.embedded, if_busy=plan.if_busy
        )
        self._masker = Masker({value: mask for each in plan.redacted.values() for value, mask in each.masks.items()})
        self._simulated = any(link.welcome and link.welcome.simulated for link in self._links.values())
        self._stamps = MonotonicTimestamps()
        self._emitted: list[Event] = []
        self._noted: set[Note] = set()
        self._claims: dict[str, tuple[int, Call]] = {}
        self._running: dict[str, RunningJob] = {}
        self._attempts = Attempts(plan.earlier or {}, plan.lost)
        self._reachable_since = self._now = clock()
        self._interrupted: str | None = None
        self._give_up_at = float("inf")
        self._busy = BusyNodes({name: _usable_gpus(link) for name, link in self._links.items()}, fleet.opened_at)
        self._skipped: dict[str, str] = {}  # the busy nodes of a resumed run, each with the reason
        self._steps = self._work()
        fleet.own(self._run.run)
        self.error: WorkbenchError | None = None
        self.started = False
        self.done = False

    def interrupt(self, reason: str) -> None:
        if self._interrupted is None:
            _log.info("Stopping the run: %s", reason)
            self._interrupted, self._give_up_at = reason, self._clock() + _STOP_S
            for running in self._running.values():
                running.stop("cancelled", reason)

    def step(self, events: Sequence[Event]) -> list[Event]:
        """Takes the agents' events, and returns those that the scheduler itself has to record."""
        self._now = self._clock()
        if not self.started:
            self._busy.add(events)
        for event in events:
            if isinstance(event, Job):
                self._attempts.on_event(event)
            if isinstance(event, Job | Rate | Metric) and event.job in self._running:
                self._running[event.job].on_event(event)
        if not any(link.status == "up" for link in self._links.values()):
            self._reachable_since = self._now
        self.done = not next(self._steps, False)
        emitted, self._emitted = self._emitted, []
        return emitted

    def _work(self) -> Iterator[bool]:
        busy_alerts = yield from self._check_busy()
        if self.error is None and self._plan.earlier is None:
            yield from self._check_folders()
        if self.error is None:
            yield from self._claim_all()
        if self.error is None and self._interrupted is None:
            self.started = True
            _log.info("Run %s of %s starts on %d nodes", self._run.run, self._run.suite, len(self._links))
            for event in (self._run, *self._plan.recorded_benchmarks(), *self._plan.remarks, *busy_alerts):
                self._emit(event)
            for link in self._fleet.links:
                if link.status != "up" and link.name not in self._links:
                    self._emit(
                        Alert(node=link.name, message=f"Left out of the run: {link.why_not_up}.", code="left_out")
                    )
            if len(self._links) > 1:
                yield True  # `unfit` looks at the session's state, which has none of the above yet
            if self._plan.earlier is not None:
                yield from self._adopt_running_jobs()
            for jobs in filter(None, map(self._attempts.remaining, self._rounds())):
                yield from self._wait_for_nodes()
                if self._interrupted is not None:
                    break
                yield from self._start_jobs(jobs)
        yield from self._release()
        self._fleet.own(None)

    def _check_busy(self) -> Generator[bool, None, list[Alert]]:
        """Applies `if_busy`. The jobs of a resumed run that are still running make no node busy."""
        if self._plan.earlier is not None:
            yield from self._read_backlog()
        deadline = self._now + _FIRST_SAMPLES_S
        while not self._busy.all_sampled and self._now < deadline and self._interrupted is None:
            yield True
        reasons = self._busy.reasons()
        if reasons and self._plan.if_busy == "fail":
            (node, reason), *others = reasons.items()
            more = f" {len(others)} more nodes are busy too." if others else ""
            self.error = BusyError(f"Nothing was run: on {node}, {reason}.{more} Wait, or give --if-busy skip or run.")
        if self._plan.if_busy != "skip":
            warning = "The run goes on there, so both will be slow."
            return [Alert(node=node, message=f"{reason}. {warning}", code="busy") for node, reason in reasons.items()]
        if self._plan.earlier is not None:
            # Such a node keeps its place in the run's groups. Its jobs are cancelled, so they can be resumed again.
            self._skipped = {node: f"It was not started: on {node}, {reason}." for node, reason in reasons.items()}
            return []
        self._links = {name: link for name, link in self._links.items() if name not in reasons}
        self._run = replace(self._run, nodes=tuple(self._links))
        return [
            Alert(node=node, message=f"It was not tested, because {reason}.", level="error", code="busy")
            for node, reason in reasons.items()
        ]

    def _check_folders(self) -> Iterator[bool]:
        """Refuses a folder that no node can write. Where only some cannot, their own jobs fail."""
        for folder in filter(None, map(named_folder, self._plan.benchmarks)):
            calls = {node: link.call(self._run.run, CheckFolder(folder=folder)) for node, link in self._links.items()}
            deadline = self._now + _CLAIM_S
            while self._now < deadline and any(call.reply is None for call in calls.values()):
                yield True
            reasons = {node: call.reply.refusal for node, call in calls.items() if call.reply and call.reply.refusal}
            if reasons and len(reasons) == len(calls):
                (node, reason), *others = reasons.items()
                where = "any node" if others else node
                self.error = InputError(f"Cannot write in {folder} on {where} ({reason}): name another folder.")
                return

    def _rounds(self) -> Iterator[list[ScheduledJob]]:
        resources = [node_resources(link) for link in self._links.values()]
        for repeat in range(self._run.repeat):
            for entry in self._plan.benchmarks:
                if entry.selected and resources:
                    yield from schedule(self._run, entry, resources, repeat, self._unfit)

    def _claim(self, link: Link) -> None:
        # Viewers need the weights, and not the settings.
        plan: tuple[Run | Benchmark, ...] = (
            self._run,
            *(replace(entry, config=None) for entry in self._plan.benchmarks),
        )
        _log.debug("Claiming %s", link.name)
        call = link.call(self._run.run, Claim(plan=plan, grace_s=self._plan.grace_s))
        self._claims[link.name] = link.returns, call

    def _claim_all(self) -> Iterator[bool]:
        for link in self._links.values():
            self._claim(link)
        deadline = self._now + _CLAIM_S + len(self._links) / 100
        while self._now < deadline and any(call.reply is None for _, call in self._claims.values()):
            yield True
        for node, (_, call) in self._claims.items():
            if refusal := call.reply.refusal if call.reply else "it stopped answering; check its agent":
                self.error = LinkError(f"{node} refused the run: {refusal}.")
                _log.error("%s", self.error)
                return

    def _wait_for_nodes(self) -> Iterator[bool]:
        """Give nodes that have just dropped out a moment to come back, and claim again the ones that did."""
        while self._interrupted is None and any(self._awaited(link) for link in self._links.values()):
            yield True
        if self._interrupted is None and not any(link.status == "up" for link in self._links.values()):
            self._lose_fleet()
        # An agent forgets us when it restarts, or when we have slept past the grace time.
        for node, link in self._links.items():
            if link.status == "up" and link.returns != self._claims[node][0]:
                self._claim(link)

    def _awaited(self, link: Link) -> bool:
        if link.status == "down":
            return self._now - link.heard < _RESTART_S
        return link.status != "up" and not self._lost(link) and self._now - link.heard < self._plan.grace_s

    def _lost(self, link: Link) -> bool:
        """Silence counts against a node only while others answer. When none does, the fault is likely our own."""
        if link.status != "stale":
            return link.status == "down"
        return self._now - max(link.heard, self._reachable_since) > _SILENT_S

    def _lose_fleet(self) -> None:
        self.error = LinkError("No node answers any more: fix that, then go on with `workbench run --resume`.")
        _log.error("%s", self.error)
        self._emit(Alert(message=str(self.error), level="error", code="unreachable"))
        self._fleet.left_running = True
        self._interrupted, self._give_up_at = "No node answered any more.", self._now

    def _start_jobs(self, jobs: Sequence[ScheduledJob]) -> Iterator[bool]:
        for scheduled in jobs:
            for note in set(scheduled.notes) - self._noted:
                self._noted.add(note)
                self._emit(note)
            self._running[scheduled.job] = RunningJob(self._run.run, scheduled, self._links, self._emit, self._clock)
            if reason := next(filter(None, map(self._skipped.get, scheduled.nodes)), None):
                self._running[scheduled.job].stop("cancelled", reason)
            else:
                self._running[scheduled.job].start(self._plan.redacted[scheduled.bench].masks)
        yield from self._wait_for_jobs()

    def _wait_for_jobs(self) -> Iterator[bool]:
        while self._running and self._now < self._give_up_at:
            yield True
            for running in self._running.values():
                running.check(self._lost)
            self._running = {job: running for job, running in self._running.items() if not running.done}
            if all(self._now - link.heard > self._plan.grace_s + _SILENT_S for link in self._links.values()):
                self._lose_fleet()

    def _release(self) -> Iterator[bool]:
        status = "finished" if self.started and self._interrupted is None else "interrupted"
        end = replace(self._run, status=status, message=self._interrupted)
        calls = [link.call(self._run.run, Release(end=end)) for link in self._links.values() if link.status == "up"]
        if self.started:
            _log.info("Run %s is %s", self._run.run, status)
            self._emit(end)
        deadline = self._now + _RELEASE_S
        while self._now < deadline and any(call.reply is None for call in calls):
            yield True

    def _read_backlog(self) -> Iterator[bool]:
        """Until we have all that the agents kept for an earlier workbench."""
        links = self._links.values()
        while self._interrupted is None and any(link.running is None and link.status == "up" for link in links):
            yield True

    def _adopt_running_jobs(self) -> Iterator[bool]:
        """Wait for the jobs that the agents still have."""
        links = self._links
        yield from self._read_backlog()
        for jobs in self._rounds():
            for scheduled in map(self._attempts.last, jobs):
                if nodes := self._attempts.running_on(scheduled.job):
                    self._running[scheduled.job] = RunningJob(self._run.run, scheduled, links, self._emit, self._clock)
                    self._running[scheduled.job].adopt(nodes)
                    if self._attempts.status(scheduled.job, scheduled.nodes[0]) == "ok":
                        self._running[scheduled.job].measured()
        yield from self._wait_for_jobs()

    def _emit(self, event: Event) -> None:
        if isinstance(event, Job):
            self._attempts.on_event(event)
        if isinstance(event, Job | Note | Alert) and event.message:  # which may quote a setting
            event = replace(event, message=self._masker.text(event.message))
        self._emitted.append(replace(event, time=self._stamps.next(), simulated=self._simulated))


def _usable_gpus(link: Link) -> tuple[int, ...]:
    resources = node_resources(link)
    return () if resources.on_cpu else resources.devices


def node_resources(link: Link) -> NodeResources:
    assert link.welcome
    usable = [each for each in link.welcome.details if isinstance(each, Device) and each.usable]
    gpus = tuple(device.gpu for device in usable)
    alerts = (each for each in link.welcome.details if isinstance(each, Alert))
    broken = any((alert.code or "").startswith(("driver_", "sampler_")) for alert in alerts)
    return NodeResources(
        link.name,
        gpus or tuple(range(link.welcome.node.cpu_slots or 1)),
        on_cpu=not gpus,
        gpu_bytes=min((device.mem_total_bytes for device in usable if device.mem_total_bytes), default=None),
        can_shape=link.welcome.shaping is not None,
        gpus_out_of_reach=broken or bool(link.welcome.node.gpu_count),
    )
