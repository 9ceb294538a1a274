"""Which run owns this agent, and carrying out its commands."""

import logging
import socket
import time
from collections import deque

from workbench.protocol.events import Alert, Emit
from workbench.protocol.messages import CheckFolder, Claim, Command, Dismiss, Release, Reply, Reserve, Start, Stop
from workbench.protocol.steady_clock import steady_time
from workbench_agent.folders import why_unwritable
from workbench_agent.machine import Machine
from workbench_agent.network import reserve_port
from workbench_agent.spool import Spool, SpoolMark

# An owner that has been silent this long, with nothing running, no longer keeps another run out.
_ABANDONED_S = 15.0
_HELD_PORTS = 16
_log = logging.getLogger(__name__)


class Commands:
    def __init__(self, machine: Machine, spool: Spool, emit: Emit, *, watch_only: bool) -> None:
        self._machine = machine
        self._spool = spool
        self._emit = emit
        self._watch_only = watch_only
        self._heard = 0.0
        self._grace_s = 0.0
        self._started: set[str] = set()
        self._ports: deque[socket.socket] = deque()
        self.owner: str | None = None
        self.claimed: SpoolMark | None = None
        self.dismissed = False

    def on_event(self, run: str | None) -> None:
        if run is not None and run == self.owner:
            self._heard = time.monotonic()

    def check_grace(self) -> None:
        if self.owner is not None and time.monotonic() - self._heard > self._grace_s:
            message = f"The workbench that owns this run was silent for {self._grace_s:g} s, so the agent stopped it."
            self._emit([Alert(message=message, code="abandoned")])
            self._release(message)

    @property
    def refusal(self) -> str | None:
        """Why a new run cannot have this agent now."""
        if self._watch_only:
            return "it was started with --watch-only; restart it without that flag to run benchmarks"
        if self._machine.running() or (self.owner and time.monotonic() - self._heard < _ABANDONED_S):
            return "it is busy with another run; wait for that to end, or watch it with `workbench --nodes`"
        return None

    def carry_out(self, run: str, command: Command) -> Reply:
        _log.debug("Received %s from run %s; the owner is %s", type(command).__name__, run, self.owner)
        self.on_event(run)
        if isinstance(command, Claim):
            return Reply(refusal=self._claim(run, command))
        if isinstance(command, Dismiss):
            self.dismissed = self.owner is None
            return Reply()
        if isinstance(command, CheckFolder):  # An agent that takes no run writes nothing, and refuses the claim.
            return Reply(refusal=None if self._machine.simulated or self.refusal else why_unwritable(command.folder))
        if run != self.owner:
            return Reply(refusal="this run no longer owns it")
        match command:
            case Reserve():
                self._ports.append(reserve_port())
                if len(self._ports) > _HELD_PORTS:
                    self._ports.popleft().close()
                return Reply(port=self._ports[-1].getsockname()[1])
            case Start(order=order) if order.job not in self._started:
                self._started.add(order.job)
                self._machine.start(order)
            case Stop():
                self._machine.stop(command.job, command.status, command.message)
            case Release():
                self._emit([command.end])
                self._release("The run ended.")
        return Reply()

    def _claim(self, run: str, claim: Claim) -> str | None:
        if run != self.owner:
            if refusal := self.refusal:
                return refusal
            self._machine.end_run()  # of an owner that fell silent
            self.owner = run
            self.claimed = SpoolMark(self._spool.last, steady_time())
            self._started.clear()
            self._emit(claim.plan)
        self._grace_s = claim.grace_s
        self._heard = time.monotonic()
        return None

    def _release(self, message: str) -> None:
        for job in self._machine.running():
            self._machine.stop(job, "cancelled", message)
        self._machine.end_run()
        self.owner = self.claimed = None
