"""Whether a process is using a GPU so much that a benchmark there would disturb it, and be disturbed."""

from workbench.protocol.events import Gpu
from workbench.protocol.throttling import LOADED_PCT

_BUSY_BYTES = 1 << 30


def gpu_holder(sample: Gpu) -> str | None:
    """The process that holds the most memory, in words. In a container, NVML may list none of the host's processes."""
    sizes = dict(enumerate(sample.process_mem_bytes or ()))
    pids = sample.process_ids or ()
    is_loaded = (sample.util_pct or 0) >= LOADED_PCT
    if not pids:
        return (
            "a process that the agent cannot see" if is_loaded and (sample.mem_used_bytes or 0) >= _BUSY_BYTES else None
        )
    place = max(range(len(pids)), key=lambda each: sizes.get(each) or 0)
    used = sizes.get(place)
    held = sample.mem_used_bytes if used is None else used
    if (held or 0) < _BUSY_BYTES and not is_loaded:
        return None
    name, user, job = (
        dict(enumerate(values or ())).get(place)
        for values in (sample.process_names, sample.process_users, sample.process_jobs)
    )
    details = [
        f"process {pids[place]}",
        user and f"user {user}",
        job and f"Slurm job {job}",
        used and f"{used / 2**30:.1f} GiB",
    ]
    return f"{name or 'a process'} ({', '.join(str(each) for each in details if each)})"
