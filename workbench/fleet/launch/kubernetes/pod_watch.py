"""Waits for a launch's pods. All of them share one request at a time, however many there are."""

import asyncio
import time
from collections.abc import Sequence

from workbench.fleet.launch.kubernetes.api import Api, ApiError
from workbench.fleet.launch.kubernetes.causes import is_running, obstacle
from workbench.fleet.launch.kubernetes.manifests import JOB_LABEL, START_S
from workbench.fleet.launch.kubernetes.objects import ClusterEvent, Pod, Taint

_POLL_S = 0.3
_POLL_PER_POD_S = 0.01
_EVENTS_EVERY_S = 2.0
_OUTAGE_S = 60.0
_EXIT_REPORTED_S = 15.0


class NotStarted(Exception):
    """Why one node has no agent, with the remedy."""


class PodWatch:
    def __init__(self, api: Api, label_selector: str) -> None:
        self._api = api
        self._selector = label_selector
        self._pods: dict[str, Pod] = {}  # by their Job's name
        self._events: dict[str, ClusterEvent] = {}  # the latest, by the name of its Job or pod
        self._events_at = self._answered_at = time.monotonic()
        self._refresh: asyncio.Task[None] | None = None

    async def running(self, job: str, taints: Sequence[Taint]) -> str:
        """Returns the name of the Job's pod, once its agent's container runs."""
        began = unhindered_at = time.monotonic()
        while True:
            await self._next_poll()
            pod, now = self._pods.get(job), time.monotonic()
            if pod and is_running(pod.status):
                return pod.metadata.name
            found = obstacle(pod.status if pod else None, self._events.get(pod.metadata.name if pod else job), taints)
            if found.patience_s == START_S:
                unhindered_at = now
            if now - unhindered_at >= found.patience_s or now - began >= START_S:
                raise NotStarted(found.message)

    async def why_it_ended(self, job: str) -> str | None:
        """None if it is still running. The kubelet takes a moment to report that a container has ended."""
        deadline = time.monotonic() + _EXIT_REPORTED_S
        while time.monotonic() < deadline:
            await self._next_poll()
            if (pod := self._pods.get(job)) is None:
                return "its pod was deleted; check what else manages this namespace"
            if not is_running(pod.status):
                return obstacle(pod.status, None, ()).message
        return None

    async def until_gone(self) -> None:
        while await self._list_pods():
            await asyncio.sleep(self._interval_s)

    @property
    def _interval_s(self) -> float:
        return _POLL_S + _POLL_PER_POD_S * len(self._pods)

    async def _next_poll(self) -> None:
        if self._refresh is None or self._refresh.done():
            self._refresh = asyncio.create_task(self._poll())
        await self._refresh

    async def _poll(self) -> None:
        await asyncio.sleep(self._interval_s)
        try:
            self._pods = {pod.metadata.labels.get(JOB_LABEL, ""): pod for pod in await self._list_pods()}
            self._answered_at = time.monotonic()
        except ApiError as error:
            if not error.is_transient or time.monotonic() - self._answered_at > _OUTAGE_S:
                raise
        if time.monotonic() - self._events_at >= _EVENTS_EVERY_S:
            self._events_at = time.monotonic()
            await self._read_events()

    async def _list_pods(self) -> list[Pod]:
        return await self._api.list(f"{self._api.core}/pods", Pod, labelSelector=self._selector)

    async def _read_events(self) -> None:
        """Only an event says why a Job could not make its pod, or why a volume could not be mounted."""
        try:
            events = await self._api.list(f"{self._api.core}/events", ClusterEvent)
        except ApiError as error:
            if error.is_transient or self._pods:
                return
            raise
        # An event's name ends with the time when it was first seen, which settles ties within a second.
        events.sort(key=lambda event: (event.last_timestamp or "", event.metadata.name))
        self._events = {event.involved_object.name: event for event in events}
