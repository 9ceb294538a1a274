"""`workbench run`."""

from typing import Any

import click

from workbench.cli.running import RunRequest, run_options, run_suite
from workbench.session.resuming import ResumableRun


@click.command()
@run_options
def run(**given: Any) -> None:
    """Run a suite, record it, and print the report.

    SUITE is a YAML file or a bundled name (quick).
    """
    request = RunRequest(**given)
    work = request.unfinished_run(request.resume) if request.resume else request.plan(request.load_suite("quick"))
    outcome = run_suite(request, work)
    is_acceptance = (work.plan if isinstance(work, ResumableRun) else work).run.purpose == "accept"
    raise outcome.exit(failed=outcome.report.failed or (is_acceptance and outcome.report.verdict == "fail"))
