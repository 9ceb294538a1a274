"""One node's end of the link."""

import logging
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import zmq

from workbench.protocol import messages
from workbench.protocol.events import Alert, Emit, Event, Job, Phase
from workbench.protocol.messages import (
    HOLD_S,
    BadMessage,
    Batch,
    FromAgent,
    OtherVersion,
    Pull,
    Reply,
    Response,
    Welcome,
)
from workbench_agent import network
from workbench_agent.commands import Commands
from workbench_agent.machine import Machine
from workbench_agent.spool import Spool, node_time

_MESSAGES_PER_TURN = 64
_COMPLAINT_EVERY_S = 5.0
_log = logging.getLogger(__name__)


class _Waiting(NamedTuple):
    pull: Pull
    since: float


class Agent:
    def __init__(
        self,
        name: str,
        machine: Machine,
        socket: "zmq.Socket[bytes]",
        wake: Callable[[], None],
        *,
        watch_only: bool,
        spool_bytes: int,
    ) -> None:
        self.name = name
        self.machine = machine
        self.socket = socket
        self._wake = wake
        self._boot = os.urandom(8).hex()
        self._spool = Spool(name, simulated=machine.simulated, limit_bytes=spool_bytes)
        self.commands = Commands(machine, self._spool, self.emit, watch_only=watch_only)
        self._waiting: dict[bytes, _Waiting] = {}
        self._bad_messages = 0
        self._complained = -_COMPLAINT_EVERY_S
        self.heard = time.monotonic()
        self.tap: Emit | None = None

    def emit(self, events: Sequence[Event]) -> None:
        self._spool.append(events)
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
            if self._spool.last > waiting.pull.after or now >= waiting.since + HOLD_S:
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
        if not isinstance(message, Pull):
            replies = tuple(
                self.commands.carry_out(*each) if message.boot == self._boot else Reply(refusal="it was restarted")
                for each in message.commands
            )
            self._send(peer, Response(id=message.id, replies=replies))
        elif message.boot == self._boot:
            self.commands.on_event(message.run)
            self._waiting[peer] = _Waiting(message, self.heard)
        else:
            self._send(peer, self._welcome(message))

    def _welcome(self, pull: Pull) -> Welcome:
        _log.info("%s: a workbench has connected", self.name)
        node, details = self.machine.inventory()
        recent = self._spool.recent
        since = min(self.commands.claimed or recent, recent)
        return Welcome(
            boot=self._boot,
            asked_at=pull.sent_at,
            held_s=time.monotonic() - self.heard,
            agent_time=node_time(),
            name=self.name,
            simulated=self.machine.simulated,
            refusal=self.commands.refusal,
            node=node,
            details=details,
            interfaces=network.interfaces(),
            shaping=self.machine.shaping,
            network_stack=network.network_stack(),
            recent=recent.seq,
            recent_time=recent.time,
            since=since.seq,
            since_time=since.time,
        )

    def _batch(self, waiting: _Waiting) -> Batch:
        # Asked before the spool is read: a job missing from this list has its outcome in the spool by then.
        running = self.machine.running()
        events, upto, more = self._spool.read(waiting.pull.after)
        return Batch(
            boot=self._boot,
            asked_at=waiting.pull.sent_at,
            held_s=time.monotonic() - waiting.since,
            agent_time=node_time(),
            after=waiting.pull.after,
            upto=upto,
            events=events,
            more=more,
            running=running,
        )

    def _send(self, peer: bytes, message: FromAgent | None) -> None:
        # A reader that is gone or full misses this answer, and asks again.
        with suppress(zmq.Again):
            self.socket.send_multipart([peer, messages.encode(message)], zmq.NOBLOCK)
