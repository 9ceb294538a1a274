"""A pod's stdin and stdout, and its agent's port, as WebSockets through the API server."""

import asyncio
import logging
from contextlib import suppress

import aiohttp

from workbench.fleet.launch.kubernetes.api import Api, ApiError, Stream
from workbench.fleet.launch.kubernetes.manifests import CONTAINER
from workbench.fleet.launch.process import START_S, ReadyLines
from workbench.protocol.launch import AgentReady

_STDIN, _STDOUT = b"\x00", b"\x01"
_PORT_DATA = b"\x00"
_PORT_HEADER_BYTES = 2  # The first message of a port-forward's channel is the port's number.
_log = logging.getLogger(__name__)


class Attachment:
    """While it is open, the agent knows that we are alive."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._ready: asyncio.Future[AgentReady | None] = asyncio.Future()
        self._reader = asyncio.create_task(self._read())

    @classmethod
    async def open(cls, api: Api, pod: str) -> "Attachment":
        return cls(await api.stream(pod, "attach", container=CONTAINER, stdin="true", stdout="true"))

    async def write(self, data: bytes) -> None:
        with suppress(ConnectionError):
            await self._stream.send_bytes(_STDIN + data)

    async def ready(self) -> AgentReady | None:
        """None if the agent ended or ran out of time."""
        with suppress(TimeoutError):
            return await asyncio.wait_for(self._ready, START_S)
        return None

    async def _read(self) -> None:
        """It goes on after the ready line, because only a stream that is read sees the answers to its pings."""
        lines = ReadyLines()
        async for message in self._stream:
            if message.type is aiohttp.WSMsgType.BINARY and message.data.startswith(_STDOUT):
                found = lines.feed(message.data[1:])
                if found and not self._ready.done():
                    self._ready.set_result(found[0])
        if not self._ready.done():
            self._ready.set_result(None)


async def forward_port(api: Api, pod: str, port: int) -> asyncio.Server:
    """Listen on loopback, and give each connection a port-forward of its own. Raises if the first one is refused."""
    await (await api.stream(pod, "portforward", ports=str(port))).close()

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            async with await api.stream(pod, "portforward", ports=str(port)) as stream, asyncio.TaskGroup() as both:
                both.create_task(_send(reader, stream))
                both.create_task(_receive(stream, writer))
        except* (ApiError, OSError, asyncio.CancelledError) as errors:  # Python 3.11 prints a cancelled handler.
            _log.info("The port-forward to %s ended: %r", pod, errors.exceptions[0])
        finally:
            writer.close()

    return await asyncio.start_server(serve, "127.0.0.1", 0)


async def _send(reader: asyncio.StreamReader, stream: Stream) -> None:
    while data := await reader.read(1 << 16):
        await stream.send_bytes(_PORT_DATA + data)
    await stream.close()


async def _receive(stream: Stream, writer: asyncio.StreamWriter) -> None:
    header_bytes = _PORT_HEADER_BYTES
    async for message in stream:
        if message.type is aiohttp.WSMsgType.BINARY and message.data.startswith(_PORT_DATA):
            writer.write(message.data[1 + header_bytes :])
            header_bytes = 0
            await writer.drain()
    writer.close()
