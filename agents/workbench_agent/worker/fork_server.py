"""Imports torch once, and forks a worker for each job.

The server never runs a workload and never starts CUDA, so each worker begins as a new process would after its imports:
with no CUDA context, and with nothing that an earlier job has set.
"""

import ctypes
import gc
import importlib
import json
import os
import sys
import warnings
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

from workbench.protocol.jobs import EVENTS_FD_VARIABLE, EXITED, FORK_SERVER_VARIABLE
from workbench_agent.jobs import reaper

_IDLE_NAME = "workbench-idle"  # as `ps` shows a server between jobs
_CUDA_ERROR_NOT_INITIALIZED = 3
_set_by_imports: dict[str, str] = {}  # variables that a new process would get again from its own imports


def run_in_fork(modules: Iterable[str]) -> bool:
    """False in the process that is to run the job. True in the server, once the job has ended and been reported."""
    if not os.environ.pop(FORK_SERVER_VARIABLE, None):
        return False
    before = dict(os.environ)
    for module in modules:
        importlib.import_module(module)
    _set_by_imports.update(os.environ.items() - before.items())
    if _cuda_has_started():  # A fork could not use it, so this process runs the job itself, and ends with it.
        return False
    reaper.adopt_orphans()
    gc.freeze()  # or else the worker's collections would copy every page that holds an object
    sys.stdout.flush()
    sys.stderr.flush()
    # The other threads are OpenBLAS's, which it stops for a fork.
    warnings.filterwarnings("ignore", "This process .* is multi-threaded", DeprecationWarning, __name__)
    if (worker := os.fork()) == 0:
        reaper.die_with_parent()
        return False
    code = os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])
    if not reaper.kill_descendants():  # One is stuck in the driver, and must not be taken for the next job's.
        os._exit(reaper.end_like(code))
    _report(code)
    return True


def take_next_job() -> None:
    """Waits for it, and takes on its environment."""
    with open(int(os.environ[EVENTS_FD_VARIABLE]), "rb", closefd=False) as orders:
        own_name = _rename(_IDLE_NAME)
        order = orders.readline()
        _rename(own_name)
    if not order:
        os._exit(0)
    os.environ.clear()
    os.environ.update(json.loads(order) | _set_by_imports)


def is_idle(process: psutil.Process) -> bool:
    return process.name() == _IDLE_NAME


def _report(code: int) -> None:
    """The worker may have died in the middle of a line on any stream."""
    for stream in (sys.stdout, sys.stderr):
        print(file=stream, flush=True)
    os.write(int(os.environ[EVENTS_FD_VARIABLE]), b"\n%b%d\n" % (EXITED, code))


def _cuda_has_started() -> bool:
    """As it has if a plugin of torch asks for a device while it is imported. The question itself starts nothing."""
    try:
        driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    except OSError:
        return False
    return bool(driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) != _CUDA_ERROR_NOT_INITIALIZED)


def _rename(name: str) -> str:
    """Returns the name that the process had."""
    before = psutil.Process().name()
    with suppress(OSError):
        Path("/proc/self/comm").write_text(name)
    return before
