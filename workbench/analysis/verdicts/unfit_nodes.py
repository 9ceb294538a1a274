"""The nodes that would spoil a job on several nodes for the others."""

from workbench.analysis.cache import AnalysisCache
from workbench.analysis.checks.context import FindingContext
from workbench.analysis.checks.gpu.presence import absences
from workbench.analysis.checks.table import find
from workbench.analysis.results import Finding
from workbench.state.fold import State


def unfit_nodes(state: State) -> dict[str, str]:
    """The reason, by node. An acceptance run keeps out every node that has failed, and any other run a lost GPU's."""
    if state.run and state.run.purpose == "accept":
        analyses = AnalysisCache().analyses(state, live=True)
        findings = [each for each in find(FindingContext(state, list(analyses.values()))) if _spoils_others(each)]
    else:
        findings = [each for each in absences(FindingContext(state, ())) if each.code == "gpu_lost"]
    errors = [each for each in findings if each.severity == "error"]
    return {each.node: each.message for each in reversed(errors) if each.node}


def _spoils_others(finding: Finding) -> bool:
    """Slow arithmetic or memory does not slow a network test. Of a slow group, no member is known to be at fault."""
    return finding.part not in ("compute", "memory") and not finding.others
