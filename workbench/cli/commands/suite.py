"""`workbench suite`."""

import sys
from collections.abc import Sequence

import click

from workbench.cli import options
from workbench.cli.output import print_json, print_stderr
from workbench.reports.tables import ReportTable
from workbench.suite.loading import load_suite
from workbench.suite.model import Entry, Suite
from workbench.suite.planning import UnknownDefinition, Unrunnable, plan
from workbench.suite.secrets import without_secrets
from workbench.suite.settings import is_foreign


def chosen_suite(
    name: str,
    select: Sequence[str],
    exclude: Sequence[str],
    overrides: Sequence[str],
    *,
    storage: Sequence[str] = (),
    strict: bool = True,
) -> Suite:
    only, without = ",".join(select), ",".join(exclude)
    return load_suite(name, select=only, exclude=without, overrides=overrides, storage=storage, strict_selection=strict)


@click.command()
@click.argument("name", default="quick", metavar="[SUITE]")
@options.selection_options
@options.json
def suite(name: str, select: Sequence[str], exclude: Sequence[str], overrides: Sequence[str], json: bool) -> None:
    """Show a suite as it resolves, and what would run. Nothing runs.

    SUITE is a YAML file or a bundled name (quick).
    """
    loaded = chosen_suite(name, select, exclude, overrides, strict=False)
    obstacles = {entry.name: found for entry in loaded.entries if entry.selected and (found := _obstacle(entry))}
    problems = [*loaded.warnings, *(f"{name} {verdict}: {why}" for name, (verdict, why) in obstacles.items())]
    lacking = [entry for entry in loaded.entries if entry.selected and is_foreign(entry.config)]
    for warning in loaded.warnings:
        print_stderr(f"warning: {warning}")
    for bench, (verdict, why) in obstacles.items():
        if bench not in (entry.name for entry in lacking):
            print_stderr(f"warning: {bench} {verdict}: {why}")
    if lacking:
        workloads = ", ".join(dict.fromkeys(str(entry.definition) for entry in lacking))
        print_stderr(f"warning: {len(lacking)} of the benchmarks would be skipped, for lack of a workload: {workloads}")
    if json:
        benchmarks = {
            entry.name: without_secrets(entry.config, entry.redacted) | {"selected": entry.selected}
            for entry in loaded.entries
        }
        print_json([{"kind": "suite", "name": loaded.name, "benchmarks": benchmarks, "problems": problems}])
        return
    from workbench.reports.text import console_for, print_table

    chosen = [entry for entry in loaded.entries if entry.selected and entry.name not in obstacles]
    total = sum(loaded.weights.values())
    title = (
        f"{loaded.name}: {len(chosen)} of {len(loaded.entries)} benchmarks would run, "
        f"with weight {sum(entry.weight for entry in chosen):g} of {total:g}"
    )
    rows = tuple(
        (
            entry.name,
            obstacles[entry.name][0] if entry.name in obstacles else _verdict(entry),
            entry.definition or "command",
            f"{entry.weight:g}",
        )
        for entry in loaded.entries
    )
    print_table(ReportTable(title, ("benchmark", "", "workload", "weight"), rows, labels=3), console_for(sys.stdout))


def _verdict(entry: Entry) -> str:
    return "✓ runs" if entry.selected else "· not selected" if entry.enabled else "· disabled"


def _obstacle(entry: Entry) -> tuple[str, str] | None:
    try:
        plan(entry.name, entry.config, on_cpu=False, smoke=False)
    except Unrunnable as error:
        return "is skipped" if isinstance(error, UnknownDefinition) else "would fail", str(error)
    return None
