"""How a sentence names the job of a GPU process, which is a Slurm job or a Kubernetes pod."""

import re

# A number, or an opaque id as Slurm gives from 26.05. A pod's name has no capitals.
_SLURM_ID = re.compile(r"[0-9]+|s[0-9A-Z]{13}")


def job_title(job: str, *, short: bool = False) -> str:
    """Such as "Slurm job 4711", which is "job 4711" in short, or "pod trainer-0"."""
    if not _SLURM_ID.fullmatch(job):
        return f"pod {job}"
    return f"job {job}" if short else f"Slurm job {job}"
