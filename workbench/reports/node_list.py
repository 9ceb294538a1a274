"""The nodes that fail, one a line, as `--nodes @FILE` reads them."""

from workbench.analysis.results import Report
from workbench.protocol.text import one_line


def render(report: Report) -> str:
    return "".join(f"{one_line(_as_listed(report, name))}\n" for name in report.failed_nodes())


def _as_listed(report: Report, name: str) -> str:
    """An agent's own name need not lead to it. One that Slurm or Kubernetes started has the scheduler's name."""
    inventory = report.nodes[name].inventory
    return inventory.address if inventory.address and inventory.address_given else name
