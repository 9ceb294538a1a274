"""A process that starts agents, whether it is the agent itself, ssh or srun."""

import logging
import os
import select
import shlex
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from workbench.fleet.connect import Endpoint
from workbench.protocol.errors import InputError
from workbench.protocol.keys import ClusterKey
from workbench.protocol.launch import DRIVER_START_S, STOP_LINE, AgentReady, AgentSetup

_STDERR_BYTES = 8192
START_S = DRIVER_START_S + 30
_STOP_S = 20.0
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class AgentLaunchConfig:
    """What every launched agent is started with."""

    key: ClusterKey
    arguments: tuple[str, ...] = ()
    command: str | None = None  # in place of `workbench-agent`
    linger_s: float = 0.0

    def setup_line(self) -> bytes:
        """What an agent reads first on its stdin."""
        nccl = {name: value for name, value in os.environ.items() if name.startswith("NCCL_")}
        return msgspec.json.encode(AgentSetup(key=self.key.line, linger_s=self.linger_s, env=nccl)) + b"\n"


class ReadyLines:
    """Finds the agents' answers in their stdout. Greetings from shell profiles are passed over."""

    def __init__(self) -> None:
        self._rest = b""

    def feed(self, chunk: bytes) -> list[AgentReady]:
        *lines, self._rest = (self._rest[-4096:] + chunk).split(b"\n")
        found = []
        for line in lines:
            with suppress(msgspec.DecodeError, UnicodeError):
                found.append(msgspec.json.decode(line[line.find(b"{") :], type=AgentReady))
        return found


class LauncherProcess:
    def __init__(self, command: Sequence[str], config: AgentLaunchConfig, env: Mapping[str, str] | None = None) -> None:
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            # In a session of its own, Ctrl+C and a hang-up reach only us, and we decide what becomes of the agent.
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._stderr,
                start_new_session=True,
                bufsize=0,
                env=env,
            )
        except OSError as error:
            raise InputError(f"Cannot run {command[0]} ({error.strerror}): install it, or put it on PATH.") from None
        _log.info("Started process %d: %s", self._process.pid, shlex.join(command))
        self._write(config.setup_line())

    def ready(self, count: int = 1) -> list[AgentReady]:
        """Fewer than `count` if the process ended or ran out of time."""
        assert self._process.stdout
        found: list[AgentReady] = []
        deadline, lines = time.monotonic() + START_S, ReadyLines()
        poller = select.poll()
        poller.register(self._process.stdout, select.POLLIN)
        while len(found) < count and poller.poll(max(0, deadline - time.monotonic()) * 1000):
            if not (chunk := os.read(self._process.stdout.fileno(), 1 << 16)) or time.monotonic() > deadline:
                break
            found += lines.feed(chunk)
        _log.info("Process %d has %d of %d agents ready", self._process.pid, len(found), count)
        return found

    def failure(self) -> tuple[int | None, str]:
        """Its exit code, if it has ended, and the last line of its stderr."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        lines = self._stderr_tail()
        last_line = lines[-1].strip().rstrip(".") if lines else "it said nothing"
        if self._process.returncode is None:
            return None, f"no agent within {START_S:g} s; {last_line}"
        return self._process.returncode, last_line

    def close_pipes(self, *, stop: bool) -> None:
        """Without `stop`, a lingering agent carries on."""
        assert self._process.stdin and self._process.stdout
        if stop:
            self._write(STOP_LINE)
        for line in self._stderr_tail():
            _log.info("Process %d printed: %s", self._process.pid, line)
        for file in (self._process.stdin, self._process.stdout, self._stderr):
            file.close()

    def wait(self, deadline: float) -> None:
        try:
            self._process.wait(max(0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        _log.info("Process %d exited with %d", self._process.pid, self._process.returncode)

    def _stderr_tail(self) -> list[str]:
        size = os.fstat(self._stderr.fileno()).st_size
        tail = os.pread(self._stderr.fileno(), _STDERR_BYTES, max(0, size - _STDERR_BYTES))
        return tail.decode(errors="replace").strip().splitlines()

    def _write(self, data: bytes) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError, ValueError):
            self._process.stdin.write(data)


class Launch:
    """The agents of one launch, and the processes that started them."""

    def __init__(self) -> None:
        self.endpoints: list[Endpoint] = []
        self.processes: list[LauncherProcess] = []

    def close(self, *, stop: bool) -> None:
        for process in self.processes:
            process.close_pipes(stop=stop)
        if stop:
            deadline = time.monotonic() + _STOP_S
            for process in self.processes:
                process.wait(deadline)
