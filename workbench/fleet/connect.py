"""Connecting to an agent, and finding out why that fails. ZeroMQ itself would only keep trying in silence."""

import secrets
import socket
from dataclasses import dataclass

import zmq
from zmq.utils.monitor import recv_monitor_message

from workbench.protocol.keys import ClusterKey
from workbench.protocol.sockets import Address, configure

NOWHERE = Address("127.0.0.1", 0)  # for a node whose launch failed, and left no address to try
_TIMEOUT_S = 3.0
_REJECTED = (
    zmq.EVENT_DISCONNECTED
    | zmq.EVENT_HANDSHAKE_FAILED_AUTH
    | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
    | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
)


@dataclass(frozen=True)
class Endpoint:
    """`label` is the user's name for the node. Behind a tunnel, `address` is our end of it."""

    label: str
    address: Address
    tunnelled: bool = False
    embedded: bool = False
    listed: bool = False  # `label` is as --nodes gave it
    failure: str | None = None  # why we could not launch its agent
    pod: str | None = None  # the Kubernetes pod that `address` is forwarded to
    allocated_gpus: int | None = None  # how many the Slurm job has there, or the pod should have
    has_whole_node: bool = False  # a pod that asked for all its node's GPUs


@dataclass(frozen=True)
class Problem:
    """It is `certain` when something answered that is not our agent, and not when there was only silence."""

    message: str
    certain: bool
    refused: bool = False  # waiting will not help


def dial(context: "zmq.Context[zmq.Socket[bytes]]", key: ClusterKey, address: Address) -> "zmq.Socket[bytes]":
    dealer = _dealer(context, key, address)
    dealer.connect(f"tcp://{address}")
    return dealer


def probe(context: "zmq.Context[zmq.Socket[bytes]]", key: ClusterKey, endpoint: Endpoint) -> Address | Problem:
    """Blocks for some seconds at most. Gives a numeric address, since libzmq looks names up in its only I/O thread."""
    address = endpoint.address
    if endpoint.failure and address == NOWHERE:
        return Problem(endpoint.failure, certain=True)
    try:
        with socket.create_connection((address.host, address.port), _TIMEOUT_S) as connection:
            found = Address(connection.getpeername()[0], address.port)
            greeting = connection.recv(1)
    except (socket.gaierror, UnicodeError):
        return Problem(f"the name {address.host} does not resolve; check the node list", certain=False)
    except (ConnectionRefusedError, ConnectionResetError):
        greeting = b""
    except OSError as error:
        cause = error.strerror or "timed out"
        return Problem(f"no answer from {address} ({cause}); check the node, its agent and its firewall", certain=False)
    if not greeting and endpoint.tunnelled:
        return Problem("its ssh tunnel leads to no agent; check ssh and the node", certain=False)
    if not greeting and endpoint.pod:
        return Problem(f"its pod {endpoint.pod} does not answer; check the pod and the API server", certain=False)
    if not greeting:
        return Problem(f"nothing listens on {address}; start workbench-agent there", certain=True)
    if greeting != b"\xff":  # ZMTP's first byte
        return Problem(f"{address} is served by something other than workbench-agent; check the port", certain=True)
    return _handshake(context, key, found) or found


def _handshake(context: "zmq.Context[zmq.Socket[bytes]]", key: ClusterKey, address: Address) -> Problem | None:
    # pyzmq names a monitor after the socket's descriptor, which another thread may be given before the name is free.
    name = f"inproc://monitor-{secrets.token_hex(8)}"
    events = zmq.EVENT_HANDSHAKE_SUCCEEDED | _REJECTED
    with _dealer(context, key, address) as dealer, dealer.get_monitor_socket(events, name) as monitor:
        dealer.connect(f"tcp://{address}")
        event = recv_monitor_message(monitor)["event"] if monitor.poll(int(_TIMEOUT_S * 1000)) else None
        dealer.disable_monitor()
    if event is None:
        return Problem(f"{address} did not finish the handshake; check that the agent is not stopped", certain=False)
    if event & _REJECTED:
        return Problem(
            "it refused the key; copy the agent's key file here, or name it with --key", certain=True, refused=True
        )
    return None


def _dealer(context: "zmq.Context[zmq.Socket[bytes]]", key: ClusterKey, address: Address) -> "zmq.Socket[bytes]":
    dealer = context.socket(zmq.DEALER)
    configure(dealer, address.host)
    dealer.setsockopt(zmq.CURVE_SERVERKEY, key.agent.public)
    dealer.setsockopt(zmq.CURVE_PUBLICKEY, key.workbench.public)
    dealer.setsockopt(zmq.CURVE_SECRETKEY, key.workbench.secret)
    dealer.setsockopt(zmq.RECONNECT_IVL, -1)  # the link dials again itself, after a probe
    return dealer
