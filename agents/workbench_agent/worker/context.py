"""What a workload knows of its job, and how it answers the agent. Nothing here imports torch."""

from dataclasses import dataclass
from typing import BinaryIO

import msgspec

from workbench.protocol.events import JobEvent, Note, Phase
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
        if self.rank == 0:
            self.events.write(msgspec.json.encode(event) + b"\n")
            self.events.flush()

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
