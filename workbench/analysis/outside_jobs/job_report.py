"""Narrows a report to one job."""

from msgspec.structs import replace

from workbench.analysis.outside_jobs.summary import job_series
from workbench.analysis.results import Report
from workbench.protocol.errors import InputError
from workbench.state.fold import State


def job_report(report: Report, state: State, job: str) -> Report:
    """The state is of the job's nodes while it ran. It has only a part of each other job, which is left out."""
    own = next((each for each in report.outside_jobs if each.job == job), None)
    if own is None:
        raise InputError(
            f"Job {job[:80]} has no readings of its own: it held under 256 MiB of each GPU, or another process held "
            "more. Leave out --job, and give its times with --since and --until."
        )
    findings = (each for each in report.findings if each.code not in ("job_slowdown", "job_stalled") or each.job == job)
    return replace(report, outside_jobs=(own,), job_series=job_series(state, own), findings=tuple(findings))
