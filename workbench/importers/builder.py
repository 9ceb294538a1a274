"""Writes foreign results as the events that a run of ours would have given."""

from collections.abc import Sequence
from typing import Literal

from msgspec.structs import replace

from workbench.protocol import VERSION
from workbench.protocol.events import Alert, Benchmark, Device, Event, Job, JobEvent, JobStatus, Node, Note, Run


class EventBuilder:
    """Results with no times of their own are put a second apart from time 0, which reports take for "not known"."""

    def __init__(self, source: str, suite: str, *, purpose: Literal["health"] | None = None) -> None:
        self._run = Run(run="import", status="running", suite=suite, source=source, purpose=purpose, version=VERSION)
        self._opening: list[Event] = []
        self._benchmarks: dict[str, Benchmark] = {}
        self._nodes: dict[str, Node] = {}
        self._timed: list[Event] = []
        self._notes: set[Note] = set()
        self._jobs = 0
        self._clock = 0.0

    def node(self, name: str, inventory: Node | None = None, devices: Sequence[Device] = ()) -> None:
        if name not in self._nodes:
            self._nodes[name] = replace(inventory or Node(status="up"), node=name, boot="import")
            self._opening += [replace(device, node=name) for device in devices]

    def benchmark(self, name: str, *, weight: float = 0.0, enabled: bool = True, config: str | None = None) -> None:
        position = self._benchmarks[name].position if name in self._benchmarks else len(self._benchmarks)
        self._benchmarks[name] = Benchmark(
            bench=name, position=position, weight=weight, enabled=enabled, selected=True, config=config
        )

    def problem(self, message: str) -> None:
        self._opening.append(Alert(message=message, code="import"))

    def unweighed(self, bench: str) -> None:
        """It stops being a problem once the weights come from a suite."""
        message = f"{bench} gave no result, and the Score leaves out its weight too: give --suite to count that."
        self._opening.append(Alert(message=message, code="unweighed"))

    def note(self, bench: str, message: str) -> None:
        if (note := Note(bench=bench, message=message)) not in self._notes:
            self._notes.add(note)
            self._opening.append(note)

    def remark(self, message: str) -> None:
        """A note on the import as a whole."""
        self._opening.append(Alert(message=message, level="info", code="import"))

    def next_job(self, bench: str) -> str:
        if bench not in self._benchmarks:
            self.benchmark(bench)
        self._jobs += 1
        return f"import/{self._jobs:06}/{bench}/"

    def add(self, events: Sequence[Event]) -> None:
        """Add events that already have their times."""
        self._timed += [replace(event, time=round(event.time, 3)) for event in events]

    def job(
        self,
        bench: str,
        nodes: Sequence[str],
        results: Sequence[JobEvent],
        *,
        status: JobStatus = "ok",
        message: str | None = None,
        gpu: int | None = None,
        ngpu: int | None = None,
    ) -> None:
        job = self.next_job(bench)
        for node in nodes:
            self.node(node)
        start = Job(status="running", nodes=tuple(nodes), ngpu=ngpu)
        for event in (start, *results, replace(start, status=status, message=message)):
            if not isinstance(event, Job):
                self._clock += 1
            self._timed.append(replace(event, time=self._clock, node=nodes[0], bench=bench, job=job, gpu=gpu))

    def events(self) -> list[Event]:
        times = [event.time for event in self._timed] or [0.0]
        run = replace(self._run, nodes=tuple(self._nodes))
        opening = (run, *self._benchmarks.values(), *self._nodes.values(), *self._opening)
        end = replace(run, status="finished", time=max(times))
        return [*(replace(event, time=min(times)) for event in opening), *self._timed, end]
