"""`workbench accept`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import msgspec

from workbench.cli import options
from workbench.cli.output import check_writable, write_file
from workbench.cli.running import RunRequest, run_options, run_suite
from workbench.protocol.errors import InputError
from workbench.protocol.times import duration_s
from workbench.reports.formats import render
from workbench.scheduler.run_plan import RunPlan
from workbench.session.reference_file import read_reference
from workbench.session.resuming import ResumableRun

_LONGEST_BURN_S = 30 * 86400
_BURN_SPARE_S = 600  # for its start, and its last cycle


@click.command()
@options.flag("--quick", "About two minutes, for one machine: short tests, and none of the network.")
@click.option(
    "--storage", multiple=True, metavar="DIR", help="Test the storage of this folder on each node too. Repeatable."
)
@click.option("--burn", metavar="DURATION", help="How long the burn test runs, as in 8h.")
@click.option("--reference", type=options.PATH, metavar="FILE", help="Your own figures for healthy GPUs.")
@click.option("--html", type=options.PATH, metavar="FILE", help="Write the page for the vendor.")
@options.report_format
@run_options
def accept(
    quick: bool,
    storage: Sequence[str],
    burn: str | None,
    reference: Path | None,
    html: Path | None,
    style: str,
    **given: Any,
) -> None:
    """Test every part of every node, and give each a verdict; with --quick, in two minutes.

    It needs no baseline. Exits 1 if a node fails. SUITE replaces the bundled `accept` suite.
    """
    request = replace(RunRequest(**given), skip_unreachable=True)
    if html:
        check_writable(html, force=request.force)
    work: RunPlan | ResumableRun
    if request.resume:
        if quick or storage or burn or reference:
            raise InputError(
                "--resume takes --quick, --storage, --burn and --reference from the recording: leave them out."
            )
        work = request.unfinished_run(request.resume)
    else:
        request = _with_storage(_as_quick(request) if quick else request, storage)
        work = _plan(_with_burn(request, burn) if burn else request, reference)
    outcome = run_suite(request, work, style=style)
    if html:
        write_file(html, render(outcome.report, "html"), force=request.force)
    raise outcome.exit(failed=outcome.report.verdict == "fail")


def _plan(request: RunRequest, reference: Path | None) -> RunPlan:
    plan = request.plan(request.load_suite("accept"))
    figures = msgspec.json.encode(read_reference(reference)).decode() if reference else None
    run = msgspec.structs.replace(plan.run, purpose="accept", reference=figures)
    return replace(plan, run=run, if_busy=request.if_busy or "skip")


def _as_quick(request: RunRequest) -> RunRequest:
    if request.suite:
        raise InputError("--quick and SUITE both say what to run: give one.")
    return replace(request, suite="accept-quick")


def _with_storage(request: RunRequest, folders: Sequence[str]) -> RunRequest:
    for folder in folders:
        if not folder or not folder.isprintable():
            raise InputError(f"--storage {folder[:60]!r} is empty or cannot be printed: give a folder's path.")
    request = replace(request, storage=tuple(dict.fromkeys(str(Path(folder).absolute()) for folder in folders)))
    if folders and not any(
        each.selected for each in request.load_suite("accept").entries if each.definition == "storage"
    ):
        raise InputError("--storage has no effect, since no storage test would run: check --select and --exclude.")
    return request


def _with_burn(request: RunRequest, text: str) -> RunRequest:
    seconds = duration_s(text)
    if not seconds or seconds > _LONGEST_BURN_S:
        raise InputError(f"--burn {text[:40]!r} is not a duration of up to 30 days: write 90s, 10m or 8h.")
    if request.smoke:
        raise InputError("--smoke shortens the burn test, and --burn sets its length: give one.")
    names = [each.name for each in request.load_suite("accept").entries if each.selected and each.definition == "burn"]
    if not names:
        raise InputError("--burn has no effect, since no burn test would run: check --select and --exclude.")
    keys = {"argv.--seconds": seconds, "max_duration": seconds + _BURN_SPARE_S}
    overrides = [f"{name}.{key}={value}" for name in names for key, value in keys.items()]
    return replace(request, overrides=(*request.overrides, *overrides))
