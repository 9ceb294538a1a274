import os
import socket
import subprocess
import sys
from typing import NamedTuple

import msgspec
import pytest

from workbench.protocol.events import AnyEvent
from workbench.protocol.jobs import ARRIVED, EVENTS_FD_VARIABLE, ORDER_VARIABLE, JobSpec, WorkloadSpec
from workbench_agent.worker.context import WorkerContext


class Outcome(NamedTuple):
    code: int
    events: list
    reason: str

    def of(self, kind):
        return [event for event in self.events if isinstance(event, kind)]


def spec_for(work, **fields):
    return JobSpec(
        **{"job": "j", "bench": "b", "work": work, "nodes": ("n1",), "devices": (0,), "on_cpu": True} | fields
    )


def read_events(path):
    return [msgspec.json.decode(line, type=AnyEvent) for line in path.read_bytes().splitlines() if line != ARRIVED]


@pytest.fixture
def workers(tmp_path):
    """Runs one real worker per rank, as the agent does, and gives each one's outcome."""
    started = []

    def workers(work, *, ranks=1, launcher=(), **fields):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        spec = spec_for(work, processes=ranks, world_size=ranks, **fields)
        for rank in range(ranks):
            with (tmp_path / f"{rank}.events").open("wb") as events, (tmp_path / f"{rank}.err").open("wb") as stderr:
                environment = os.environ | {
                    ORDER_VARIABLE: msgspec.json.encode(spec).decode(),
                    EVENTS_FD_VARIABLE: str(events.fileno()),
                    "RANK": str(rank),
                    "LOCAL_RANK": str(rank),
                    "WORLD_SIZE": str(ranks),
                    "MASTER_ADDR": "127.0.0.1",
                    "MASTER_PORT": str(port),
                    "GLOO_SOCKET_IFNAME": "lo",
                    "CUDA_VISIBLE_DEVICES": "",
                    "OMP_NUM_THREADS": "1",
                    "XDG_CACHE_HOME": str(tmp_path / "cache"),
                }
                command = [*launcher, sys.executable, "-m", "workbench_agent.worker"]
                started.append(subprocess.Popen(command, env=environment, stderr=stderr, pass_fds=[events.fileno()]))
        return [
            Outcome(
                process.wait(),
                read_events(tmp_path / f"{rank}.events"),
                (tmp_path / f"{rank}.err").read_text().strip().rpartition("\n")[2],
            )
            for rank, process in enumerate(started[-ranks:])
        ]

    yield workers
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture
def inline(tmp_path, monkeypatch):
    """Calls `function(job)` in this process, which saves importing torch again, and gives the events."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def inline(function, **work):
        path = tmp_path / "inline.events"
        with path.open("wb") as events:
            function(WorkerContext(spec_for(WorkloadSpec(**work)), 0, 0, events))
        return Outcome(0, read_events(path), "")

    return inline


@pytest.fixture(autouse=True)
def one_thread():
    """Threads that spin for a busy core would make these tests many times slower."""
    import torch

    torch.set_num_threads(1)
