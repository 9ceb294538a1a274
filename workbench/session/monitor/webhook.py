"""Posts changes from a thread of its own, so that a slow server never holds up the monitor.

The URL is a secret. The errors of HTTP libraries quote it, so none of their text is passed on.
"""

import asyncio
import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import urlsplit

import aiohttp
import msgspec

from workbench.protocol.errors import InputError
from workbench.protocol.steady_clock import steady_time
from workbench.session.monitor.changes import Message, VerdictChange, joined

MOST_SEPARATE = 5  # more changes than this go as one message
_MOST_WAITING = 8192
_RETRY_LATER = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


class Patience(NamedTuple):
    post_s: float = 10.0
    first_wait_s: float = 1.0  # it doubles with each failure
    longest_wait_s: float = 60.0
    in_all_s: float = 3600.0  # from the change
    at_exit_s: float = 5.0


class _Failure(NamedTuple):
    reason: str
    is_final: bool = False


class Webhook:
    def __init__(self, url: str, say: Callable[[str], None], patience: Patience = Patience()) -> None:  # noqa: B008
        self.failed_posts = 0
        self.dropped_changes = 0
        self._url = _checked(url)
        self._say = say
        self._patience = patience
        self._waiting: deque[VerdictChange] = deque()
        self._changed = threading.Condition()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._deliver, name="webhook", daemon=True)
        self._thread.start()

    def send(self, changes: Sequence[VerdictChange]) -> None:
        with self._changed:
            room = _MOST_WAITING - len(self._waiting)
            self._waiting += changes[:room]
            self._changed.notify()
        self._drop(len(changes[room:]), "too many are waiting")

    def close(self) -> None:
        """What is waiting gets one more try."""
        with self._changed:
            self._closing.set()
            self._changed.notify()
        self._thread.join(self._patience.at_exit_s)
        self._drop(len(self._waiting), "the monitor has stopped")

    def _deliver(self) -> None:
        wait_s, said = self._patience.first_wait_s, None
        while changes := self._next_changes():
            is_last_try = self._closing.is_set()
            failure = asyncio.run(self._post(changes[0] if len(changes) == 1 else joined(changes)))
            self.failed_posts += failure is not None
            if failure is None or failure.is_final:
                self._remove(len(changes))
                if failure:
                    self._drop(len(changes), f"{failure.reason}: check its URL")
                elif said:
                    self._say("The webhook answers again.")
                wait_s, said = self._patience.first_wait_s, None
                continue
            if is_last_try:
                return
            if failure != said:
                self._say(f"Cannot post to the webhook ({failure.reason}). It will be tried again.")
            overdue = sum(steady_time() - change.time > self._patience.in_all_s for change in changes)
            self._remove(overdue)
            self._drop(overdue, failure.reason)
            self._closing.wait(wait_s)
            wait_s, said = min(2 * wait_s, self._patience.longest_wait_s), failure

    def _next_changes(self) -> list[VerdictChange]:
        """Those for one message, in their order. None are left once the webhook is closed."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closing.is_set())
            waiting = list(self._waiting)
        return waiting if len(waiting) > MOST_SEPARATE else waiting[:1]

    def _remove(self, count: int) -> None:
        with self._changed:
            for _ in range(count):
                self._waiting.popleft()

    def _drop(self, count: int, reason: str) -> None:
        if count:
            self.dropped_changes += count
            self._say(f"The webhook was not told of {count:,} change{'s' if count > 1 else ''} ({reason}).")

    async def _post(self, message: Message) -> _Failure | None:
        body, headers = msgspec.json.encode(message), {"Content-Type": "application/json"}
        timeout = aiohttp.ClientTimeout(total=self._patience.post_s)
        try:
            async with (
                aiohttp.ClientSession(timeout=timeout, trust_env=True) as session,
                # A redirect would send the message elsewhere, or turn the POST into a GET that seems to succeed.
                session.post(self._url, data=body, headers=headers, allow_redirects=False) as response,
            ):
                status = response.status
        except TimeoutError:
            return _Failure(f"no answer in {self._patience.post_s:g} s")
        except aiohttp.ClientSSLError:
            return _Failure("its certificate is not trusted, or it does not speak TLS")
        except aiohttp.ClientConnectorDNSError:
            return _Failure("its host name does not resolve")
        except (aiohttp.ClientError, OSError, ValueError) as error:
            number = getattr(error, "errno", None)
            return _Failure(os.strerror(number) if number else type(error).__name__)
        if HTTPStatus.OK <= status < HTTPStatus.MULTIPLE_CHOICES:
            return None
        is_final = status < HTTPStatus.INTERNAL_SERVER_ERROR and status not in _RETRY_LATER
        return _Failure(f"it answered with status {status}", is_final)


def _checked(text: str) -> str:
    try:
        url = urlsplit(text.strip())
        if url.scheme in ("http", "https") and url.hostname and url.port != 0:
            return text.strip()
    except ValueError:
        pass
    raise InputError("The webhook is not a URL: give one that starts with https:// or http://.")
