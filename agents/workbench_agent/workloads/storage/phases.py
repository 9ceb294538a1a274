"""Small files, a checkpoint, its restore and a shuffled dataset, in a folder that the job's reaper removes."""

import errno
import shutil
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import psutil

from workbench.catalog.storage import StorageOptions
from workbench_agent.worker.context import Failure, Skip, WorkerContext
from workbench_agent.worker.memory.host_limit import HostMemoryLimit
from workbench_agent.workloads.storage import checkpoint, small_files
from workbench_agent.workloads.storage.checkpoint import BLOCK_BYTES, Checkpoint, Transfer
from workbench_agent.workloads.storage.sharing import Sharers

_FREE_SHARE = 0.25  # the most that all nodes together take of the free space
_LEAST_FREE_BYTES = 64 * 2**20
# Of all nodes together, or else one each. Every file gets a block, which a slow server must take in time.
_MOST_SHARED_FILES = 256
_IN_MEMORY = ("tmpfs", "ramfs")
# Others load these too, even where no other node of this run is seen.
_NETWORKED = ("nfs", "lustre", "gpfs", "ceph", "wekafs", "beegfs", "cifs", "smb", "panfs", "fuse", "virtiofs", "9p")
_VANISHED = (errno.ENOENT, errno.ESTALE)


def run(job: WorkerContext, options: StorageOptions) -> None:
    assert job.spec.scratch_folder
    own, where = Path(job.spec.scratch_folder), options.folder or "the working folder"
    cannot_start = Failure if options.folder else Skip
    try:
        own.mkdir(0o700)
    except OSError as error:
        raise cannot_start(f"Cannot write in {where} ({error.strerror}); name another with --storage.") from None
    try:
        file_system = _file_system(own)
        if _free_bytes(own, file_system) < _LEAST_FREE_BYTES:
            raise cannot_start(f"Under 64 MiB is free in {where}; free some, or name another folder with --storage.")
        _measure(job, options, own, file_system)
    except OSError as error:
        remedy = "check the drive or the mount, and the kernel log"
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            remedy = f"free some space, or try {job.override('--size=256M')}"
            raise cannot_start(f"There was no room in {where} ({error.strerror}); {remedy}") from None
        raise Failure(f"The storage of {where} failed ({error.strerror}); {remedy}.") from None


def _measure(job: WorkerContext, options: StorageOptions, own: Path, file_system: str) -> None:
    """The waits and the phases together last at most about seven times `seconds`, or three on a local disk."""
    seconds = options.seconds
    job.phase("small files")
    others_start_by = time.monotonic() + seconds / 4
    times = small_files.measure(own, seconds / 4)
    time.sleep(max(0.0, others_start_by - time.monotonic()))
    sharers = Sharers(own)
    count = len(sharers.folders)
    is_shared = count > 1 or file_system.startswith(_NETWORKED)
    report = partial(job.metric, fs=file_system, scope="shared" if is_shared else "local")
    report("storage_open_ms", times.open_ms, progress=0.1)
    report("storage_create_ms", times.create_ms, progress=0.1)
    most_bytes = min(options.size, int(_FREE_SHARE * _free_bytes(own, file_system) / count))
    if most_bytes < min(options.size, BLOCK_BYTES):
        raise OSError(errno.ENOSPC, f"{count} nodes share too little")
    if file_system in _IN_MEMORY:
        job.note(f"The folder is on {file_system}, so these are figures of memory and not of a disk.")
    wrong = 0
    if count > 1 and own == sharers.folders[0]:
        job.phase("measuring alone, while the other nodes wait")
        wrong = _measure_alone(report, own, options, most_bytes)
    sharers.mark("measured-alone")
    sharers.wait_for(sharers.folders[0], "measured-alone", 1.5 * seconds)

    job.phase("writing a checkpoint")
    files = max(1, min(options.files, _MOST_SHARED_FILES // count))
    written, writing = checkpoint.write(own, files, most_bytes, seconds)
    report("storage_write_gb_s", writing.gb_s, progress=0.5)
    job.phase("restoring it")
    restoring = _restore(sharers.exchange(written, seconds), written, seconds)
    sharers.mark("restored")
    report("storage_read_gb_s", restoring.gb_s, progress=0.8)
    job.metric("wrong_results", wrong := wrong + restoring.wrong_reads)
    job.phase("reading a shuffled dataset")
    shuffled = checkpoint.read_shuffled(written, seconds / 2)
    report("storage_shuffled_gb_s", shuffled.gb_s)
    job.metric("wrong_results", wrong + shuffled.wrong_reads, progress=1.0)
    sharers.wait_for(sharers.neighbour(-1), "restored", seconds / 2)  # That node reads this one's files.


def _measure_alone(report: Callable[[str, float], None], own: Path, options: StorageOptions, most_bytes: int) -> int:
    """Returns the wrong reads."""
    written, writing = checkpoint.write(own, options.files, most_bytes, options.seconds / 2)
    reading = checkpoint.restore(written, options.seconds / 2)
    checkpoint.remove(written)
    report("storage_write_alone_gb_s", writing.gb_s)
    report("storage_read_alone_gb_s", reading.gb_s)
    return reading.wrong_reads


def _restore(chosen: Checkpoint, own: Checkpoint, seconds: float) -> Transfer:
    """Another node's files go when its job ends, perhaps while they are read here. That is no fault of this one."""
    if chosen.folder == own.folder:
        return checkpoint.restore(own, seconds)
    try:
        found = checkpoint.restore(chosen, seconds)
        if not found.wrong_reads or all(chosen.path(file).exists() for file in range(len(chosen.blocks))):
            return found
    except OSError as error:
        if error.errno not in _VANISHED:
            raise
    return checkpoint.restore(own, seconds)


def _file_system(folder: Path) -> str:
    """Of several mounts on one point, the last is the one that is seen."""
    real = folder.resolve()
    mounts = [each for each in psutil.disk_partitions(all=True) if real.is_relative_to(each.mountpoint)]
    return max(reversed(mounts), key=lambda each: len(each.mountpoint)).fstype if mounts else "unknown"


def _free_bytes(folder: Path, file_system: str) -> int:
    """Files in memory count against a container's limit."""
    if file_system in _IN_MEMORY:
        in_memory = HostMemoryLimit().left_bytes()
        return in_memory if file_system == "ramfs" else min(in_memory, shutil.disk_usage(folder).free)
    return shutil.disk_usage(folder).free
