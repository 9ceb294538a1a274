"""A live session: the fleet's events go to the run, the recording and the state."""

import queue
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from workbench.analysis.checks.site.expectation import Expectation
from workbench.analysis.verdicts.unfit_nodes import unfit_nodes
from workbench.fleet.fleet import Fleet
from workbench.protocol.errors import InputError, WorkbenchError
from workbench.protocol.events import Alert, Event, Run, Site
from workbench.protocol.steady_clock import steady_time
from workbench.protocol.xids import RECENT_S, lasts
from workbench.recording.blocks import Block
from workbench.recording.files import fresh_name, unused
from workbench.recording.progress import Progress, no_progress
from workbench.recording.recorder import Recorder, RecordingLost
from workbench.scheduler.busy_nodes import BusyNodes
from workbench.scheduler.run_plan import RunPlan
from workbench.scheduler.runner import Runner, node_resources
from workbench.scheduler.schedule import NodeResources
from workbench.session.input_priority import INPUT_PRIORITY
from workbench.session.replay.checkpoints import LIVE_SPACING
from workbench.session.replay.timeline import Timeline
from workbench.state.logged_faults import happened_at

_POLL_S = 0.2
_EVENTS_BETWEEN_PAUSES = 256
_TRIM_EVERY_S = 10.0


@dataclass(frozen=True)
class Destination:
    """Where to record. With `earlier`, the file is a run to be resumed."""

    record: bool = True
    path: Path | None = None
    force: bool = False
    earlier: Sequence[Block] = ()
    simulated: bool = False

    def path_for(self, label: str) -> Path:
        return self.path or fresh_name(f"simulated-{label}" if self.simulated else label)

    def open(self, label: str) -> Recorder:
        if not self.record:
            return Recorder(None)
        return Recorder(self.path_for(label), force=self.force, earlier=self.earlier)

    def for_next_run(self) -> "Destination":
        return Destination(self.record, self.path and unused(self.path), simulated=self.simulated)


class LiveSession:
    """`step` belongs to one thread. `start`, `stop` and `finish` may be called from any, and from signal handlers."""

    def __init__(self, fleet: Fleet, destination: Destination, plan: RunPlan | None, duration_s: float | None) -> None:
        self._fleet = fleet
        self._destination = destination
        self._requests: queue.SimpleQueue[RunPlan | str] = queue.SimpleQueue()
        self._saving: list[threading.Thread] = []
        self._deadline = time.monotonic() + (duration_s or float("inf"))
        self._ending = False
        self._trim_at = time.monotonic() + _TRIM_EVERY_S
        self.runner = self._runner_of(plan) if plan else None
        # A run that is refused leaves no recording, so nothing is opened until the agents have agreed.
        self._early_events: list[Event] = []
        while self.runner and not self.runner.started:
            self._early_events += self._poll()
            if self.runner.done and not self.runner.started:
                assert self.runner.error
                raise self.runner.error
        self.recorder = destination.open(plan.run.suite if plan else "watch")
        self.timeline = Timeline(self.recorder.blocks, spacing=LIVE_SPACING)
        self.timeline.read_all()
        self.notices: queue.SimpleQueue[str] = queue.SimpleQueue()  # for the user, from any thread
        self.saved: list[Path] = []
        self.error: WorkbenchError | None = None
        self.lost: RecordingLost | None = None
        self.interrupted = False
        self.detached = False
        self.is_attended = False  # by a person at the screen, and not by a program that will read the file next

    @property
    def running(self) -> bool:
        return self.runner is not None and not self.runner.done

    @property
    def only_watches(self) -> bool:
        """Whether every agent that has answered was started with --watch-only."""
        answered = [link.welcome for link in self._fleet.links if link.welcome]
        return bool(answered) and all(welcome.watch_only for welcome in answered)

    @property
    def ended(self) -> bool:
        return self.detached or (self._ending and not self.running and self._requests.empty())

    def resources(self) -> list[NodeResources]:
        """Of the nodes that a run would start on."""
        return [node_resources(link) for link in self._fleet.links if link.status == "up"]

    def busy_nodes(self) -> dict[str, str]:
        """Those of them whose GPUs someone else is using, each with the reason."""
        gpus = {each.node: each.devices for each in self.resources() if not each.on_cpu}
        busy = BusyNodes(gpus)
        with self.timeline.lock:
            nodes = self.timeline.head.nodes.values()
            busy.add([gpu.sample for node in nodes for gpu in node.gpus.values() if gpu.sample])
        return busy.reasons()

    def expect(self, expected: Expectation, since: float) -> None:
        """Puts the site's file in the recording, where every view and report finds it. Call it before `step`."""
        self._early_events.append(Site(time=round(since, 3), expect=expected.as_json()))

    def start(self, plan: RunPlan) -> None:
        self._requests.put(plan)

    def stop(self, reason: str) -> None:
        self._requests.put(reason)

    def finish(self, *, interrupted: bool = False) -> None:
        """Stop the run, if there is one, and then end."""
        self.interrupted = self.interrupted or interrupted
        self.stop("Stopped by the user." if interrupted else "Its --duration was up.")
        self._ending = True

    def detach(self) -> None:
        """End at once, and leave the agents to finish the job in hand."""
        self.interrupted = self.detached = True
        self._fleet.left_running = self.running

    def step(self) -> list[Event]:
        """Wait briefly for events, record them, and return them."""
        if not self._ending and time.monotonic() > self._deadline:
            self.is_attended = False
            self.finish()
        while not self._requests.empty():
            self._handle_request(self._requests.get())
        events, self._early_events = self._early_events or self._poll(), []
        if self.runner and self.runner.error and self.runner.error is not self.error:
            self.error = self.runner.error
            self.notices.put(str(self.error))
        recorded = self._record(events)
        INPUT_PRIORITY.yield_to_ui()
        disk_events = [replace(event, time=round(steady_time(), 3)) for event in self.recorder.flush(when_due=True)]
        if self.recorder.flushed:
            self.timeline.reached(len(self.recorder.blocks))
        if time.monotonic() > self._trim_at:
            self._trim_at = time.monotonic() + _TRIM_EVERY_S
            _return_free_memory()
        for event in disk_events:
            if isinstance(event, Alert):
                self.notices.put(event.message)
        return recorded + self._record(disk_events)

    def run(self, until: Callable[[], bool], listen: Callable[[list[Event]], None] | None = None) -> None:
        while True:
            events = self.step()
            if listen and events:
                listen(events)
            if self.ended or until():
                return

    def close(self, on_progress: Progress = no_progress) -> None:
        self._save(self.recorder, self._waits_for_file(), on_progress)
        for thread in self._saving:
            thread.join()

    def _runner_of(self, plan: RunPlan) -> Runner:
        return Runner(self._fleet, plan, unfit=lambda: unfit_nodes(self.timeline.head))

    def _poll(self) -> list[Event]:
        poll_s = max(_POLL_S, self._fleet.round_s)
        left_s = max(0, self._deadline - time.monotonic()) + 0.02
        events = self._fleet.poll(min(poll_s, left_s), INPUT_PRIORITY.yield_to_ui)
        return events + self.runner.step(events) if self.runner and not self.runner.done else events

    def _handle_request(self, request: RunPlan | str) -> None:
        if isinstance(request, str):
            if self.runner:
                self.runner.interrupt(request)
        elif self.running:
            self.notices.put("A suite is running already: stop it first.")
        elif not any(link.status == "up" for link in self._fleet.links):
            self.notices.put("No node is up, so there is nowhere to run it.")
        else:
            self.runner = self._runner_of(request)

    def _record(self, events: list[Event]) -> list[Event]:
        current = self.timeline.head.run
        for index, event in enumerate(events):
            if type(event) is Run and event.status == "running" and current and current.run != event.run:
                return self._record(events[:index]) + self._start_new_recording(event) + self._record(events[index:])
        self.recorder.add(events)
        for start in range(0, len(events), _EVENTS_BETWEEN_PAUSES):
            INPUT_PRIORITY.yield_to_ui()
            self.timeline.add(events[start : start + _EVENTS_BETWEEN_PAUSES])
        return events

    def _start_new_recording(self, run: Run) -> list[Event]:
        """Each run has a recording of its own, so that no report mixes two. The new one starts with the inventory."""
        known = [
            event
            for node in self.timeline.head.known_nodes().values()
            for event in dict.fromkeys(
                (node.inventory, node.link, *(gpu.device for gpu in node.gpus.values()), *node.driver_alerts)
            )
            if event is not None
        ]
        faults = [
            replace(seen.first, age_s=round(max(0.0, run.time - happened_at(seen.latest)), 1))
            for node in self.timeline.head.nodes.values()
            for seen in node.logged.values()
            if seen.ended_by is None and (lasts(seen.first) or run.time - happened_at(seen.latest) <= RECENT_S)
        ]
        site = [self.timeline.head.site] if self.timeline.head.site else []
        self._destination = self._destination.for_next_run()
        try:
            recorder = self._destination.open(run.suite)
        except InputError as error:
            self.notices.put(str(error))
            recorder = Recorder(None)
        self._saving.append(threading.Thread(target=self._save, args=(self.recorder, self._waits_for_file())))
        self.recorder, self.timeline = recorder, Timeline(recorder.blocks, spacing=LIVE_SPACING)
        self._saving[-1].start()
        return self._record([replace(event, time=run.time) for event in (*site, *known, *faults)])

    def _waits_for_file(self) -> bool:
        """A person who leaves a watch need not wait for its Parquet file."""
        return not self.is_attended or self.timeline.head.run is not None

    def _save(self, recorder: Recorder, wait: bool, on_progress: Progress = no_progress) -> None:
        try:
            finished = recorder.finish(on_progress, wait=wait)
        except RecordingLost as error:
            self.lost = error
            return
        if finished.warning:
            self.notices.put(finished.warning)
        if finished.path:
            self.saved.append(finished.path)


def _return_free_memory() -> None:
    """glibc would keep what a large fleet's handshakes and checkpoints have freed, which is some tens of MB."""
    import ctypes

    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
