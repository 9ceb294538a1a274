"""An agent that a workbench starts. It is told its key on stdin, and answers with its ports on stdout."""

import os
import select
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence

import msgspec

from workbench.protocol.errors import InputError
from workbench.protocol.keys import ClusterKey
from workbench.protocol.launch import STOP_LINE, AgentReady, AgentSetup
from workbench_agent.agent import Agent

# Long enough after the grace time for the agent to have stopped its job and said so.
_AFTER_GRACE_S = 5.0
# A pod that no workbench attaches to would otherwise hold its GPUs for ever.
KEY_WAIT_S = 120.0


class Managed:
    def __init__(self, key_wait_s: float) -> None:
        # A container's first process gets no signal that it has no handler for.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        if not select.select([sys.stdin], [], [], key_wait_s)[0]:
            raise InputError(f"No workbench sent a key within {key_wait_s:g} s: start this agent with --launch.")
        try:
            setup = msgspec.json.decode(sys.stdin.buffer.readline(), type=AgentSetup)
        except msgspec.DecodeError:
            raise InputError("No key came on stdin: the agent's command must pass stdin on (docker run -i).") from None
        self.key = ClusterKey.parse(setup.key, "The key on stdin")
        self._linger_s = setup.linger_s
        self._stopped = self._orphaned = False
        for name, value in setup.env.items():
            os.environ.setdefault(name, value)

    @property
    def lingers(self) -> bool:
        return self._linger_s > 0

    def announce(self, node: str, ports: Sequence[int]) -> None:
        sys.stdout.buffer.write(msgspec.json.encode(AgentReady(node=node, ports=tuple(ports))) + b"\n")
        sys.stdout.buffer.flush()

    def follow_stdin(self, wake: Callable[[], None]) -> None:
        def follow() -> None:
            # Unbuffered, since Python aborts at exit if a thread holds the lock of sys.stdin.
            while not self._stopped and (data := os.read(0, 4096)):
                self._stopped = STOP_LINE in data
            self._orphaned = True
            wake()

        threading.Thread(target=follow, daemon=True).start()

    def over(self, agent: Agent) -> bool:
        """When stdin closes with no word, the workbench or its ssh connection has died, and it may come back."""
        if self._stopped or agent.commands.dismissed:
            return True
        silent_s = time.monotonic() - agent.heard
        return self._orphaned and (not self.lingers or silent_s > self._linger_s + _AFTER_GRACE_S)
