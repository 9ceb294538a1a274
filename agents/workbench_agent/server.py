"""Listens for one agent, or for a whole simulated fleet, and lets in only holders of the cluster key."""

import errno
import os
import socket
import time
from collections.abc import Callable
from contextlib import suppress

import zmq
from zmq.utils import z85

from workbench.protocol.errors import InputError
from workbench.protocol.keys import ClusterKey
from workbench.protocol.sockets import Address, configure, open_context
from workbench_agent.agent import Agent, AgentOptions
from workbench_agent.machine import Machine

# A poll costs time for every socket, so a large simulated fleet is served in rounds.
_MANY_AGENTS = 16
_ROUND_S = 0.1


class PortTaken(InputError):
    pass


class Server:
    def __init__(self, key: ClusterKey, nodes: int) -> None:
        self._key = key
        self._context = open_context(nodes)
        # With no authenticator running, CURVE lets in any client that knows the agent's public key.
        self._authenticator = self._context.socket(zmq.REP)
        self._authenticator.bind("inproc://zeromq.zap.01")
        self._woken, self._waker = os.pipe()
        os.set_blocking(self._waker, False)
        self.agents: list[Agent] = []

    def add(self, name: str, machine: Machine, address: Address, options: AgentOptions) -> Address:
        """Bind an agent. Returns the address that it got, since port 0 asks for any free one."""
        router = self._context.socket(zmq.ROUTER)
        configure(router, address.host)
        router.setsockopt(zmq.CURVE_SERVER, 1)
        router.setsockopt(zmq.CURVE_SECRETKEY, self._key.agent.secret)
        router.setsockopt(zmq.ZAP_DOMAIN, b"workbench")
        try:
            host = address.host if ":" in address.host else socket.gethostbyname(address.host)
            router.bind(f"tcp://{Address(host, address.port)}")
        except (OSError, UnicodeError, zmq.ZMQError) as error:
            if getattr(error, "errno", None) == errno.EADDRINUSE:
                raise PortTaken(
                    f"Port {address.port} on {address.host} is already in use: "
                    "stop what holds it, or pick another with --listen HOST:PORT."
                ) from None
            raise InputError(f"Cannot listen on {address} ({error}): give --listen an address of this node.") from None
        self.agents.append(Agent(name, machine, router, self.wake, options))
        return Address(address.host, int(router.getsockopt_string(zmq.LAST_ENDPOINT).rpartition(":")[2]))

    def wake(self) -> None:
        with suppress(BlockingIOError):
            os.write(self._waker, b".")

    def serve(self, until: Callable[[], bool]) -> None:
        poller = zmq.Poller()
        by_socket = {agent.socket: agent for agent in self.agents}
        for source in (self._authenticator, self._woken, *by_socket):
            poller.register(source, zmq.POLLIN)
        while not until():
            now = time.monotonic()
            due = min(agent.answer(now) for agent in self.agents)
            if len(self.agents) > _MANY_AGENTS:
                time.sleep(_ROUND_S)
            for ready, _ in poller.poll(max(0, round((due - time.monotonic()) * 1000) + 1)):
                if ready is self._authenticator:
                    self._authenticate()
                elif ready in by_socket:
                    by_socket[ready].receive()
                else:
                    os.read(self._woken, 65536)

    def close(self) -> None:
        for agent in self.agents:
            agent.machine.close()
            agent.answer(time.monotonic())
        self._context.destroy(linger=200)

    def _authenticate(self) -> None:
        """Answer ZAP requests (ZeroMQ RFC 27)."""
        while self._authenticator.poll(0):
            version, request, _domain, _address, _identity, mechanism, *credentials = (
                self._authenticator.recv_multipart()
            )
            known = mechanism == b"CURVE" and z85.encode(credentials[0]) == self._key.workbench.public
            self._authenticator.send_multipart([version, request, b"200" if known else b"400", b"", b"", b""])
