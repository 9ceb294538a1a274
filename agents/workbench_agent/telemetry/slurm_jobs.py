"""The Slurm job of a process, from what any user may read where that is enough."""

import re
from pathlib import Path

from workbench_agent.telemetry.sysfs import read_bytes

_NUMBERED = re.compile(rb"/(?:[^/\n]*_)?slurm[^\n]*/job_([0-9]+)\b")
# From Slurm 26.05 a job's cgroup is named by its SLUID. With several slurmds, the scope starts with the node's name.
_OPAQUE = re.compile(rb"(?m)^0::(?P<job>/[^\n]*slurmstepd[^/\n]*\.scope/(?P<sluid>s[0-9A-Za-z]{1,32}))/step_")
_VARIABLE = re.compile(rb"(?:^|\0)SLURM_JOB_ID=([0-9]{1,20})(?:\0|$)")
_TITLE = re.compile(rb"slurmstepd: \[([0-9]{1,20})\.")
_MAX_ANCESTORS = 32


def slurm_job(process: Path, cgroups: Path = Path("/sys/fs/cgroup")) -> str | None:
    """The job's id, or else its SLUID. `process` is a folder of /proc."""
    cgroup = read_bytes(process / "cgroup")
    if numbered := _NUMBERED.search(cgroup):
        return numbered[1].decode()
    opaque = _OPAQUE.search(cgroup)
    if opaque and (job := _from_stepd(process, cgroups / opaque["job"].decode(errors="replace").lstrip("/"))):
        return job
    if variable := _VARIABLE.search(read_bytes(process / "environ")):  # only its owner and root may read this
        return variable[1].decode()
    return opaque["sluid"].decode() if opaque else None


def _from_stepd(process: Path, job_cgroup: Path) -> str | None:
    """Each step's slurmstepd has the job's id in its title. It is in the job's cgroup, and usually an ancestor."""
    proc = process.parent
    stepds = [pid for file in job_cgroup.glob("step_*/slurm*/cgroup.procs") for pid in read_bytes(file).split()]
    for _ in range(_MAX_ANCESTORS):
        if not (parent := re.search(rb"(?m)^PPid:\s+([1-9][0-9]*)", read_bytes(process / "status"))):
            break
        stepds.append(parent[1])
        process = proc / parent[1].decode()
    titles = (_TITLE.match(read_bytes(proc / pid.decode() / "cmdline")) for pid in stepds if pid.isdigit())
    return next((title[1].decode() for title in titles if title), None)
