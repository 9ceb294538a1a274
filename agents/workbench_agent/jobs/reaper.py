"""Stands between the agent and one worker, and takes the worker's whole tree down when either goes.

Usage: reaper CORES EVENTS_FD SCRATCH_FOLDER COMMAND... Its stdin is a pipe from the agent, which closes when the agent
wants the job stopped or dies in any way. It then removes the worker's folder, if one is named. It ends as the worker
did: with the same code, or by the same signal.
"""

import ctypes
import os
import resource
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil

EXIT_CANNOT_START = 127
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_TERMINATE_S = 3.0
_KILL_S = 10.0  # a process stuck in the driver cannot be killed, and must not hold up the suite
_REMOVE_S = 20.0
_prctl = ctypes.CDLL(None).prctl


def main() -> int:
    cores, events_fd, scratch_folder, *command = sys.argv[1:]
    if cores:
        os.sched_setaffinity(0, map(int, cores.split(",")))
    # RDMA registers its buffers as locked memory, and the soft limit is often far under the hard one.
    _, hard_limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    resource.setrlimit(resource.RLIMIT_MEMLOCK, (hard_limit, hard_limit))
    adopt_orphans()
    signalled, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    try:
        worker = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            pass_fds=[int(events_fd)],
            preexec_fn=die_with_parent,
        )
    except OSError as error:
        print(f"Cannot start {command[0]}: {error.strerror}. Check the entry's command.", file=sys.stderr)
        return EXIT_CANNOT_START
    while worker.poll() is None:
        readable, _, _ = select.select([sys.stdin, signalled], [], [])
        if sys.stdin in readable or set(os.read(signalled, 64)) != {signal.SIGCHLD}:
            break
    kill_descendants(worker)
    if scratch_folder:
        remove_folder(scratch_folder)
    return end_like(worker.poll())


def remove_folder(folder: str) -> None:
    """In a process of its own, since a mount that hangs would never let it return."""
    script = "import shutil, sys; shutil.rmtree(sys.argv[1], ignore_errors=True)"
    remover = subprocess.Popen([sys.executable, "-I", "-S", "-c", script, folder], stdin=subprocess.DEVNULL)
    try:
        remover.wait(_REMOVE_S)
    except subprocess.TimeoutExpired:
        remover.kill()


def adopt_orphans() -> None:
    """Orphans come to this process instead of init, so even one that starts a new session stays in sight."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def die_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)


def kill_descendants(worker: "subprocess.Popen[bytes] | None" = None) -> bool:
    """Returns whether all are gone. The `worker` keeps its exit code."""
    return _kill_tree(worker, signal.SIGTERM, _TERMINATE_S) or _kill_tree(worker, signal.SIGKILL, _KILL_S)


def _kill_tree(worker: "subprocess.Popen[bytes] | None", number: signal.Signals, patience_s: float) -> bool:
    deadline = time.monotonic() + patience_s
    told: set[int] = set()
    while (tree := psutil.Process().children(recursive=True)) and time.monotonic() < deadline:
        for process in tree:
            with suppress(psutil.Error, ChildProcessError):
                if process.pid not in told:
                    told.add(process.pid)
                    process.send_signal(number)
                if worker is None or process.pid != worker.pid:
                    os.waitpid(process.pid, os.WNOHANG)
        time.sleep(0.02)
        if worker:
            worker.poll()
    return not tree


def end_like(code: int | None) -> int:
    """Ends this process by the signal that ended the worker, or else returns the exit code to use."""
    if code is None or code >= 0:
        return 1 if code is None else code
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(OSError):
        signal.signal(-code, signal.SIG_DFL)
    os.kill(os.getpid(), -code)
    return 1


if __name__ == "__main__":
    sys.exit(main())
