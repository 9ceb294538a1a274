"""Real workbench and agent processes, and ways to wait for them."""

import json
import os
import queue
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest
import yaml

ROOT = Path(__file__).parent.parent
BIN = Path(sys.executable).parent
STEADY = ROOT / "tests" / "steady.py"
PATIENCE_S = 90


def shared(name):
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"the reference data ../shared/data/{name} is not here")
    return path


def wait_for(condition, what="the condition", timeout=PATIENCE_S):
    deadline = time.monotonic() + timeout
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return found


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def strict_json(line):
    return json.loads(line, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


def no_hardware(folder):
    """Variables that give an agent an empty sysfs and kernel log, so that this machine's faults fail no test."""
    (folder / "no-sysfs").mkdir(parents=True, exist_ok=True)
    return {"WORKBENCH_SYSFS": str(folder / "no-sysfs"), "WORKBENCH_KMSG": os.devnull}


def steady(*arguments, **keys):
    """A suite entry that runs tests/steady.py."""
    command = [sys.executable, str(STEADY), *map(str, arguments)]
    return {"command": command, "weight": 1, "voir": {"options": {"stop": keys.pop("stop", 4)}}, **keys}


class Process:
    """A running command whose output is collected as it comes."""

    def __init__(self, command, env, cwd):
        self.popen = subprocess.Popen(
            list(map(str, command)),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=env,
            cwd=cwd,
            start_new_session=True,
        )
        self.out, self.err = [], []
        self._readers = [
            threading.Thread(target=lambda s=stream, into=lines: [into.append(line.decode()) for line in s])
            for stream, lines in ((self.popen.stdout, self.out), (self.popen.stderr, self.err))
        ]
        self._parsed = []
        for reader in self._readers:
            reader.start()

    @property
    def stdout(self):
        return "".join(self.out)

    @property
    def stderr(self):
        return "".join(self.err)

    @property
    def code(self):
        return self.popen.returncode

    @property
    def lines(self):
        self._parsed += [strict_json(line) for line in self.out[len(self._parsed) :] if line.endswith("\n")]
        return self._parsed

    @property
    def report(self):
        assert self.lines, self.stderr
        return self.lines[-1]

    def events(self, kind, **fields):
        return [e for e in self.lines if e["kind"] == kind and all(e[key] == value for key, value in fields.items())]

    def until(self, kind, count=1, **fields):
        def enough():
            ended = self.popen.poll() is not None and not any(reader.is_alive() for reader in self._readers)
            found = self.events(kind, **fields)
            assert len(found) >= count or not ended, f"ended without {kind} {fields}: {self.stderr}"
            return found if len(found) >= count else None

        return wait_for(enough, f"{count} × {kind} {fields}")

    def send(self, number):
        self.popen.send_signal(number)

    def finish(self, timeout=280):
        self.popen.wait(timeout)
        for reader in self._readers:
            reader.join()
        assert "Traceback" not in self.stderr, self.stderr
        return self

    def close(self):
        if self.popen.poll() is None:
            self.popen.send_signal(signal.SIGCONT)
            self.popen.terminate()
            try:
                self.popen.wait(30)
            except subprocess.TimeoutExpired:
                self.popen.kill()


class Bench:
    """One test's folder, environment and processes."""

    def __init__(self, folder, cache):
        self.folder = folder
        kept = {k: v for k, v in os.environ.items() if not k.startswith(("WORKBENCH_", "SLURM_", "NO_COLOR"))}
        self.env = kept | {
            "XDG_CONFIG_HOME": str(folder / "config"),
            "XDG_DATA_HOME": str(folder / "data"),
            "XDG_CACHE_HOME": str(cache),
            "CUDA_VISIBLE_DEVICES": "",
            **no_hardware(cache),
        }
        self._processes = queue.LifoQueue()

    def spawn(self, *command, env=None):
        process = Process(command, self.env | (env or {}), self.folder)
        self._processes.put(process)
        return process

    def start(self, *arguments, env=None, prefix=()):
        return self.spawn(*prefix, BIN / "workbench", *arguments, env=env)

    def run(self, *arguments, env=None, prefix=()):
        return self.start(*arguments, env=env, prefix=prefix).finish()

    def agent(self, name, *arguments, listen="127.0.0.1:0", env=None, prefix=()):
        agent = self.spawn(*prefix, BIN / "workbench-agent", "--node", name, "--listen", listen, *arguments, env=env)
        serving = wait_for(lambda: re.search(r" on (\S+:\d+)", agent.stderr) or agent.popen.poll(), "the agent")
        assert isinstance(serving, re.Match), agent.stderr
        agent.address = serving[1]
        return agent

    def suite(self, **entries):
        path = self.folder / f"suite{len(list(self.folder.glob('suite*.yaml')))}.yaml"
        path.write_text(yaml.safe_dump(entries, sort_keys=False))
        return path

    def close(self):
        while not self._processes.empty():
            self._processes.get().close()


def nodes(*agents):
    return ",".join(agent.address for agent in agents)


def assert_refused(process, code, *words):
    assert process.code == code, process.stderr
    assert process.stdout == ""
    assert len(process.err) == 1, process.stderr
    for word in words:
        assert word in process.stderr
