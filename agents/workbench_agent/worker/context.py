"""What a workload knows of its job, and how it answers the agent. Nothing here imports torch."""

from dataclasses import dataclass
from typing import BinaryIO

import msgspec

from workbench.catalog import metric_spec
from workbench.protocol.events import JobEvent, Metric, Note, Phase
from workbench.protocol.jobs import ARRIVED, EXIT_FAILED, EXIT_OUT_OF_MEMORY, EXIT_SKIPPED, JobSpec
from workbench_agent.worker.memory.budget import MemoryBudget


class Failure(Exception):
    """Ends the worker with one sentence: the cause and the remedy."""

    exit_code = EXIT_FAILED


class Skip(Failure):
    exit_code = EXIT_SKIPPED


class OutOfMemory(Failure):
    exit_code = EXIT_OUT_OF_MEMORY


@dataclass(frozen=True)
class WorkerContext:
    spec: JobSpec
    rank: int
    local_rank: int
    events: BinaryIO
    budget: MemoryBudget | None = None  # a GPU needs none, since it refuses what it cannot hold

    def emit(self, event: JobEvent) -> None:
        """Rank 0 speaks for the job. Other ranks are heard only about a device of their own."""
        if self.rank == 0 or event.gpu is not None:
            self.events.write(msgspec.json.encode(event) + b"\n")
            self.events.flush()

    def metric(
        self,
        name: str,
        value: float,
        *,
        progress: float | None = None,
        gpu: int | None = None,
        peer: str | None = None,
        transport: str | None = None,
        dtype: str | None = None,
        **labels: object,
    ) -> None:
        """One observation of a metric that the workload's options declare."""
        declared = metric_spec(self.spec.work.definition, name)
        assert declared, f"{name} is not among the workload's metrics"
        self.emit(
            Metric(
                metric=name,
                value=value,
                unit=declared.unit,
                higher_is_better=declared.higher_is_better,
                dtype=dtype,
                labels=tuple(f"{label}={text}" for label, text in labels.items()),
                peer=peer,
                transport=transport,
                gpu=gpu,
                progress=progress,
            )
        )

    def arrive(self) -> None:
        """Every rank says this before it waits for the others."""
        self.events.write(ARRIVED + b"\n")
        self.events.flush()

    def phase(self, message: str) -> None:
        self.emit(Phase(message=message))

    def note(self, message: str, *, changes_work: bool = False) -> None:
        self.emit(Note(message=message, changes_work=changes_work))

    def override(self, option: str) -> str:
        """What the user would type to give this benchmark a `--flag=value`."""
        return f"--set {self.spec.bench}.argv.{option}"
