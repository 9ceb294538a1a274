"""What an agent serves: this machine, or a simulated one."""

from collections.abc import Sequence
from typing import Protocol

from workbench.protocol.events import Alert, Device, Emit, JobStatus, Node
from workbench.protocol.jobs import JobSpec


class Machine(Protocol):
    """No method but `close` may block: the agent answers its link from the same thread."""

    @property
    def simulated(self) -> bool: ...

    @property
    def shaping(self) -> str | None:
        """The interface that link limits may be put on."""

    @property
    def starting(self) -> bool:
        """True from `open` until its GPUs are known, which can take minutes. It then emits, if only an empty list."""

    def open(self, emit: Emit) -> None:
        """Begin sampling. All events go to `emit`, with `time`, `node`, `seq` and `simulated` left for it to fill."""

    def inventory(self) -> tuple[Node, tuple[Device | Alert, ...]]:
        """Hardware and software, and what every reader must be told about them. No GPUs while `starting`."""

    def refresh(self) -> None:
        """Emit the slowly changing signals soon, for a reader that has just connected."""

    def watch_mounts(self, paths: Sequence[str]) -> None:
        """Report these mounts too, for as long as a reader keeps naming them."""

    def start(self, spec: JobSpec) -> None:
        """Emit the job's `running` event before returning, and later exactly one event with its outcome."""

    def stop(self, job: str, status: JobStatus, message: str | None) -> None:
        """End a job with this outcome. A job that has ended, or never began, is left alone."""

    def end_run(self) -> None:
        """Let go of whatever was kept between the run's jobs."""

    def running(self) -> tuple[str, ...]:
        """The jobs whose outcome has not been emitted yet."""

    def close(self) -> None:
        """End every job, wait until its processes are gone, and stop sampling."""
