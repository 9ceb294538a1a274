"""Requests and streams to the API server, through the socket of `kubectl proxy`."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any

import aiohttp
import msgspec

from workbench.fleet.launch.kubernetes.objects import Explanation, Item, ObjectList

Stream = aiohttp.ClientWebSocketResponse
_TIMEOUT_S = 30.0
_AT_ONCE = 32
_ATTEMPTS = 4
_KEEPALIVE_S = 20.0  # Load balancers drop a connection that is idle for a minute.
_log = logging.getLogger(__name__)


class ApiError(Exception):
    def __init__(self, message: str, status: int = HTTPStatus.SERVICE_UNAVAILABLE) -> None:
        super().__init__(message.strip().rstrip("."))
        self.status = status

    @property
    def is_transient(self) -> bool:
        return self.status == HTTPStatus.TOO_MANY_REQUESTS or self.status >= HTTPStatus.INTERNAL_SERVER_ERROR

    @property
    def with_remedy(self) -> str:
        if self.status == HTTPStatus.FORBIDDEN and "cannot" in str(self):
            return f"RBAC refused it ({self}); ask for the role in examples/kubernetes/rbac.yaml"
        if self.status == HTTPStatus.NOT_FOUND and str(self).startswith("namespaces"):
            return f"{self}; create it, or correct --namespace"
        if self.is_transient or self.status == HTTPStatus.UNAUTHORIZED:
            return f"the API server could not be used ({self}); check that `kubectl get nodes` works"
        return f"the API server refused it ({self})"


class Api:
    def __init__(self, socket: Path, namespace: str, proxy_error: Callable[[], str]) -> None:
        self.core = f"/api/v1/namespaces/{namespace}"
        self._proxy_error = proxy_error
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._session = aiohttp.ClientSession(
            "http://localhost",
            connector=aiohttp.UnixConnector(str(socket), limit=0),
            timeout=aiohttp.ClientTimeout(total=_TIMEOUT_S),
        )

    async def list(self, path: str, kind: type[Item], **query: str) -> list[Item]:
        body = await self.request("GET", path, **query)
        try:
            return msgspec.json.decode(body, type=ObjectList[kind]).items or []  # type: ignore[valid-type]
        except msgspec.DecodeError as error:
            raise ApiError(f"its answer is no list of Kubernetes objects: {error}") from None

    async def request(self, method: str, path: str, body: Any = None, **query: str) -> bytes:
        """A PATCH is a JSON merge patch. What a busy or unreachable server failed to do is tried again."""
        for attempt in range(1, _ATTEMPTS):
            try:
                return await self._request_once(method, path, body, query)
            except ApiError as error:
                _log.warning("%s %s: %s", method, path, error)
                if not error.is_transient:
                    raise
            await asyncio.sleep(attempt / 2)
        return await self._request_once(method, path, body, query)

    async def stream(self, pod: str, action: str, **query: str) -> Stream:
        """A pod's `attach` or `portforward`. The first byte of each message is the number of its channel."""
        path = f"{self.core}/pods/{pod}/{action}"
        try:
            return await self._session.ws_connect(
                path,
                params=query,
                protocols=("v4.channel.k8s.io",),
                timeout=aiohttp.ClientWSTimeout(ws_close=1),
                heartbeat=_KEEPALIVE_S,
            )
        except aiohttp.WSServerHandshakeError as error:
            if error.status == HTTPStatus.FORBIDDEN:
                raise ApiError(f"you cannot get or create pods/{action}", error.status) from None
            raise ApiError(f"HTTP {error.status} for a WebSocket to pods/{action}", error.status) from None
        except (aiohttp.ClientError, TimeoutError) as error:
            raise ApiError(str(error) or f"no answer within {_TIMEOUT_S:g} s") from None

    async def close(self) -> None:
        await self._session.close()

    async def _request_once(self, method: str, path: str, body: Any, query: dict[str, str]) -> bytes:
        headers = {"Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json"}
        try:
            async with (
                self._turns,
                self._session.request(method, path, json=body, params=query, headers=headers) as got,
            ):
                answer = await got.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise ApiError(str(error) or f"no answer within {_TIMEOUT_S:g} s") from None
        if got.ok:
            return answer
        message = answer[:300].decode(errors="replace")
        with suppress(msgspec.DecodeError):
            message = msgspec.json.decode(answer, type=Explanation).message[:1000]
        raise ApiError(message or self._proxy_error(), got.status)
