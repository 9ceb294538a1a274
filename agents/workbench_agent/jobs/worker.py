"""One rank of one job."""

import signal

import msgspec

from workbench.protocol.events import JobStatus
from workbench.protocol.jobs import (
    ARRIVED,
    EXIT_FAILED,
    EXIT_OUT_OF_MEMORY,
    EXIT_SKIPPED,
    EXITED,
    ORDER_VARIABLE,
    JobSpec,
    Rendezvous,
)
from workbench.protocol.masking import Masker
from workbench_agent.jobs.output import LogRateLimiter
from workbench_agent.jobs.placement import Placement
from workbench_agent.jobs.processes import ProcessPool

_EXPLAINED: dict[int, JobStatus] = {EXIT_OUT_OF_MEMORY: "oom", EXIT_SKIPPED: "skipped", EXIT_FAILED: "failed"}


class Worker:
    def __init__(
        self,
        spec: JobSpec,
        local_rank: int,
        placement: Placement,
        pool: ProcessPool,
        rendezvous: Rendezvous,
        masker: Masker,
    ) -> None:
        self._spec = spec
        self._pool = pool
        self.rank = spec.first_rank + local_rank
        self.log = LogRateLimiter(f"[rank {self.rank}] " if spec.world_size > 1 else "", masker)
        self.awaited = spec.world_size > 1 and not spec.work.command
        self._forked_code: int | None = None  # as its fork server reported it
        order = msgspec.json.encode(msgspec.structs.replace(spec, masks={}))
        environment = placement.environment(spec, local_rank, rendezvous) | {ORDER_VARIABLE: order.decode()}
        self._process = pool.start(spec, tuple(placement.cores(spec, local_rank)), environment)
        self.streams = self._process.streams

    @property
    def name(self) -> str:
        spec = self._spec
        return f"Rank {self.rank} on {spec.nodes[spec.node_rank]}" if spec.world_size > 1 else "It"

    @property
    def is_stopped(self) -> bool:
        """Whether we told it to end."""
        return self._process.stopped

    def take_notice(self, line: bytes) -> bool:
        """Whether this line of its events was about the process itself."""
        if line == ARRIVED:
            self.awaited = False
        elif self._process.setup and line.startswith(EXITED):
            self._forked_code = int(line.removeprefix(EXITED))
        else:
            return False
        return True

    def poll(self) -> int | None:
        return self._process.poll() if self._forked_code is None else self._forked_code

    def stop(self) -> None:
        self._process.stop()

    def close(self) -> None:
        if self._forked_code is None or self._process.stopped:
            self._process.close()
        else:
            self._pool.keep(self._process)

    def failure(self, code: int) -> tuple[JobStatus, str]:
        """The outcome of a non-zero exit: the reason on the first line, then the end of stderr."""
        tail = self.log.stderr_tail
        if code in _EXPLAINED and tail and not self._spec.work.command:
            where = f"{self.name}: " if self._spec.world_size > 1 else ""
            return _EXPLAINED[code], "\n".join([where + tail[-1], *tail[:-1]])
        if code > 0:
            reason = f"{self.name} exited with code {code}."
        elif -code == signal.SIGKILL:
            reason = f"{self.name} was killed by SIGKILL: if nobody sent that, the host ran out of memory."
        else:
            reason = f"{self.name} was killed by signal {-code} ({signal.strsignal(-code)})."
        return "failed", "\n".join([reason, *tail])
