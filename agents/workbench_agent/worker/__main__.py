"""One rank of one job. The agent starts it with its JobSpec in the environment, as a fork server."""

import gc
import importlib
import os
import sys
import traceback
from dataclasses import replace

import msgspec

from workbench.catalog import WORKLOADS, Options
from workbench.protocol.jobs import (
    EVENTS_FD_VARIABLE,
    EXIT_FAILED,
    EXIT_OUT_OF_MEMORY,
    EXIT_SKIPPED,
    ORDER_VARIABLE,
    JobSpec,
)
from workbench_agent.worker import fork_server
from workbench_agent.worker.context import Failure, Skip, WorkerContext
from workbench_agent.worker.memory.budget import MemoryBudget
from workbench_agent.worker.memory.host_limit import HostMemoryLimit
from workbench_agent.worker.memory.peak import is_out_of_memory


def main() -> None:
    while (outcome := _outcome()) is None:
        fork_server.take_next_job()
    code, reason = outcome
    # A loader's processes stop when it is collected, and may print as they do. The reason must be the last line.
    gc.collect()
    sys.stdout.flush()
    if reason:
        print(reason, file=sys.stderr)
    sys.stderr.flush()
    # An ordinary exit would run torch's destructors, which print after us and can wait on a rank that has died.
    os._exit(code)


def _outcome() -> tuple[int, str | None] | None:
    """The exit code and the reason. None in a fork server, whose worker has had them."""
    try:
        job = _job()
        options = _options(job)
    except Failure as failure:
        return failure.exit_code, str(failure)
    try:
        if options.preloads():
            job.phase("loading PyTorch")
        if fork_server.run_in_fork(options.preloads()):
            return None
        if job.spec.on_cpu:
            job = _within_memory(job, options)
        module = WORKLOADS[str(job.spec.work.definition)].module
        importlib.import_module(f"workbench_agent.workloads.{module}").run(job, options)
    except Failure as failure:
        # One raised in a loader's process arrives at the end of that process's traceback.
        return failure.exit_code, str(failure).rpartition(f"{Failure.__module__}.Failure: ")[2].strip()
    except ImportError as error:
        extra = WORKLOADS[str(job.spec.work.definition)].extra
        if extra and isinstance(error, ModuleNotFoundError):
            return EXIT_SKIPPED, f"This node lacks {error.name}; in gpu-workbench's folder, pip install '.[{extra}]'"
        if isinstance(error, ModuleNotFoundError) and error.name and "." not in error.name:
            return EXIT_FAILED, f"This node lacks {error.name}; in gpu-workbench's folder, run `pip install .` there."
        return EXIT_FAILED, f"A library cannot be loaded on this node ({_first_line(error)}); reinstall gpu-workbench."
    except Exception as error:
        traceback.print_exc()
        return _explain(error, job, options)
    return 0, None


def _job() -> WorkerContext:
    try:
        return WorkerContext(
            spec=msgspec.json.decode(os.environ[ORDER_VARIABLE], type=JobSpec),
            rank=int(os.environ.get("RANK", "0")),
            local_rank=int(os.environ.get("LOCAL_RANK", "0")),
            events=os.fdopen(int(os.environ[EVENTS_FD_VARIABLE]), "wb", closefd=False),
        )
    except (KeyError, ValueError, OSError, msgspec.DecodeError) as error:
        raise Failure(
            f"This worker has no usable job specification ({error}); start benchmarks with `workbench run`."
        ) from None


def _options(job: WorkerContext) -> Options:
    work = job.spec.work
    remedy = "install the same version of gpu-workbench on every node"
    if work.definition not in WORKLOADS:
        raise Skip(f"This node has no {work.definition} workload; {remedy}.")
    try:
        options = msgspec.convert(work.options, WORKLOADS[work.definition].options)
    except msgspec.ValidationError as error:
        raise Failure(f"This node cannot use the options of {job.spec.bench} ({error}); {remedy}.") from None
    return options.for_smoke() if work.smoke else options


def _within_memory(job: WorkerContext, options: Options) -> WorkerContext:
    headroom = HostMemoryLimit()
    lighter = options.lower_memory_flag()
    remedy = "try --smoke" + (f", or {job.override(lighter)}" if lighter else "")
    headroom.guard(
        f"Out of memory: it was stopped as the host's ran out; {'free some.' if job.spec.work.smoke else remedy}"
    )
    return replace(job, budget=MemoryBudget.take(headroom, job.spec.processes))


def _explain(error: Exception, job: WorkerContext, options: Options) -> tuple[int, str]:
    if "shared memory" in str(error) or "(shm)" in str(error):
        remedy = "It ran out of shared memory; enlarge /dev/shm (Docker's --shm-size)"
        if "DataLoader" in str(error):
            field = next((name for name in ("num_workers", "workers") if hasattr(options, name)), None)
            remedy += f", or try {job.override('--' + field.replace('_', '-') + '=0')}" if field else ""
        return EXIT_FAILED, remedy
    if is_out_of_memory(error):
        lighter = options.lower_memory_flag()
        remedy = f"try {job.override(lighter)}" if lighter else "free the device, or use one with more memory."
        return EXIT_OUT_OF_MEMORY, f"Out of memory; {remedy}"
    return EXIT_FAILED, f"{type(error).__name__}: {_first_line(error)}"


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


if __name__ == "__main__":
    main()
