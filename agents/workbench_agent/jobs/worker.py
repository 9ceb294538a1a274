"""One rank's process, under its reaper."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

import msgspec

from workbench.protocol.events import JobStatus
from workbench.protocol.jobs import (
    EVENTS_FD_VARIABLE,
    EXIT_FAILED,
    EXIT_OUT_OF_MEMORY,
    EXIT_SKIPPED,
    ORDER_VARIABLE,
    JobSpec,
    Rendezvous,
)
from workbench.protocol.masking import Masker
from workbench_agent.jobs import reaper
from workbench_agent.jobs.output import LogRateLimiter
from workbench_agent.jobs.placement import Placement

# -P keeps the working folder off sys.path, where a user's torch.py could shadow the real one.
_PYTHON = (sys.executable, "-P", "-m")
_EXPLAINED: dict[int, JobStatus] = {EXIT_OUT_OF_MEMORY: "oom", EXIT_SKIPPED: "skipped", EXIT_FAILED: "failed"}


class Worker:
    def __init__(
        self, spec: JobSpec, local_rank: int, placement: Placement, rendezvous: Rendezvous, masker: Masker
    ) -> None:
        self._spec = spec
        self.rank = spec.first_rank + local_rank
        self.log = LogRateLimiter(f"[rank {self.rank}] " if spec.world_size > 1 else "", masker)
        self.awaited = spec.world_size > 1 and not spec.work.command
        environment = placement.environment(spec, local_rank, rendezvous)
        cores = ",".join(map(str, placement.cores(spec, local_rank)))
        command = spec.work.command or (*_PYTHON, "workbench_agent.worker")
        order = msgspec.json.encode(msgspec.structs.replace(spec, masks={}))
        events, events_end = os.pipe()
        self._events = os.fdopen(events, "rb")
        environment |= {ORDER_VARIABLE: order.decode(), EVENTS_FD_VARIABLE: str(events_end)}
        try:
            self._reaper = subprocess.Popen(
                [*_PYTHON, reaper.__name__, cores, str(events_end), *command],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=[events_end],
                env=environment,
                # A node that does not share the suite's folder runs the command where its agent was started.
                cwd=spec.work.cwd if spec.work.cwd and os.access(spec.work.cwd, os.X_OK) else None,
                start_new_session=True,
            )
        finally:
            os.close(events_end)
        assert self._reaper.stdout and self._reaper.stderr
        self.streams = {"events": self._events, "stdout": self._reaper.stdout, "stderr": self._reaper.stderr}

    @property
    def name(self) -> str:
        spec = self._spec
        return f"Rank {self.rank} on {spec.nodes[spec.node_rank]}" if spec.world_size > 1 else "It"

    def poll(self) -> int | None:
        return self._reaper.poll()

    def stop(self) -> None:
        assert self._reaper.stdin
        self._reaper.stdin.close()

    def close(self) -> None:
        """The group is killed as well, in case something killed the reaper before it could sweep."""
        self.stop()
        self._reaper.wait()
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._reaper.pid, signal.SIGKILL)
        for stream in self.streams.values():
            stream.close()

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
