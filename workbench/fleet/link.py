"""The workbench's end of the link to one agent: keeps it up, and says when it is not."""

import logging
import time
from concurrent.futures import Executor, Future
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

import msgspec
import zmq

from workbench.fleet.allocation import allocation_alert
from workbench.fleet.clock import MonotonicTimestamps
from workbench.fleet.connect import Endpoint, Problem, dial, probe
from workbench.fleet.recall import Window
from workbench.fleet.rpc import Call, Calls
from workbench.fleet.stream import Position, Stream
from workbench.protocol import messages
from workbench.protocol.events import Alert, Event, Node
from workbench.protocol.keys import ClusterKey
from workbench.protocol.messages import BadMessage, Batch, Command, OtherVersion, Pull, Response, Welcome
from workbench.protocol.sockets import Address
from workbench.protocol.steady_clock import steady_time
from workbench.protocol.text import one_line

STALE_S = 2.5
_RETRY_S = 1.0
_LONGEST_PATIENCE_S = 20.0
_GIVE_UP_S = 20.0  # on an agent that goes silent while its past is read
_NO_WAIT = int(zmq.NOBLOCK)
_log = logging.getLogger(__name__)


@dataclass
class LinkContext:
    """What all links of a fleet share."""

    context: "zmq.Context[zmq.Socket[bytes]]"
    key: ClusterKey
    prober: Executor
    backlog: bool
    positions: dict[str, Position]  # by node
    window: Window | None = None
    poller: zmq.Poller = field(default_factory=zmq.Poller)
    sockets: "dict[zmq.Socket[bytes], Link]" = field(default_factory=dict)
    names: "dict[str, Link]" = field(default_factory=dict)
    events: list[Event] = field(default_factory=list)
    run: str | None = None
    spacing_s: float | None = None
    mounts: tuple[str, ...] = ()


class Link:
    def __init__(self, endpoint: Endpoint, shared: LinkContext) -> None:
        self.endpoint = endpoint
        self.status: Literal["connecting", "up", "stale", "down"] = "connecting"
        self.problem: Problem | None = None
        self.welcome: Welcome | None = None
        self.lacks_gpus: Alert | None = None
        self.ip: str | None = None
        self.heard = time.monotonic()
        self.running: tuple[str, ...] | None = None  # the agent's jobs, once we have read all that it has said
        self.batches = 0
        self.returns = 0  # how often the agent has restarted, or let go of our run
        self._shared = shared
        self._stream: Stream | None = None
        self._stamps = MonotonicTimestamps()
        self._socket: zmq.Socket[bytes] | None = None
        self._probe: Future[Address | Problem] | None = None
        self._probe_at = 0.0
        self._patience_s = STALE_S
        self._calls = Calls(STALE_S)
        self._bad_messages = 0
        self._is_pull_due = False

    @property
    def name(self) -> str:
        return self._stream.node if self._stream else self.endpoint.label

    @property
    def why_not_up(self) -> str:
        return self.problem.message if self.problem else "it does not answer; check the node and its agent"

    @property
    def finished(self) -> bool:
        """Whether there is no more to read of a window that has an end."""
        if self._shared.window is None or self._shared.window.until is None:
            return False
        return self._stream.finished if self._stream else self.status == "down"

    @property
    def recalled_until(self) -> float | None:
        """How far the agent's past has been read, while there is more of it."""
        return self._stream.recall_from if self._stream and not self.finished else None

    @property
    def is_given_up(self) -> bool:
        """Whether its agent has been silent for too long to wait for its past."""
        return time.monotonic() - self.heard > _GIVE_UP_S

    def call(self, run: str, command: Command) -> Call:
        """Queue a command. The next poll sends all that are queued."""
        _log.debug("%s: sending %s", self.name, type(command).__name__)
        return self._calls.add(run, command)

    def send_calls(self, now: float) -> None:
        if self.status == "up" and self.welcome and (request := self._calls.due(self.welcome.boot, now)):
            try:
                self._send(request)
            except BadMessage as error:
                self._calls.refuse_all(str(error))

    def tick(self, now: float) -> None:
        # Not as each answer is read: the questions of many links, sent together, wake ZeroMQ's thread only once.
        if self._is_pull_due:
            self._pull()
        if window := self._shared.window:
            if self._stream and window.until is not None and not self.finished and now - self.heard > _GIVE_UP_S:
                self._shared.events += self._stream.give_up()
            if self.finished:
                return
        if self.status == "up":
            if now - self.heard < STALE_S:
                return
            self._set_status("stale", f"no answer for {STALE_S:g} s")
        if self._probe is None and now >= self._probe_at:
            self._probe = self._shared.prober.submit(probe, self._shared.context, self._shared.key, self.endpoint)
        elif self._probe is not None and self._probe.done():
            found, self._probe = self._probe.result(), None
            if isinstance(found, Problem):
                self._fail(found)
            else:
                self._redial(found, now)

    def receive(self) -> None:
        """Take one message. There is rarely a second, and the next poll finds it."""
        try:
            if self._socket is not None:
                self._handle(messages.decode_from_agent(self._socket.recv(_NO_WAIT)))
        except zmq.Again:
            pass
        except OtherVersion as other:
            ours = messages.PROTOCOL_VERSION
            cause = f"it speaks protocol version {other.version} and this workbench speaks {ours}"
            self._fail(Problem(f"{cause}; install the same workbench version on both", certain=True, refused=True))
        except BadMessage as error:
            self._bad_messages += 1
            if self._bad_messages.bit_count() == 1:  # 1, 2, 4, …: a flood stays a few lines
                _log.warning("%s: a malformed message: %s", self.name, error)
                self._emit(Alert(message=f"Dropped {self._bad_messages} malformed messages.", code="malformed"))

    def _handle(self, message: messages.FromAgent) -> None:
        if isinstance(message, Response):
            self._calls.answer(message)
        elif isinstance(message, Welcome):
            self._on_welcome(message)
        else:
            self._read(message)

    def _on_welcome(self, welcome: Welcome) -> None:
        shared, label = self._shared, self.endpoint.label
        if self._stream is None:
            name = one_line(welcome.name)
            if twin := shared.names.get(name):
                if twin.welcome and twin.welcome.boot == welcome.boot:
                    self._fail(
                        Problem(
                            f"it is the same agent as {twin.endpoint.label}; list it once", certain=True, refused=True
                        )
                    )
                    return
                name = f"{name}@{label}"
            shared.names[name] = self
            self._stream = Stream(
                name, backlog=shared.backlog, position=shared.positions.get(name), window=shared.window
            )
        if self.welcome is None or self.welcome.boot != welcome.boot:
            was_starting = self.welcome is not None and self.welcome.starting
            if self._stream.boot not in (None, welcome.boot) and not was_starting:
                self._emit(Alert(message="Its agent was restarted.", code="restarted"))
            _log.info("%s: agent %s at %s, start %s", self.name, welcome.node.version, label, welcome.boot)
            self.welcome, self.running = welcome, None
            self.returns += 1
            inventory = self._stream.welcome(welcome, label, given=self.endpoint.listed)
            shared.events += inventory
            if self.status == "connecting":
                self.status = "up"
            if inventory:
                self._stamps.next(inventory[0].time)
            self.lacks_gpus = allocation_alert(self.endpoint, welcome)
            if self.lacks_gpus:
                self._emit(self.lacks_gpus)
            self._calls.refuse_all("it was restarted")
        self._on_answer()

    def _read(self, batch: Batch) -> None:
        if self._stream and self._shared.run:
            self._stream.runs.allow(self._shared.run)
        if self._stream and (events := self._stream.batch(batch)) is not None:
            self._shared.events += events
            self.running = None if batch.more else batch.running
            self.batches += 1
            self.returns += "abandoned" in [event.code for event in events if type(event) is Alert]
            self._on_answer()

    def _on_answer(self) -> None:
        self.heard, self._patience_s, self.problem = time.monotonic(), STALE_S, None
        self._probe, self._probe_at = None, 0.0
        self._set_status("up", None)
        self._is_pull_due = True

    def _redial(self, address: Address, now: float) -> None:
        """After a cut, TCP's own retries back off for far longer than a new connection takes."""
        self._close_socket()
        _log.debug("%s: connecting to %s", self.name, address)
        self.ip = address.host
        self._socket = dial(self._shared.context, self._shared.key, address)
        self._shared.poller.register(self._socket, zmq.POLLIN)
        self._shared.sockets[self._socket] = self
        # On a very slow link a large batch needs longer than we first gave it.
        self._probe_at = now + self._patience_s
        self._patience_s = min(self._patience_s * 2, _LONGEST_PATIENCE_S)
        self._pull()

    def _close_socket(self) -> None:
        if self._socket is not None:
            self._shared.poller.unregister(self._socket)
            del self._shared.sockets[self._socket]
            self._socket.close()
            self._socket = None

    def _fail(self, problem: Problem) -> None:
        if self.endpoint.failure and self.welcome is None and not problem.refused:
            problem = Problem(self.endpoint.failure, certain=True)
        if problem != self.problem:
            _log.warning("%s: %s", self.name, problem.message)
        self.problem, self._probe_at = problem, time.monotonic() + _RETRY_S
        if problem.certain or self.status == "connecting":
            self._close_socket()
            self._set_status("down", problem.message)

    def _set_status(self, status: Literal["up", "stale", "down"], message: str | None) -> None:
        if status != self.status:
            _log.info("%s: the link is %s, and was %s", self.name, status, self.status)
            self.status = status
            self._emit(Node(status=status, message=message, address=self.endpoint.label))

    def _emit(self, event: Node | Alert) -> None:
        window = self._shared.window
        if window is None or window.until is None:
            moment = self._stamps.next()
        elif self._stream is None:
            moment = window.until
        else:
            return  # how the link fares today is no part of the past
        self._shared.events.append(msgspec.structs.replace(event, time=moment, node=self.name))

    def _pull(self) -> None:
        self._is_pull_due = False
        boot, after = (self._stream.boot, self._stream.after) if self._stream else (None, 0)
        window, now = self._shared.window, steady_time()
        recall_from = self._stream.recall_from if self._stream else window.since if window else None
        recall_s = None if recall_from is None else now - recall_from
        if not self.finished or self._stream is None:
            # The first batch is whole, so that every GPU has a reading at once.
            spacing_s = None if self.running is None else self._shared.spacing_s
            run, mounts = self._shared.run, self._shared.mounts
            pull = Pull(
                sent_at=now, boot=boot, after=after, run=run, recall_s=recall_s, mounts=mounts, spacing_s=spacing_s
            )
            self._send(msgspec.structs.replace(pull, sealed=True) if window and window.until is not None else pull)

    def _send(self, message: messages.ToAgent) -> None:
        if self._socket is not None:
            with suppress(zmq.Again):
                self._socket.send(messages.encode(message), _NO_WAIT)
