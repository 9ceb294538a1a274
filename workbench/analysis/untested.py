"""What an acceptance run left untested. A node that it did not test must not pass."""

from collections.abc import Iterator

from workbench.analysis.node_names import join_truncated
from workbench.analysis.results import NodeResult, Report
from workbench.analysis.verdicts.node_verdict import Shortfall
from workbench.state.fold import State


class Untested:
    def __init__(self, report: Report, state: State) -> None:
        self._status = report.status
        self._not_started = [name for name in report.benchmarks if name not in state.bench_jobs]
        entries = sorted(state.benchmarks.values(), key=lambda entry: entry.position)
        self._left_out = [entry.bench for entry in entries if entry.enabled and not entry.selected]
        # A viewer is not sent the settings. It may watch nodes that are not in the run, or have joined it late.
        self._only_watched = all(entry.config is None for entry in entries)
        self._fleet_has_gpus = any(node.inventory.gpu_count for node in report.nodes.values())

    def shortfalls(self, name: str, node: NodeResult, *, explained: bool) -> Iterator[Shortfall]:
        """`explained` says that the node fails for another reason, which may be why it gave no figure."""
        if self._status == "running":
            return
        if self._not_started:
            yield Shortfall("not_tested", f"The run ended before {join_truncated(self._not_started)}.")
        if explained or self._only_watched:
            return
        if node.inventory.gpu_count and not node.usable_gpus:
            message = f"{name} was tested on its CPUs, since its agent may use none of its GPUs."
            yield Shortfall("not_tested", message, remedy="Run `workbench doctor` on it, and test it again.")
        elif self._fleet_has_gpus and node.inventory.gpu_count == 0:
            message = f"{name} shows no GPU, unlike other nodes, and was tested on its CPUs."
            remedy = "Look for its GPUs with lspci, and check their power. If it should have none, test it apart."
            yield Shortfall("gpu_missing", message, "fix", remedy=remedy)
        elif "speed" in node.unchecked and not self._not_started:
            remedy = "Test it again. The report lists the tests that were skipped, each with its reason."
            yield Shortfall("not_tested", f"No test gave a figure on {name}.", remedy=remedy)

    def unchecked(self, node: NodeResult) -> Iterator[str]:
        if node.usable_gpus and node.usable_gpus < (node.inventory.gpu_count or 0):
            yield "GPUs that its agent may not use"
        if "speed" not in node.unchecked:
            yield from self._left_out
