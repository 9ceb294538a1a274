"""`workbench doctor`."""

from collections import defaultdict

from typer import Exit

from workbench.analysis.names import some
from workbench.cli import options
from workbench.cli.connection import Target, connected
from workbench.cli.output import print_json, reader_may_leave
from workbench.protocol.errors import LinkError
from workbench.protocol.keys import key_path
from workbench.protocol.text import one_line
from workbench.session.checkup import Checkup, examine

_MARKS = {"ok": "✓", "warning": "!", "failed": "✗", "skipped": "○"}


def doctor(
    nodes: options.Nodes = None,
    key: options.Key = None,
    launch: options.Launch = None,
    agent_command: options.AgentCommand = None,
    ssh: options.Ssh = None,
    tunnel: options.Tunnel = False,
    json: options.Json = False,
) -> None:
    """Check each node's link, key, driver, torch, ports, clock and versions, and say how to mend each fault."""
    target = Target(nodes, key, launch, agent_command, ssh, tunnel)
    with connected(target) as fleet:
        checkup = examine(fleet, None if target.embedded else key_path(key))
    with reader_may_leave():
        if json:
            print_json([checkup])
        else:
            _print(checkup)
    unreached = any(check.check == "link" and check.status == "failed" for check in checkup.checks)
    raise Exit(LinkError.exit_code if unreached else int(not checkup.ok))


def _print(checkup: Checkup) -> None:
    """Nodes that got the same answer share a line."""
    lines: dict[str, dict[tuple[str, str], list[str]]] = defaultdict(lambda: defaultdict(list))
    for check in checkup.checks:
        lines[check.check][check.status, check.message] += [check.node] if check.node else []
    for name, answers in lines.items():
        for (status, message), nodes in answers.items():
            print(one_line(f"{_MARKS[status]} {name:<8} {f'{some(nodes)}: ' if nodes else ''}{message}."))
    counts = {status: sum(check.status == status for check in checkup.checks) for status in _MARKS}
    print(f"\n{', '.join(f'{status}: {count}' for status, count in counts.items() if count)}")
