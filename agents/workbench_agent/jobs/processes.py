"""The processes that run jobs, each under its reaper, and those that wait for a run's next job."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from workbench.protocol.jobs import EVENTS_FD_VARIABLE, FORK_SERVER_VARIABLE, JobSpec
from workbench_agent.jobs import reaper

# -P keeps the working folder off sys.path, where a user's torch.py could shadow the real one.
_PYTHON = (sys.executable, "-P", "-m")
# No library reads these while it is imported. CUDA reads its variable when it starts, and the others when ranks meet.
_JOB_VARIABLES = (
    *("CUDA_VISIBLE_DEVICES", "GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME", "MASTER_ADDR", "MASTER_PORT"),
    *("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "GROUP_RANK", "GROUP_WORLD_SIZE"),
    *("ROLE_RANK", "ROLE_WORLD_SIZE", "TORCHELASTIC_RUN_ID", "WORKBENCH_ORDER", "WORKBENCH_GPU_CORES"),
)


class ImportSetup(NamedTuple):
    """What torch and its libraries take in while they are imported. Jobs share a fork server only if this is equal."""

    on_cpu: bool
    cores: tuple[int, ...]
    environment: Mapping[str, str]


class ReapedProcess:
    """A user's command or a built-in worker. With a `setup` it is a fork server, and can take further jobs."""

    def __init__(
        self, spec: JobSpec, cores: tuple[int, ...], environment: Mapping[str, str], setup: ImportSetup | None
    ) -> None:
        self.setup = setup
        self._events, events_end = socket.socketpair()
        self._own_variables = {EVENTS_FD_VARIABLE: str(events_end.fileno())}
        if setup:
            self._own_variables[FORK_SERVER_VARIABLE] = "1"
        self._scratch_folder = spec.scratch_folder
        command = spec.work.command or (*_PYTHON, "workbench_agent.worker")
        arguments = ",".join(map(str, cores)), str(events_end.fileno()), self._scratch_folder or ""
        with events_end:
            self._reaper = subprocess.Popen(
                [*_PYTHON, reaper.__name__, *arguments, *command],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=[events_end.fileno()],
                env={**environment, **self._own_variables},
                # A node that does not share the suite's folder runs the command where its agent was started.
                cwd=spec.work.cwd if spec.work.cwd and os.access(spec.work.cwd, os.X_OK) else None,
                start_new_session=True,
            )
        assert self._reaper.stdout and self._reaper.stderr
        self.streams = {
            "events": self._events.makefile("rb"),
            "stdout": self._reaper.stdout,
            "stderr": self._reaper.stderr,
        }

    def send_job(self, environment: Mapping[str, str]) -> bool:
        """Gives a waiting fork server its next job. False if it has died meanwhile."""
        try:
            # This JSON keeps a value that is not UTF-8.
            self._events.sendall(json.dumps({**environment, **self._own_variables}).encode() + b"\n")
        except OSError:
            return False
        return True

    def poll(self) -> int | None:
        return self._reaper.poll()

    @property
    def stopped(self) -> bool:
        assert self._reaper.stdin
        return self._reaper.stdin.closed

    def stop(self) -> None:
        assert self._reaper.stdin
        self._reaper.stdin.close()

    def close(self) -> None:
        """The group is killed as well, in case something killed the reaper before it could sweep."""
        self.stop()
        self._reaper.wait()
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._reaper.pid, signal.SIGKILL)
        if self._scratch_folder and self._reaper.returncode == -signal.SIGKILL:
            reaper.remove_folder(self._scratch_folder)
        for stream in self.streams.values():
            stream.close()
        self._events.close()


class ProcessPool:
    """Starts one run's processes, and keeps up to `most_idle` fork servers between its jobs."""

    def __init__(self, most_idle: int) -> None:
        self._most_idle = most_idle
        self._idle: list[ReapedProcess] = []  # the longest unused first
        self._lock = threading.Lock()

    def start(self, spec: JobSpec, cores: tuple[int, ...], environment: Mapping[str, str]) -> ReapedProcess:
        if spec.work.command or spec.scratch_folder:  # A reaper removes that folder only as it ends.
            return ReapedProcess(spec, cores, environment, None)
        lasting = {name: value for name, value in environment.items() if name not in _JOB_VARIABLES}
        setup = ImportSetup(spec.on_cpu, cores, lasting)
        while server := self._take_idle(setup):
            if server.poll() is None and server.send_job(environment):
                return server
            server.close()
        return ReapedProcess(spec, cores, environment, setup)

    def keep(self, server: ReapedProcess) -> None:
        with self._lock:
            self._idle.append(server)
            surplus = self._idle.pop(0) if len(self._idle) > self._most_idle else None
        if surplus:
            surplus.close()

    def close(self) -> None:
        """Waits until the idle servers are gone. One that is still at work goes when its job ends."""
        with self._lock:
            idle, self._idle, self._most_idle = self._idle, [], 0
        for server in idle:
            server.stop()
        for server in idle:
            server.close()

    def _take_idle(self, setup: ImportSetup) -> ReapedProcess | None:
        with self._lock:
            server = next((each for each in reversed(self._idle) if each.setup == setup), None)
            if server:
                self._idle.remove(server)
            return server
