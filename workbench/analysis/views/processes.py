"""The processes on each GPU, and whose jobs they are."""

import msgspec

from workbench.analysis.job_titles import job_title
from workbench.protocol.events import Gpu
from workbench.state.gpu_health import HARMLESS_BYTES
from workbench.state.outside_jobs import item_at


class ProcessRow(msgspec.Struct, frozen=True, gc=False):
    node: str
    gpu: int
    pid: int
    name: str | None
    user: str | None
    slurm_job: str | None
    mem_bytes: int | None
    age_s: int | None
    command: str | None  # only from an agent with --process-commands
    bench: str | None  # the benchmark of ours that was on this GPU, if any

    @property
    def job_label(self) -> str:
        """Such as "ana: python (job 4711)", with what is known of that."""
        owner = f"{self.user}: " if self.user else ""
        job = f" ({job_title(self.slurm_job, short=True)})" if self.slurm_job else ""
        return f"{owner}{self.name or f'process {self.pid}'}{job}"


def processes_of(node: str, sample: Gpu | None) -> list[ProcessRow]:
    if sample is None or not sample.process_ids:
        return []
    return [
        ProcessRow(
            node=node,
            gpu=sample.gpu,
            pid=pid,
            name=item_at(sample.process_names, place),
            user=item_at(sample.process_users, place),
            slurm_job=item_at(sample.process_jobs, place),
            mem_bytes=item_at(sample.process_mem_bytes, place),
            age_s=item_at(sample.process_ages_s, place),
            command=item_at(sample.process_commands, place),
            bench=sample.bench,
        )
        for place, pid in enumerate(sample.process_ids)
    ]


def outside_job(node: str, sample: Gpu | None) -> ProcessRow | None:
    """The process that holds the most memory on a GPU where none of our benchmarks runs. A display server is none."""
    if sample is None or sample.bench is not None:
        return None
    jobs = [row for row in processes_of(node, sample) if row.mem_bytes is None or row.mem_bytes >= HARMLESS_BYTES]
    return max(jobs, key=lambda row: row.mem_bytes or 0, default=None)
