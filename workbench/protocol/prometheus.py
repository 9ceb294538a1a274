"""The server that Prometheus scrapes, for the agent and the monitor."""

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.registry import Collector

from workbench.protocol.errors import InputError
from workbench.protocol.sockets import Address


def serve_metrics(collector: Collector, address: Address) -> Address:
    """Serves from a thread of its own. Returns the address that it got, since port 0 asks for any free one."""
    registry = CollectorRegistry()
    registry.register(collector)
    try:
        server, _ = start_http_server(address.port, address.host, registry)
    except OSError as error:
        raise InputError(
            f"Cannot serve Prometheus on {address} ({error.strerror}): give it another HOST:PORT."
        ) from None
    return Address(address.host, server.server_port)
