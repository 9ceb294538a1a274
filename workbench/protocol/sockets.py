"""Addresses and socket settings that both ends of the link share."""

import re
import resource
from dataclasses import dataclass

import zmq

from workbench.protocol.errors import InputError
from workbench.protocol.messages import DEFAULT_PORT, MAX_MESSAGE_BYTES

_ADDRESS = re.compile(r"(?:\[(?P<v6>[0-9a-fA-F.]*:[0-9a-fA-F:.]*)\]|(?P<host>\w[\w.-]*))(?::(?P<port>[0-9]{1,5}))?")
_FILES_PER_NODE = 3  # a socket, its connection, and one to spare while it is replaced
_FILES_PER_PROBE = 5
_SPARE_FILES = 100
PROBES_AT_ONCE = 64


@dataclass(frozen=True)
class Address:
    host: str
    port: int = DEFAULT_PORT

    @classmethod
    def parse(cls, text: str) -> "Address":
        found = _ADDRESS.fullmatch(text)
        if not found or len(text) > 255 or int(found["port"] or 0) > 65535:
            raise InputError(f"{text[:80]!r} is not an address: write HOST or HOST:PORT, with a port up to 65535.")
        return cls(found["v6"] or found["host"], int(found["port"] or DEFAULT_PORT))

    @classmethod
    def to_listen_on(cls, text: str) -> "Address":
        """With no host, as in :9400, it is every interface."""
        return cls.parse(re.sub(r"^\*?:", "0.0.0.0:", text))

    @property
    def label(self) -> str:
        """As short as it can be written."""
        return str(self).removesuffix(f":{DEFAULT_PORT}")

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def raise_nofile_limit(nodes: int, *, extra_files: int = 0) -> int:
    """Raise the process's limit on open files for this many nodes, and return what they need."""
    needed = nodes * (_FILES_PER_NODE + extra_files) + min(nodes, PROBES_AT_ONCE) * _FILES_PER_PROBE + _SPARE_FILES
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft != resource.RLIM_INFINITY and soft < needed:
        if hard != resource.RLIM_INFINITY and hard < needed:
            raise InputError(
                f"{nodes} nodes need {needed} open files and the hard limit is {hard}: raise it (ulimit -Hn)."
            )
        resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))
    return needed


def open_context(nodes: int) -> "zmq.Context[zmq.Socket[bytes]]":
    needed = raise_nofile_limit(nodes)
    context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
    context.set(zmq.MAX_SOCKETS, needed)
    context.setsockopt(zmq.LINGER, 0)
    return context


def configure(socket: "zmq.Socket[bytes]", host: str) -> None:
    socket.setsockopt(zmq.IPV6, int(":" in host))
    socket.setsockopt(zmq.MAXMSGSIZE, MAX_MESSAGE_BYTES + 1024)  # CURVE adds a little
    socket.setsockopt(zmq.SNDHWM, 16)
    socket.setsockopt(zmq.RCVHWM, 16)
    # libzmq's own heartbeats abort the process when a stalled peer's queue fills, so dead peers are left to TCP.
    socket.setsockopt(zmq.TCP_KEEPALIVE, 1)
    socket.setsockopt(zmq.TCP_KEEPALIVE_IDLE, 30)
    socket.setsockopt(zmq.TCP_KEEPALIVE_INTVL, 10)
