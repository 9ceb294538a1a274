"""The links to all nodes, polled together from one thread."""

import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from msgspec.structs import replace

from workbench.fleet.connect import Endpoint
from workbench.fleet.link import Link, LinkContext
from workbench.fleet.recall import Window
from workbench.fleet.stream import Position
from workbench.protocol.errors import LinkError
from workbench.protocol.events import Benchmark, Event, Gpu, JobEvent, Run
from workbench.protocol.keys import ClusterKey
from workbench.protocol.messages import Dismiss
from workbench.protocol.sockets import PROBES_AT_ONCE, open_context
from workbench.protocol.steady_clock import steady_time

_CONNECT_S = 6.0
# A poll costs time for every socket, so a large fleet is read in rounds.
_MANY_NODES = 16
_ROUND_S, _LONGEST_ROUND_S = 0.1, 0.5
_WATCHING_ROUND_S_A_NODE = 0.0005  # With no run of ours waiting for answers, rounds are longer.
# Decoded events take ten times the memory of their messages, so the rest wait for the next poll.
_EVENTS_A_POLL = 12_000


class Fleet:
    def __init__(
        self,
        endpoints: Sequence[Endpoint],
        key: ClusterKey,
        *,
        backlog: bool = False,
        positions: Mapping[str, Position] | None = None,
        window: Window | None = None,
    ) -> None:
        """With `backlog`, a run in progress is read from its start. `positions` are where an earlier reader stopped."""
        context = open_context(len(endpoints))
        self._prober = ThreadPoolExecutor(PROBES_AT_ONCE, thread_name_prefix="probe")
        self._shared = LinkContext(context, key, self._prober, backlog, dict(positions or {}), window)
        self._announced: set[tuple[str, str]] = set()
        self._watched = ""
        self._unread: set[Link] = set()
        self.opened_at = steady_time()
        self.left_running = False  # The agents are to outlive us, because a run may be resumed on them.
        self.links = [Link(endpoint, self._shared) for endpoint in endpoints]

    @property
    def finished(self) -> bool:
        """Whether all of a window that has an end has been polled."""
        return not self._shared.events and all(link.finished for link in self.links)

    @property
    def has_unread(self) -> bool:
        """Whether the last poll left messages waiting."""
        return bool(self._unread)

    @property
    def round_s(self) -> float:
        """How long a large fleet's poll waits before it reads, if its timeout allows."""
        watching_s = 0 if self._shared.run else _WATCHING_ROUND_S_A_NODE * len(self.links)
        return min(max(_ROUND_S, watching_s), _LONGEST_ROUND_S)

    @property
    def mounts(self) -> tuple[str, ...]:
        return self._shared.mounts

    def watch_mounts(self, paths: tuple[str, ...]) -> None:
        """Has the agents report these beside their own."""
        self._shared.mounts = paths

    def space_samples(self, spacing_s: float) -> None:
        """Has the agents send only one round of samples in so long. All other events still come."""
        self._shared.spacing_s = spacing_s

    def own(self, run: str | None) -> None:
        """While we own a run, our heartbeats say so, and what is left of other runs is not passed on."""
        self._shared.run = run
        if run is not None:
            self._announced |= {(run, "running"), (run, "finished"), (run, "interrupted")}

    def connect(self) -> None:
        """Wait until every node has answered or failed to. The deadline restarts while nodes keep coming up."""
        waiting, deadline = len(self.links), time.monotonic() + _CONNECT_S
        while waiting and time.monotonic() < deadline:
            self._poll_sockets(0.01)
            before, waiting = waiting, sum(link.status == "connecting" for link in self.links)
            if waiting < before and any(link.status == "up" for link in self.links):
                deadline = max(deadline, time.monotonic() + _CONNECT_S / 2)

    def require(self, *, everyone: bool) -> None:
        """Raise if a node refused us or, with `everyone`, if one did not answer."""
        causes = [
            f"{link.name}: {link.why_not_up}"
            for link in self.links
            if link.welcome is None and (everyone or (link.problem is not None and link.problem.refused))
        ]
        if causes:
            more = f". And {len(causes) - 8} more" if len(causes) > 8 else ""
            raise LinkError(f"Cannot use {'. Nor '.join(causes[:8])}{more}.")

    def poll(self, timeout_s: float, pause: Callable[[], None] = lambda: None) -> list[Event]:
        """`pause` is called before each node is read."""
        self._poll_sockets(0 if self._shared.events or self._unread else timeout_s, pause)
        events, self._shared.events = self._shared.events, []
        # Most events are GPU samples, which need no filter.
        filtered = (event if type(event) is Gpu else self._filter(event) for event in events)
        return [event for event in filtered if event is not None]

    def dismiss(self) -> None:
        """Tell launched agents to end. Their ssh connection may be long gone, so this goes over the link."""
        calls = [link.call("", Dismiss()) for link in self.links if link.status == "up"]
        deadline = time.monotonic() + _CONNECT_S / 2
        while time.monotonic() < deadline and any(call.reply is None for call in calls):
            self.poll(0.05)

    def close(self) -> None:
        self._prober.shutdown(cancel_futures=True)
        self._shared.context.destroy()

    def _poll_sockets(self, timeout_s: float, pause: Callable[[], None] = lambda: None) -> None:
        shared, now = self._shared, time.monotonic()
        for link in self.links:
            link.send_calls(now)
        if len(self.links) > _MANY_NODES or not shared.sockets:
            time.sleep(min(timeout_s, self.round_s))
            timeout_s = 0
        ready = [shared.sockets[socket] for socket, _ in shared.poller.poll(round(timeout_s * 1000))]
        self._unread = set()
        for link in sorted(ready, key=lambda link: link.heard):
            if len(shared.events) < _EVENTS_A_POLL or link.status == "connecting":
                pause()
                link.receive()
            else:
                self._unread.add(link)
        # With the time from before reading: a node is not stale because we were too busy to listen.
        for link in self.links:
            if link not in self._unread:
                link.tick(now)

    def _filter(self, event: Event) -> Event | None:
        """Drop the events of other runs, and all but the first copy of the plan, which every agent repeats."""
        run = self._shared.run
        if isinstance(event, JobEvent):
            return event if run is None or event.job.startswith(run) else None
        if isinstance(event, Run | Benchmark):
            if isinstance(event, Run) and event.status == "running":
                self._watched = event.run
            mark = (event.run, event.status) if isinstance(event, Run) else (self._watched, f"/{event.bench}")
            if run is not None or mark in self._announced:
                return None
            self._announced.add(mark)
            return replace(event, seq=None)
        return event
