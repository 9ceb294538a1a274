"""`workbench doctor`."""

from collections import defaultdict
from typing import Any

import click
from click.exceptions import Exit

from workbench.analysis.node_names import join_truncated
from workbench.cli import options
from workbench.cli.connection import Target, connected
from workbench.cli.output import ignore_broken_pipe, print_json
from workbench.protocol.errors import LinkError
from workbench.protocol.keys import key_path
from workbench.protocol.text import one_line
from workbench.session.doctor import DoctorReport, run_doctor

_MARKS = {"ok": "✓", "warning": "!", "failed": "✗", "skipped": "○"}


@click.command()
@options.connection_options
@options.json
def doctor(json: bool, **connection: Any) -> None:
    """Check the nodes, and say how to fix each fault.

    It covers each node's link, key, driver, health, torch, ports, clock and versions.
    """
    target = Target(**connection)
    with connected(target) as fleet:
        checkup = run_doctor(fleet, None if target.embedded else key_path(target.key))
    with ignore_broken_pipe():
        if json:
            print_json([checkup])
        else:
            _print(checkup)
    unreached = any(check.check == "link" and check.status == "failed" for check in checkup.checks)
    raise Exit(LinkError.exit_code if unreached else int(not checkup.ok))


def _print(checkup: DoctorReport) -> None:
    """Nodes that got the same answer share a line."""
    lines: dict[str, dict[tuple[str, str], list[str]]] = defaultdict(lambda: defaultdict(list))
    for check in checkup.checks:
        lines[check.check][check.status, check.message] += [check.node] if check.node else []
    for name, answers in lines.items():
        for (status, message), nodes in answers.items():
            print(one_line(f"{_MARKS[status]} {name:<8} {f'{join_truncated(nodes)}: ' if nodes else ''}{message}."))
    counts = {status: sum(check.status == status for check in checkup.checks) for status in _MARKS}
    print(f"\n{', '.join(f'{status}: {count}' for status, count in counts.items() if count)}")
