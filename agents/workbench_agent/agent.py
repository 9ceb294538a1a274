"""One node's end of the link."""

import logging
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

import msgspec
import zmq

from workbench.protocol import messages
from workbench.protocol.events import Alert, Device, Emit, Event, Job, Node, Phase
from workbench.protocol.messages import (
    HOLD_S,
    BadMessage,
    Batch,
    Claim,
    Command,
    FindJob,
    FromAgent,
    OtherVersion,
    Pull,
    Reply,
    Response,
    Welcome,
)
from workbench.protocol.steady_clock import steady_time
from workbench_agent import network
from workbench_agent.commands import Commands
from workbench_agent.job_search import find_job
from workbench_agent.machine import Machine
from workbench_agent.recent_faults import RecentFaults
from workbench_agent.spool import Spool, SpoolMark, thinned
from workbench_agent.telemetry.monitor import DIAGNOSTICS_ROUNDS

if TYPE_CHECKING:  # an agent without --history does not pay for loading it
    from workbench_agent.history.store import HistoryStore

_MESSAGES_PER_TURN = 64
_COMPLAINT_EVERY_S = 5.0
_log = logging.getLogger(__name__)
_STARTING = "its NVIDIA driver is still starting; wait for that, and read dmesg there if it lasts"


class AgentOptions(NamedTuple):
    watch_only: bool
    spool_bytes: int
    history: "HistoryStore | None" = None


class _Waiting(NamedTuple):
    pull: Pull
    since: float


class Agent:
    def __init__(
        self, name: str, machine: Machine, socket: "zmq.Socket[bytes]", wake: Callable[[], None], options: AgentOptions
    ) -> None:
        self.name = name
        self.machine = machine
        self.socket = socket
        self.history = options.history
        self._wake = wake
        self._watch_only = options.watch_only
        self._start_id = os.urandom(8).hex()
        self._first_seq = self.history.last if self.history else 0
        self.spool = Spool(name, simulated=machine.simulated, limit_bytes=options.spool_bytes, last=self._first_seq)
        self.commands = Commands(machine, self.spool, self.emit, watch_only=options.watch_only)
        self._faults = RecentFaults()
        self._started = False
        self._waiting: dict[bytes, _Waiting] = {}
        self._bad_messages = 0
        self._complained = -_COMPLAINT_EVERY_S
        self.heard = time.monotonic()
        self.tap: Emit | None = None

    @property
    def boot(self) -> str:
        """It changes when the GPUs become known, so that readers ask for the inventory again."""
        return f"{self._start_id}-starting" if self.machine.starting else self._start_id

    def inventory(self) -> tuple[Node | Device | Alert, ...]:
        node, details = self.machine.inventory()
        return msgspec.structs.replace(node, boot=self.boot), *details

    def emit(self, events: Sequence[Event]) -> None:
        if not self._started and not self.machine.starting:
            self._started = True
            if self.history:  # for a reader that comes through from an earlier start
                self.spool.append(self.inventory())
            self.spool.begin_recent()
        self._faults.take(self.spool.append(events))
        if _log.isEnabledFor(logging.INFO):
            self._log_events(events)
        if self.tap:
            self.tap(events)
        self._wake()

    def receive(self) -> None:
        for _ in range(_MESSAGES_PER_TURN):
            try:
                peer, *frames = self.socket.recv_multipart(zmq.NOBLOCK)
            except zmq.Again:
                return
            try:
                self._handle(peer, messages.decode_to_agent(frames[0]))
            except OtherVersion:
                self._send(peer, None)
            except BadMessage:
                self._bad_messages += 1

    def answer(self, now: float) -> float:
        """Answer the readers that have news or have waited long enough. Returns when to be called again."""
        self.commands.check_grace()
        if self._bad_messages and now - self._complained >= _COMPLAINT_EVERY_S:
            self.emit([Alert(message=f"The agent dropped {self._bad_messages} malformed messages.", code="malformed")])
            self._bad_messages, self._complained = 0, now
        due = now + HOLD_S
        for peer, waiting in list(self._waiting.items()):
            if waiting.pull.boot != self.boot:
                del self._waiting[peer]
                self._send(peer, self._welcome(waiting))
            elif self.spool.last > waiting.pull.after or now >= waiting.since + HOLD_S:
                del self._waiting[peer]
                self._send(peer, self._batch(waiting))
            else:
                due = min(due, waiting.since + HOLD_S)
        return due

    def _log_events(self, events: Sequence[Event]) -> None:
        for event in events:
            if isinstance(event, Alert):
                _log.warning("%s: %s", self.name, event.message)
            elif isinstance(event, Job):
                _log.info("%s: %s is %s %s", self.name, event.job, event.status, event.message or "")
            elif isinstance(event, Phase):
                _log.debug("%s: %s: %s", self.name, event.job, event.message)

    def _handle(self, peer: bytes, message: messages.ToAgent) -> None:
        self.heard = time.monotonic()
        if isinstance(message, Pull) and message.mounts:
            self.machine.watch_mounts(message.mounts)
        if not isinstance(message, Pull):
            replies = tuple(self._carry_out(message.boot, *each) for each in message.commands)
            self._send(peer, Response(id=message.id, replies=replies))
        elif message.boot == self.boot:
            self.commands.on_event(message.run)
            self._waiting[peer] = _Waiting(message, self.heard)
        else:
            self._send(peer, self._welcome(_Waiting(message, self.heard)))

    def _carry_out(self, boot: str, run: str, command: Command) -> Reply:
        if boot != self.boot:
            return Reply(refusal="it was restarted")
        if isinstance(command, Claim) and self.machine.starting:
            return Reply(refusal=_STARTING)
        if isinstance(command, FindJob):
            after = self._seq_before(steady_time() - command.since_s) if command.after is None else command.after
            return find_job(command, after, self.spool, self.history)
        return self.commands.carry_out(run, command)

    def _welcome(self, waiting: _Waiting) -> Welcome:
        _log.info("%s: a workbench has connected", self.name)
        # In this order, a driver that starts meanwhile leaves the reader with an old `boot`, and it asks again.
        starting, boot = self.machine.starting, self.boot
        node, details = self.machine.inventory()
        recent = self.spool.recent
        since = min(self.commands.claimed or recent, recent)
        if waiting.pull.recall_s is not None:
            moment = steady_time() - waiting.pull.recall_s
            # From a little earlier, so that the reader has the slow signals that held at that moment.
            first = self._seq_before(moment - (DIAGNOSTICS_ROUNDS + 2) * (node.interval_s or 1.0))
            since = SpoolMark(min(since.seq, first), min(since.time, moment))
        earlier = self.history.inventory_at(since.seq + 1) if self.history and since.seq < self._first_seq else ()
        self.machine.refresh()
        return Welcome(
            boot=boot,
            asked_at=waiting.pull.sent_at,
            held_s=time.monotonic() - waiting.since,
            agent_time=steady_time(),
            name=self.name,
            simulated=self.machine.simulated,
            refusal=_STARTING if starting else self.commands.refusal,
            node=node,
            details=details,
            interfaces=network.interfaces(),
            shaping=self.machine.shaping,
            network_stack=network.network_stack(),
            recent=recent.seq,
            recent_time=recent.time,
            since=since.seq,
            since_time=since.time,
            run=self.commands.owner,
            watch_only=self._watch_only,
            starting=starting,
            faults=self._faults.alerts(steady_time()),
            earlier_inventory=earlier,
        )

    def _seq_before(self, moment: float) -> int:
        in_memory = self.spool.seq_before(moment)
        on_disk = self.history.seq_before(moment) if self.history else None
        return in_memory if on_disk is None else min(in_memory, on_disk)

    def _batch(self, waiting: _Waiting) -> Batch:
        # Asked before the spool is read: a job missing from this list has its outcome in the spool by then.
        running, after = self.machine.running(), waiting.pull.after
        history, is_in_spool, segment = self.history, after >= self.spool.complete_after, None
        if history and waiting.pull.sealed and (segment := history.read_sealed(after, has_earlier=is_in_spool)):
            events: list[msgspec.Raw] = []
            upto, more = segment.last, True
        elif (
            history and after < history.last and (not is_in_spool or (waiting.pull.sealed and history.holds(after + 1)))
        ):
            events, upto = history.read(after)  # It ends with a segment, so that the next can go sealed.
            more = upto < self.spool.last
        else:
            events, upto, more = self.spool.read(after)
        kept = events
        if spacing_s := waiting.pull.spacing_s:
            kept = thinned(events, spacing_s, self.machine.inventory()[0].interval_s or 1.0)
        return Batch(
            boot=waiting.pull.boot or "",
            asked_at=waiting.pull.sent_at,
            held_s=time.monotonic() - waiting.since,
            agent_time=steady_time(),
            after=after,
            upto=upto,
            events=kept,
            skipped=len(events) - len(kept),
            more=more,
            running=running,
            sealed=segment.data if segment else None,
            sealed_shift_s=segment.shift_s if segment else 0.0,
        )

    def _send(self, peer: bytes, message: FromAgent | None) -> None:
        # A reader that is gone or full misses this answer, and asks again.
        with suppress(zmq.Again):
            self.socket.send_multipart([peer, messages.encode(message)], zmq.NOBLOCK)
