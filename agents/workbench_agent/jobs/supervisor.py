"""Runs one node's share of a job, in a thread, from `running` to its one outcome."""

import logging
import os
import selectors
import signal
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack

import msgspec

from workbench.protocol.events import Alert, Checksum, Emit, JobEvent, JobStatus, Note, Observation, Phase
from workbench.protocol.jobs import JobSpec, Rendezvous
from workbench.protocol.masking import Masker, masks_for, secret_masks
from workbench_agent.jobs.observations import BadObservation, ObservationCounter, parse_observation
from workbench_agent.jobs.output import Lines
from workbench_agent.jobs.placement import CannotPlace, Placement
from workbench_agent.jobs.processes import ProcessPool
from workbench_agent.jobs.shaping import CannotShape, Shaper
from workbench_agent.jobs.worker import Worker
from workbench_agent.network import interface_towards, reserve_port

_WorkerEvent = Phase | Note | Observation | Checksum
_decoder: msgspec.json.Decoder[_WorkerEvent] = msgspec.json.Decoder(_WorkerEvent)
# Every node of a job must learn why it is ending before its ranks see their peers vanish.
_LINGER_S = 2.0
# A rank's peers can see it vanish, and fail, before the kernel reports its death.
_DEATH_S = 1.0
_DRAIN_READS = 64
# Shorter than the two minutes after which the waiting ranks give up, and could not say for whom.
_ARRIVAL_S = 100.0
_log = logging.getLogger(__name__)


class JobSupervisor:
    def __init__(
        self, spec: JobSpec, placement: Placement, pool: ProcessPool, shaper: Shaper | None, emit: Emit
    ) -> None:
        self.spec = spec
        self.ended = threading.Event()
        self._placement = placement
        self._pool = pool
        self._shaper = shaper
        self._emit = emit
        self._outcome: tuple[JobStatus, str | None] | None = None
        self._killed_by: int | None = None
        self._lock = threading.Lock()
        self._kill_at = float("inf")
        self._observations = ObservationCounter(spec.work)
        # A worker inherits the agent's own environment too.
        self._masker = Masker(masks_for(os.environ, spec.work.env, spec.work.command) | spec.masks)

    def start(self) -> None:
        work = self.spec.work
        # The rules read a built-in workload's options, so those that are no secret stay, wherever they came from.
        masker = self._masker if work.command else Masker(secret_masks(self.spec.masks))
        self._status("running", None, msgspec.json.encode(masker.settings(work.command or work.options)).decode())
        threading.Thread(target=self._run, name=f"job {self.spec.job}", daemon=True).start()

    def stop(self, status: JobStatus, message: str | None) -> None:
        """The first outcome stands: what follows is its consequence."""
        with self._lock:
            if self._outcome is None:
                self._outcome = status, message
                self._kill_at = time.monotonic() + self._wait_s(status)

    def _wait_s(self, status: JobStatus) -> float:
        if status == "ok" and len(self.spec.nodes) > 1:
            return _LINGER_S
        return _DEATH_S if status == "failed" and self.spec.world_size > 1 else 0.0

    def _on_failure(self, worker: Worker, code: int) -> None:
        """A rank that a signal killed is the cause, though others failed first. NCCL aborts those that only waited."""
        failure = worker.failure(code)
        self.stop(*failure)
        with self._lock:
            is_killed = code < 0 and code != -signal.SIGABRT and not worker.is_stopped
            if is_killed and self._killed_by is None and self._outcome and self._outcome[0] == "failed":
                self._outcome, self._killed_by = failure, -code

    def _run(self) -> None:
        try:
            with ExitStack() as stack:
                meeting = self.spec.rendezvous or Rendezvous(
                    address="127.0.0.1", port=stack.enter_context(reserve_port()).getsockname()[1]
                )
                if limit_bit_s := self.spec.work.link_limit_bit_s:
                    stack.enter_context(self._shaper_for(meeting).limited(limit_bit_s))
                workers = []
                for local_rank in range(self.spec.processes):
                    workers.append(Worker(self.spec, local_rank, self._placement, self._pool, meeting, self._masker))
                    stack.callback(workers[-1].close)
                self._watch(workers, stack.enter_context(selectors.DefaultSelector()))
        except CannotShape as error:
            self._on_shaping_error(f"On {self.spec.nodes[self.spec.node_rank]}, {error}.")
        except CannotPlace as error:
            self.stop("failed", str(error))
        except Exception as error:
            _log.exception("Cannot run %s", self.spec.job)
            self.stop("failed", f"The agent could not run it: {error!r}")
        assert self._outcome
        self._status(*self._outcome)
        self.ended.set()

    def _shaper_for(self, meeting: Rendezvous) -> Shaper:
        if len(self.spec.nodes) == 1 and not self.spec.on_cpu:
            raise CannotShape("its GPUs do not talk over a network, so there is no link to limit; add num_machines")
        used = interface_towards(meeting.address)
        if self._shaper is None or used != self._shaper.interface:
            raise CannotShape(f"its ranks would talk over {used}, which the agent may not shape; see --allow-shaping")
        return self._shaper

    def _on_shaping_error(self, message: str) -> None:
        """A limit that could not be set skips the job. One that could not be lifted would spoil those after it."""
        if self._outcome is None:
            self.stop("skipped", message)
        else:
            self._emit([Alert(message=f"A link limit could not be lifted. {message}", level="error", code="shaping")])

    def _watch(self, workers: list[Worker], selector: selectors.BaseSelector) -> None:
        limit_s = self.spec.work.max_duration_s
        arrival_s = min(_ARRIVAL_S, 0.8 * limit_s)
        begun = time.monotonic()
        for worker in workers:
            for name, stream in worker.streams.items():
                selector.register(stream, selectors.EVENT_READ, (worker, name, Lines()))
        alive = list(workers)
        while alive:
            self._read(selector, 0.1)
            for worker in [worker for worker in alive if worker.poll() is not None]:
                alive.remove(worker)
                _log.info("%s: rank %d exited with %s", self.spec.job, worker.rank, worker.poll())
                for _ in range(_DRAIN_READS):
                    if not self._read(selector, 0):
                        break
                self._say(worker.log.count_dropped())
                if code := worker.poll():
                    self._on_failure(worker, code)
            if time.monotonic() > begun + arrival_s and (late := next((w for w in alive if w.awaited), None)):
                reason = f"{late.name} never arrived: it had not joined the other ranks after {arrival_s:g} s."
                self.stop("failed", "\n".join([reason, *late.log.stderr_tail]))
            if alive and time.monotonic() > begun + limit_s:
                reason = self._timeout_reason(time.monotonic() - (self._observations.last_at or begun))
                self.stop("timeout", "\n".join([reason, *alive[0].log.stderr_tail]))
            if time.monotonic() >= self._kill_at:
                for worker in alive:
                    worker.stop()
        if self.spec.first_rank == 0 and not self._observations.total:
            reason = 'It ended with no rate reported: print lines such as {"rate": 812.5} to stdout.'
            self.stop("failed", "\n".join([reason, *workers[0].log.stderr_tail]))
        self.stop("ok", None)

    def _timeout_reason(self, silent_s: float) -> str:
        work = self.spec.work
        ran_past = f"It ran past its max_duration of {work.max_duration_s:g} s"
        if not work.command or self.spec.first_rank or silent_s < work.max_duration_s / 2:
            return f"{ran_past}: raise that with --set if it is only slow."
        return (
            f"{ran_past}, and reported no rate in the last {silent_s:.0f} s. It hangs, starts slowly, or takes no more "
            "batches from measure(): itertools.cycle, for one, repeats the first epoch's from a copy."
        )

    def _read(self, selector: selectors.BaseSelector, timeout_s: float) -> bool:
        ready = selector.select(timeout_s)
        for key, _ in ready:
            worker, stream, splitter = key.data
            try:
                chunk = os.read(key.fd, 1 << 16)
            except ConnectionResetError:  # a fork server was stopped before it had read its job
                chunk = b""
            if not chunk:
                selector.unregister(key.fileobj)
            lines = splitter.feed(chunk)
            if stream == "events" or (stream == "stdout" and self.spec.work.command):
                lines = [line for line in lines if not self._take(worker, stream, line)]
            self._say(worker.log.write(stream, lines))
        return bool(ready)

    def _take(self, worker: Worker, stream: str, line: bytes) -> bool:
        """Act on a line if it is an observation or an event. Ranks other than 0 speak only for their own devices."""
        if stream == "events" and worker.take_notice(line):
            return True
        try:
            event = _decoder.decode(line) if stream == "events" else parse_observation(line)
            if event is not None and (worker.rank == 0 or event.gpu is not None) and self._outcome is None:
                self._report(event)
        except (msgspec.DecodeError, UnicodeError):
            return False
        except BadObservation as error:
            if worker.rank == 0:
                self.stop("failed", str(error))
            return False
        return event is not None

    def _report(self, event: _WorkerEvent) -> None:
        if isinstance(event, Phase | Note):
            event = msgspec.structs.replace(event, message=self._masker.text(event.message))
        counted = self._observations.add(event) if isinstance(event, Observation) else event
        self._say([counted] if counted else [])
        # Built-in workloads stop by themselves. A command is stopped here, and on its other nodes by the workbench.
        if self._observations.complete:
            self.stop("ok", None)

    def _status(self, status: JobStatus, message: str | None, config: str | None = None) -> None:
        numa_nodes = tuple(node.number for node in self._placement.numa_nodes(self.spec)) or None
        event = self.spec.status_event(status, message and self._masker.text(message), config)
        self._emit([msgspec.structs.replace(event, numa_nodes=numa_nodes, signal=self._killed_by)])

    def _say(self, events: Sequence[JobEvent]) -> None:
        if events:
            self._emit([self.spec.stamped(event) for event in events])
