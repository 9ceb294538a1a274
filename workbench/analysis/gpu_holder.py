"""Whether a process is using a GPU so much that a benchmark there would disturb it, and be disturbed."""

from workbench.analysis.job_titles import job_title
from workbench.protocol.events import Gpu
from workbench.protocol.throttling import LOADED_PCT

_BUSY_BYTES = 1 << 30


def gpu_holder(sample: Gpu) -> str | None:
    """The process that holds the most memory, in words."""
    sizes = dict(enumerate(sample.process_mem_bytes or ()))
    pids = sample.process_ids or ()
    if not pids:
        return None
    place = max(range(len(pids)), key=lambda each: sizes.get(each) or 0)
    used = sizes.get(place)
    held = sample.mem_used_bytes if used is None else used
    if (held or 0) < _BUSY_BYTES and (sample.util_pct or 0) < LOADED_PCT:
        return None
    name, user, job = (
        dict(enumerate(values or ())).get(place)
        for values in (sample.process_names, sample.process_users, sample.process_jobs)
    )
    details = [
        f"process {pids[place]}",
        user and f"user {user}",
        job and job_title(str(job)),
        used and f"{used / 2**30:.1f} GiB",
    ]
    return f"{name or 'a process'} ({', '.join(str(each) for each in details if each)})"


def is_loaded_unseen(sample: Gpu) -> bool:
    """In a container, NVML may list none of the host's processes."""
    return (sample.util_pct or 0) >= LOADED_PCT and (sample.mem_used_bytes or 0) >= _BUSY_BYTES
